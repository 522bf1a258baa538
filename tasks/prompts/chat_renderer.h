// Renders a chat in the form that its template expects, and checks that nothing is dropped.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "tasks/prompts/chat_messages.h"
#include "text/chat/chat_template.h"
#include "text/reply/call_syntax.h"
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
    bool named_ids = false;  // it prints a call's id and not its name
    // If it prints no calls, though the model knows them: how to write them in the content.
    std::optional<reply::CallSyntax> in_content;
  };

  static void ShapeCalls(const CallForm& form, Json& messages);
  // Moves the names of calls and tools to where the template prints them.
  void PlaceNames(Chat& chat) const;
  CallForm FindCallForm() const;
  const CallForm& call_form() const;

  const ChatTemplate& template_;
  const std::vector<std::string> roles_with_parts_;  // roles whose content may be a list of parts
  const bool knows_developer_;
  const bool prints_documents_;
  const bool takes_tools_in_message_;
  mutable std::once_flag call_form_found_;
  mutable CallForm call_form_;
  mutable std::once_flag thinking_key_found_;
  mutable std::optional<std::string> thinking_key_;
};

}  // namespace chorus
