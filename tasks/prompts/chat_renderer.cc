#include "tasks/prompts/chat_renderer.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tasks/row.h"
#include "text/reply/built_in_formats.h"
#include "text/reply/python_values.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

Json Message(const char* role, Json content) {
  return {{"role", role}, {"content", std::move(content)}};
}

Json TextPart(std::string_view text) { return {{"type", "text"}, {"text", text}}; }

// Whether `messages[message]` may be a list of parts: one part must render like plain text, and a
// second part must not be dropped.
bool TakesTextParts(const ChatTemplate& chat_template, Json messages, size_t message,
                    ChatRequest request = {}) {
  request.messages = &messages;
  const auto with = [&](Json content) {
    messages[message]["content"] = std::move(content);
    return chat_template.Render(request).value_or("");
  };
  const std::string two = with(Json::array({TextPart("chorusone"), TextPart("chorustwo")}));
  return absl::StrContains(two, "chorusone") && absl::StrContains(two, "chorustwo") &&
         with(Json::array({TextPart("chorusone")})) == with("chorusone");
}

std::vector<std::string> RolesThatTakeTextParts(const ChatTemplate& chat_template) {
  const Json turns =
      Json::array({Message("user", "Hi"), Message("assistant", "Hello"), Message("user", "Bye")});
  std::vector<std::string> roles;
  if (TakesTextParts(chat_template, turns, 0)) roles.emplace_back("user");
  if (TakesTextParts(chat_template, turns, 1)) roles.emplace_back("assistant");
  for (const char* role : {"system", "developer"}) {
    Json instructed = turns;
    instructed.insert(instructed.begin(), Message(role, ""));
    if (TakesTextParts(chat_template, instructed, 0)) roles.emplace_back(role);
  }
  return roles;
}

bool PrintsDocuments(const ChatTemplate& chat_template) {
  const Json messages = Json::array({Message("user", "Hi")});
  const Json arguments = {{"documents", Json::array({{{"title", "A title"}, {"text", "A text"}}})}};
  return chat_template.Render({&messages, nullptr, &arguments}) !=
         chat_template.Render({&messages});
}

// Phi-4-mini's template takes the tools as JSON text, in the system message's "tools".
bool TakesToolsInMessage(const ChatTemplate& chat_template) {
  if (!chat_template.Mentions("<|/tool|>")) return false;
  Json messages = Json::array({Message("system", ""), Message("user", "Hi")});
  messages[0]["tools"] = "chorustool";
  return absl::StrContains(chat_template.Render({&messages}).value_or(""), "chorustool");
}

void MoveToolsToMessage(Chat& chat) {
  Json functions = Json::array();
  for (const Json& tool : chat.tools) functions.push_back(tool.value("function", tool));
  Json& messages = chat.messages;
  if (messages[0]["role"] != "system") messages.insert(messages.begin(), Message("system", ""));
  messages[0]["tools"] = reply::DumpSpacedJson(functions);
}

std::optional<std::string> FindThinkingKey(const ChatTemplate& chat_template) {
  const Json arguments = {{"add_generation_prompt", false}};
  for (const char* key : {"reasoning_content", "thinking", "reasoning"}) {
    Json messages = Json::array({Message("user", "Hi"), Message("assistant", "Hello")});
    messages[1][key] = "chorusthought";
    const std::string text = chat_template.Render({&messages, nullptr, &arguments}).value_or("");
    if (absl::StrContains(text, "chorusthought")) return key;
  }
  return std::nullopt;
}

bool IsListOfTextParts(const Json& content) {
  return content.is_array() && std::all_of(content.begin(), content.end(), IsTextPart);
}

void JoinTextParts(Json& message) {
  const Json* content = FindMember(message, "content");
  if (content == nullptr || !IsListOfTextParts(*content)) return;
  message["content"] = absl::StrJoin(*content, "\n", [](std::string* text, const Json& part) {
    *text += (part.is_string() ? part : part["text"]).get_ref<const std::string&>();
  });
}

// Most templates take one system message, at the start, so all are joined there, as in vLLM.
void TurnDeveloperIntoSystem(Json& messages) {
  const auto is_developer = [](const Json& message) { return message["role"] == "developer"; };
  if (std::none_of(messages.begin(), messages.end(), is_developer)) return;
  std::vector<std::string> instructions;
  Json shaped = Json::array({nullptr});
  for (Json& message : messages) {
    if (!is_developer(message) && message["role"] != "system") {
      shaped.push_back(std::move(message));
      continue;
    }
    JoinTextParts(message);
    instructions.push_back(message["content"]);
  }
  shaped[0] = Message("system", absl::StrJoin(instructions, "\n\n"));
  messages = std::move(shaped);
}

