// Turns a conversation into a prompt, as transformers' apply_chat_template does.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "text/chat/special_tokens.h"
#include "util/json.h"

namespace chorus {

struct ChatRequest {
  const Json* messages;
  const Json* tools = nullptr;
  // An object of template variables. They win over special tokens.
  const Json* arguments = nullptr;
  // add_generation_prompt is the negation of this, unless `arguments` sets it.
  bool continue_final_message = false;
  // A message without content gets one that is none, which some templates test for.
  bool null_content = false;
};

class ChatTemplate {
 public:
  // The template of a model folder, or `override_file` if that is not empty. nullopt if there is
  // none. If the model's own template doesn't compile, Render reports it: plain prompts still run.
  // Templates see `wall_time` as the present, or else WallTime().
  static absl::StatusOr<std::optional<ChatTemplate>> Load(
      const std::filesystem::path& folder, const std::filesystem::path& override_file,
      const SpecialTokens& special_tokens, std::optional<int64_t> wall_time = std::nullopt);
  // The date and time that templates print now, in seconds since 1970 as if the zone were UTC.
  static absl::StatusOr<int64_t> WallTime();

  ChatTemplate(ChatTemplate&&) noexcept;
  ChatTemplate& operator=(ChatTemplate&&) noexcept;
  ~ChatTemplate();

  // Safe to call from several threads.
  absl::StatusOr<std::string> Render(const ChatRequest& request) const;
  // Whether its source has `word` in quotes, as it has the roles that it knows.
  bool Quotes(std::string_view word) const;
  // Whether its source has `text` anywhere.
  bool Mentions(std::string_view text) const;

 private:
  struct State;
  explicit ChatTemplate(std::unique_ptr<const State> state);

  std::unique_ptr<const State> state_;
};

}  // namespace chorus
