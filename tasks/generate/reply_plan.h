// Decides, before a row runs, what guides its reply and how that reply will be read.
#pragma once

#include <optional>
#include <string>

#include "tasks/generate/response_guide.h"
#include "tasks/generate/row_settings.h"
#include "tasks/task_tools.h"

namespace chorus {

struct ReplyPlan {
  const ReplyFormat* format = nullptr;  // null if the reply is only text
  std::string prefix;                   // see ReplyFormat::PrefixOf
  bool opens_thinking = false;          // the prompt ends inside the thinking
  std::string opening;                  // the end of the prompt, if that is an opening tag
  bool splits_reasoning = false;
  bool parses_calls = false;
  bool has_place_for_calls = false;  // else they are only checked, or put in the returned chat
  // Where the returned message keeps the thinking. If none, it stays in the content.
  std::optional<std::string> thinking_key;
  std::optional<ConstraintSpec> constraint;
  std::optional<GuideRules> guide;  // if the row needs a Guide
};

// Also makes the stop words in `settings` wait for the answer, if thinking is split off.
absl::StatusOr<ReplyPlan> PlanReply(TaskKind kind, const Prompt& prompt, const TaskTools& tools,
                                    RowSettings& settings);

// Refuses a job whose own schema, grammar, tools or response template cannot be used.
absl::Status CheckReplyFlags(const TaskTools& tools);

}  // namespace chorus
