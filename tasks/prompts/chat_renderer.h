// Renders a chat in the form that its template expects, and checks that nothing is dropped.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "tasks/prompts/chat_messages.h"
#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace chorus {

// Templates don't declare what they expect, so this class probes them with small chats.
class ChatRenderer {
 public:
  // The template outlives this.
  explicit ChatRenderer(const ChatTemplate& chat_template);

  // A message, a call or a tool that the template drops is an error. Any thread may call it.
  absl::StatusOr<std::string> Render(Chat chat, const Json& arguments,
                                     bool continue_final_message) const;

  bool prints_documents() const { return prints_documents_; }
  // The key of an assistant's message from which the template takes its thinking, if any.
  const std::optional<std::string>& thinking_key() const;

 private:
  // How a template takes an assistant's calls.
  struct CallForm {
    enum class NoContent { kMissing, kEmpty, kNull };

    bool numbered_ids = false;
    bool arguments_as_text = false;
    NoContent no_content = NoContent::kMissing;
    bool results_take_parts = false;
  };

  static void ShapeCalls(const CallForm& form, Json& messages);
  CallForm FindCallForm() const;
  const CallForm& call_form() const;

  const ChatTemplate& template_;
  const std::vector<std::string> roles_with_parts_;  // roles whose content may be a list of parts
  const bool knows_developer_;
  const bool prints_documents_;
  mutable std::once_flag call_form_found_;
  mutable CallForm call_form_;
  mutable std::once_flag thinking_key_found_;
  mutable std::optional<std::string> thinking_key_;
};

}  // namespace chorus
