// How rows become prompts, and what is asked of the model for each.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tasks.pb.h"
#include "tasks/sampling_settings.h"
#include "util/json.h"

namespace chorus {

using wire::TaskKind;

constexpr bool IsScoring(TaskKind kind) { return kind != wire::kGenerate && kind != wire::kOpenAi; }

// The command that runs such tasks.
constexpr std::string_view CommandOf(TaskKind kind) {
  return kind == wire::kScore       ? "score"
         : kind == wire::kLookahead ? "lookahead"
         : kind == wire::kDecide    ? "decide"
                                    : "generate";
}

struct PromptOptions {
  std::string messages_column;
  std::string prompt_column;
  std::string prompt_template;
  std::string prompt_template_text;
  std::optional<std::string> user_turn;  // a template's text
  Json tools;                            // for chats that have none
  std::string until_role;
  std::optional<bool> chat;
  std::optional<std::string> system;
  Json template_arguments = Json::object();
  bool continue_final_message = false;
  // By default only a plain prompt gets special tokens. If true, a chat without BOS gets it too.
  std::optional<bool> add_special_tokens;
  // No flag. A job that release 0.1.0 began goes on with that release's prompts and texts: `input`
  // alone is the prompt, a scored text is wrapped as a chat, and a response loses its first space.
  bool as_first_release = false;
};

// Related settings are elsewhere: alternatives and end tokens in SamplingSettings, and the column
// of decide's state in PromptOptions.
struct ScoringOptions {
  std::string continuation_column;
  std::string choices_column;
  bool per_token = false;
  int branches = 5;
  int depth = 2;
  std::string questions_path;
  Json questions;  // for rows without their own
  std::string wording_path;
  std::string wording;
};

// What a result holds.
struct ResponseOptions {
  bool token_ids = false;
  bool keep_special_tokens = false;
  bool split_reasoning = false;
  bool trim = false;  // the answer is stripped where it is written out
  // The thinking before a constrained answer is split off in any case. For results that always
  // have a place for it.
  bool splits_constrained = false;
  // If unset, these two are off. A command turns them on where its other flags call for them.
  std::optional<bool> parse_json;
  std::optional<bool> parse_tool_calls;
  Json response_template;  // in place of the model's
  bool messages = false;
  // For a server or an OpenAI batch it only lets requests ask for them.
  bool routed_experts = false;
  bool transcript = false;  // the prompt's text, and the response with its reasoning
};

struct TaskOptions {
  // A chat cannot be trained on or continued without its tools, so those of the job go with it.
  bool returns_tools() const { return response.messages && !prompt.tools.is_null(); }

  PromptOptions prompt;
  SamplingSettings sampling;
  ScoringOptions scoring;
  ResponseOptions response;
  bool skip_long_prompts = true;
};

}  // namespace chorus