bool HasCalls(const Json& message) { return FindMember(message, "tool_calls") != nullptr; }

bool HasContent(const Json& message) {
  const Json* content = FindMember(message, "content");
  return content != nullptr && !content->empty() && *content != Json("");
}

void MoveCallsToContent(const reply::CallSyntax& syntax, Json& message) {
  std::vector<ToolCall> calls;
  for (const Json& call : message["tool_calls"]) {
    const Json& function = call.at("function");
    calls.push_back({function.at("name"), reply::DumpSpacedJson(function.at("arguments"))});
  }
  JoinTextParts(message);
  const Json& content = message["content"];
  const std::string before =
      reply::IsFilledString(content) ? content.get<std::string>() + "\n" : "";
  message["content"] = before + WriteCalls(syntax, calls);
  message.erase("tool_calls");
}

// Detects what a template drops. Templates trim and escape their input, so this renders a copy of
// the chat with a short mark in place of each text and name, and looks for the marks in the output.
class DropCheck {
 public:
  explicit DropCheck(Chat chat) : chat_(std::move(chat)) {
    for (Json& tool : chat_.tools) {
      Json& function = FindMember(tool, "function") != nullptr ? tool["function"] : tool;
      if (FindMember(function, "name") != nullptr) MarkName("the tool ", function);
    }
    for (size_t number = 1; Json& message : chat_.messages) {
      const std::string name = absl::StrCat(
          "message ", number++, " (", Abbreviate(message["role"].get<std::string>(), 40), ")");
      // Content beside tool calls is not checked, as many formats have no place for it.
      if (HasCalls(message)) {
        for (Json& call : message["tool_calls"])
          MarkName(absl::StrCat("the call in ", name, " of "), call["function"]);
      } else if (HasContent(message)) {
        MarkContent(name, message["content"]);
      }
    }
  }

  Chat& chat() { return chat_; }

  absl::Status Run(const ChatTemplate& chat_template, ChatRequest request) const {
    request.messages = &chat_.messages;
    request.tools = &chat_.tools;
    const absl::StatusOr<std::string> text = chat_template.Render(request);
    if (!text.ok()) return absl::OkStatus();  // the template rejects the marks: inconclusive
    absl::flat_hash_set<std::string_view> found;
    for (const std::string_view rest : absl::StrSplit(*text, kMark))
      found.insert(rest.substr(0, rest.find('x')));
    for (size_t i = 0; i < marked_.size(); ++i) {
      if (!found.contains(absl::StrCat(i)))
        return Invalid("the chat template would drop ", marked_[i], "; see --chat-template");
    }
    return absl::OkStatus();
  }

 private:
  static constexpr std::string_view kMark = "chorusmark";

  std::string Mark(std::string description) {
    marked_.push_back(std::move(description));
    return absl::StrCat(kMark, marked_.size() - 1, "x");
  }
  // Keeps the content's structure, as a template may print only strings, or only the first part.
  void MarkContent(const std::string& name, Json& content) {
    if (IsListOfTextParts(content)) {
      for (Json& part : content) (part.is_string() ? part : part["text"]) = Mark(name);
    } else if (content.is_structured()) {
      const Json object = {{"result", Mark(name)}};
      content = content.is_array() ? Json::array({object}) : object;
    } else {
      content = Mark(name);
    }
  }
  void MarkName(std::string_view lead, Json& function) {
    function["name"] = Mark(absl::StrCat(lead, PreviewJson(function["name"])));
  }

  Chat chat_;
  std::vector<std::string> marked_;
};

}  // namespace

ChatRenderer::ChatRenderer(const ChatTemplate& chat_template)
    : template_(chat_template),
      roles_with_parts_(RolesThatTakeTextParts(chat_template)),
      knows_developer_(chat_template.Quotes("developer")),
      prints_documents_(PrintsDocuments(chat_template)),
      takes_tools_in_message_(TakesToolsInMessage(chat_template)) {}

void ChatRenderer::ShapeCalls(const CallForm& form, Json& messages) {
  if (form.numbered_ids) NumberToolCalls(messages);
  for (Json& message : messages) {
    if (!HasCalls(message)) continue;
    for (Json& call : message["tool_calls"]) {
      Json& arguments = call["function"]["arguments"];
      if (arguments.is_string() != form.arguments_as_text)
        arguments = form.arguments_as_text ? Json(DumpJson(arguments)) : Unpacked(arguments);
    }
    if (HasContent(message) || form.no_content == CallForm::NoContent::kMissing) continue;
    message["content"] = form.no_content == CallForm::NoContent::kEmpty ? Json("") : Json();
  }
}

void ChatRenderer::PlaceNames(Chat& chat) const {
  if (takes_tools_in_message_ && !chat.tools.is_null()) MoveToolsToMessage(chat);
  if (std::none_of(chat.messages.begin(), chat.messages.end(), HasCalls)) return;
  const CallForm& form = call_form();
  if (form.named_ids) NameToolCalls(chat.messages);
  for (Json& message : chat.messages) {
    if (form.in_content && HasCalls(message)) MoveCallsToContent(*form.in_content, message);
  }
}

ChatRenderer::CallForm ChatRenderer::FindCallForm() const {
  const Json tools = *ParseJson(R"([{"type": "function", "function": {"name": "tide",
      "description": "Tides", "parameters": {"type": "object", "required": ["port"],
      "properties": {"port": {"type": "string", "description": "A port"}}}}}])");
  const Json chat = *ParseJson(R"([{"role": "user", "content": "Tide?"},
      {"role": "assistant", "tool_calls": [{"id": "call_0123456789", "type": "function",
       "function": {"name": "tide", "arguments": "{\"port\": \"Brest\"}"}}]},
      {"role": "tool", "tool_call_id": "call_0123456789", "content": "High"},
      {"role": "assistant", "content": "It is high."}, {"role": "user", "content": "Thanks"}])");
  using enum CallForm::NoContent;
  bool drops_calls = true;
  for (const bool numbered_ids : {false, true}) {
    for (const bool arguments_as_text : {false, true}) {
      for (const CallForm::NoContent no_content : {kMissing, kEmpty, kNull}) {
        CallForm form{numbered_ids, arguments_as_text, no_content};
        Json messages = chat;
        ShapeCalls(form, messages);
        const ChatRequest request{
            .messages = &messages, .tools = &tools, .null_content = no_content == kNull};
        const std::string text = template_.Render(request).value_or("");
        drops_calls = drops_calls && !absl::StrContains(text, "Brest");
        // The arguments must be neither escaped twice nor printed as a Python dict.
        if (absl::StrContains(text, "Brest") && !absl::StrContains(text, R"(\"Brest)") &&
            !absl::StrContains(text, "{'port'")) {
          form.results_take_parts = TakesTextParts(template_, messages, 2, request);
          messages[1]["tool_calls"][0]["function"]["name"] = "other";
          form.named_ids = template_.Render(request).value_or("") == text;
          return form;
        }
      }
    }
  }
  // DropCheck reports dropped calls, unless we can write them ourselves.
  CallForm form{.no_content = kEmpty};
  const auto syntax = reply::CutProbe(reply::SampleCallsFor(template_));
  if (drops_calls && syntax && syntax->style == reply::kJsonStyle) form.in_content = syntax;
  return form;
}

const ChatRenderer::CallForm& ChatRenderer::call_form() const {
  std::call_once(call_form_found_, [this] { call_form_ = FindCallForm(); });
  return call_form_;
}

const std::optional<std::string>& ChatRenderer::thinking_key() const {
  std::call_once(thinking_key_found_, [this] { thinking_key_ = FindThinkingKey(template_); });
  return thinking_key_;
}

absl::StatusOr<std::string> ChatRenderer::Render(Chat chat, const Json& arguments,
                                                 bool continue_final_message) const {
  Json& messages = chat.messages;
  ChatRequest request{&messages, &chat.tools, &arguments, continue_final_message};
  if (!knows_developer_) TurnDeveloperIntoSystem(messages);
  for (Json& message : messages) {
    const std::string role = message["role"];
    const bool takes_parts = role == "tool" ? call_form().results_take_parts
                                            : std::ranges::count(roles_with_parts_, role) > 0;
    if (!takes_parts) JoinTextParts(message);
  }
  if (std::any_of(messages.begin(), messages.end(), HasCalls)) {
    ShapeCalls(call_form(), messages);
    request.null_content = call_form().no_content == CallForm::NoContent::kNull;
  }
  DropCheck check(chat);
  PlaceNames(chat);
  PlaceNames(check.chat());
  ASSIGN_OR_RETURN(std::string text, template_.Render(request));
  RETURN_IF_ERROR(check.Run(template_, request));
  return text;
}

}  // namespace chorus
