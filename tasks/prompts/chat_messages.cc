#include "tasks/prompts/chat_messages.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tasks/column_names.h"
#include "util/status.h"

namespace chorus {
namespace {

bool HasMedia(const Json& object) {
  return std::ranges::any_of(object.get_ref<const Json::object_t&>(), [](const auto& member) {
    const auto& [name, value] = member;
    return !value.empty() && (name.starts_with("image") || name.starts_with("audio") ||
                              name.starts_with("video") || name == "input_audio");
  });
}

// A tool's result may be a list of anything.
bool IsMediaPart(const Json& part) {
  const Json* type = FindMember(part, "type");
  return type != nullptr && type->is_string() && HasMedia({{type->get<std::string>(), true}});
}

std::string UsualRole(std::string_view given) {
  std::string role = absl::AsciiStrToLower(absl::StripAsciiWhitespace(given));
  for (const char* usual : {"system", "developer", "user", "assistant", "tool"}) {
    if (role == usual) return role;
  }
  if (role == "human") return "user";
  if (role == "observation" || role == "function" || role == "function_response") return "tool";
  if (role == "gpt" || role == "chatgpt" || role == "bard" || role == "bing" ||
      role == "function_call") {
    return "assistant";
  }
  return std::string(given);
}

void Rename(Json& object, const char* from, const char* to) {
  if (FindMember(object, from) == nullptr || FindMember(object, to) != nullptr) return;
  Json value = std::move(object[from]);
  object.erase(from);
  object[to] = std::move(value);
}

// ShareGPT's `from` and `value` become `role` and `content`.
void NameRole(Json& message) {
  if (FindMember(message, "role") == nullptr && FindMember(message, "from") != nullptr) {
    Rename(message, "from", "role");
    Rename(message, "value", "content");
  }
  const Json* role = FindMember(message, "role");
  if (role == nullptr || !role->is_string()) return;
  const std::string given = *role;
  if (given == "function_call") Rename(message, "content", "function_call");
  message["role"] = UsualRole(given);
}

absl::Status ReadContent(Json& message) {
  const std::string role = message["role"];
  if (FindMember(message, "content") == nullptr)
    return role == "assistant" ? absl::OkStatus() : Invalid("it has no content");
  Json& content = message["content"];
  if (!content.is_array()) {
    if (role == "tool" && !content.is_string() && !content.is_object()) content = DumpJson(content);
    if (content.is_string() || role == "tool") return absl::OkStatus();
    return Invalid("its content is ", PreviewJson(content), "; expected text");
  }
  for (Json& part : content) {
    if (role == "tool" && IsMediaPart(part))
      return Unsupported("it has a part that is not text: ", PreviewJson(part));
    if (part.is_string() && role != "tool") part = {{"type", "text"}, {"text", Json(part)}};
    if (const Json* type = FindMember(part, "type"); type != nullptr && *type == "text") {
      for (const char* other : {"value", "content"}) Rename(part, other, "text");
    }
    if (role == "tool") continue;
    if (!IsTextPart(part))
      return Unsupported("it has a part that is not text: ", PreviewJson(part));
    part["type"] = "text";
  }
  return absl::OkStatus();
}

Json AsFunction(Json function) { return {{"type", "function"}, {"function", std::move(function)}}; }

absl::Status ReadCall(Json& call) {
  if (FindMember(call, "function") == nullptr && FindMember(call, "name") != nullptr) {
    const Json id = call.value("id", Json());
    call.erase("id");
    call.erase("type");
    call = AsFunction(std::move(call));
    if (!id.is_null()) call["id"] = id;
  }
  const Json* function = FindMember(call, "function");
  const Json* name = function != nullptr ? FindMember(*function, "name") : nullptr;
  if (name == nullptr || !name->is_string())
    return Invalid("it has a call that names no function: ", PreviewJson(call));
  if (FindMember(call, "type") == nullptr) call["type"] = "function";
  Json& arguments = call["function"]["arguments"];
  if (arguments.is_null() || arguments == Json("")) arguments = Json::object();
  if (Unpacked(arguments).is_object()) return absl::OkStatus();
  return Invalid("it has a call whose arguments are no JSON object: ", PreviewJson(arguments));
}

absl::Status ReadCalls(Json& message) {
  Rename(message, "function_call", "tool_calls");  // legacy OpenAI, and ShareGPT
  const Json* given = FindMember(message, "tool_calls");
  if (given == nullptr) return absl::OkStatus();
  Json calls = Unpacked(*given);
  if (calls.empty() || calls == Json("")) {
    message.erase("tool_calls");
    return absl::OkStatus();
  }
  if (!calls.is_array()) calls = Json::array({std::move(calls)});
  for (Json& call : calls) RETURN_IF_ERROR(ReadCall(call));
  message["tool_calls"] = std::move(calls);
  return absl::OkStatus();
}

absl::Status ReadMessage(Json& message) {
  const Json* role = FindMember(message, "role");
  if (role == nullptr || !role->is_string()) {
    return Invalid("expected an object with role and content, not ", PreviewJson(message));
  }
  if (HasMedia(message)) return Unsupported("it has an image, audio or video, which is not text");
  RETURN_IF_ERROR(ReadContent(message));
  return ReadCalls(message);
}

absl::Status CutAfterRole(std::string_view role, Json& messages) {
  const std::string usual = UsualRole(role);
  const auto has_role = [&](const Json& message) {
    const Json* own = FindMember(message, "role");
    return own != nullptr && *own == usual;
  };
  while (!messages.empty() && !has_role(messages.back())) messages.erase(messages.size() - 1);
  return messages.empty() ? Invalid("the chat has no message of the role ", role)
                          : absl::OkStatus();
}

void ReplaceCallIds(Json& messages, std::string (*make_id)(const Json& call, int index)) {
  int count = 0;
  std::deque<std::pair<Json, std::string>> unanswered;  // each call's own id, and its new one
  for (Json& message : messages) {
    if (FindMember(message, "tool_calls") != nullptr) {
      unanswered.clear();
      for (Json& call : message["tool_calls"]) {
        std::string id = make_id(call, count++);
        unanswered.emplace_back(call["id"], std::move(id));
        call["id"] = unanswered.back().second;
      }
    } else if (message["role"] == "tool" && !unanswered.empty()) {
      const Json id = message.value("tool_call_id", Json());
      auto call =
          std::ranges::find_if(unanswered, [&](const auto& ids) { return ids.first == id; });
      if (call == unanswered.end()) call = unanswered.begin();
      message["tool_call_id"] = call->second;
      unanswered.erase(call);
    }
  }
}

}  // namespace

Json AsFunctions(Json tools) {
  for (Json& tool : tools) {
    if (FindMember(tool, "name") != nullptr) tool = AsFunction(std::move(tool));
  }
  return tools;
}

void NameParameters(Json& function) {
  for (const char* key : kParameterKeys) Rename(function, key, "parameters");
}

Json ObjectsIn(const Row& row, std::string_view name) {
  const Json* column = row.FindColumn(name);
  const Json list = column != nullptr ? Unpacked(row.Unpadded(*column)) : Json();
  return list.is_array() && !list.empty() && list[0].is_object() ? list : Json();
}

absl::StatusOr<std::optional<Json>> ParseChatInString(std::string_view text) {
  std::string_view rest = text;
  for (const char bracket : {'[', '{'}) {
    rest = absl::StripLeadingAsciiWhitespace(rest);
    if (!rest.starts_with(bracket)) return std::nullopt;
    rest.remove_prefix(1);
  }
  rest = absl::StripLeadingAsciiWhitespace(rest);
  const auto starts_with_key = [&](std::string_view quote) {
    return std::ranges::any_of(std::to_array({"role", "content", "from", "value"}), [&](auto key) {
      return rest.starts_with(absl::StrCat(quote, key, quote));
    });
  };
  if (starts_with_key("'"))
    return Invalid("it is a chat in Python's notation; write it with json.dumps");
  absl::StatusOr<Json> chat = ParseRowJson(text);
  if (!chat.ok() && starts_with_key("\"")) return chat.status();
  if (!chat.ok() || !(chat->at(0).contains("role") || chat->at(0).contains("from")))
    return std::nullopt;
  return std::optional<Json>(std::in_place, *std::move(chat));
}

ChatColumns ToolsOf(const Row& row) {
  const Json* tools = FindMember(row.columns, "tools");
  return {.tools = tools != nullptr ? row.Unpadded(*tools) : Json()};
}

ChatColumns ChatColumnsOf(const Row& row) {
  ChatColumns columns = ToolsOf(row);
  if (columns.tools.empty()) columns.tools = ObjectsIn(row, "tools");  // a variant such as "Tools"
  if (columns.tools.empty()) columns.tools = AsFunctions(ObjectsIn(row, kFunctionsColumn));
  columns.documents = ObjectsIn(row, kDocumentsColumn);
  columns.system = row.FindColumn(kSystemColumn);
  return columns;
}

absl::StatusOr<Chat> ReadChat(Json messages, ChatColumns columns, std::string_view until_role) {
  if (!columns.tools.is_null() && !columns.tools.is_array() && columns.tools != Json(""))
    return Invalid("tools is ", PreviewJson(columns.tools), "; expected a list");
  const bool is_sharegpt = FindMember(messages[0], "from") != nullptr;
  for (Json& message : messages) NameRole(message);
  if (!until_role.empty()) RETURN_IF_ERROR(CutAfterRole(until_role, messages));
  for (size_t i = 0; i < messages.size(); ++i) {
    if (const absl::Status status = ReadMessage(messages[i]); !status.ok())
      return Annotate(status, absl::StrCat("message ", i + 1));
  }
  if (is_sharegpt) NumberToolCalls(messages);  // ShareGPT's calls have no ids
  const Json* system = columns.system;
  if (system != nullptr && system->is_string() && *system != Json("") &&
      !StartsWithInstructions(messages))
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", *system}});
  Chat chat{.messages = std::move(messages)};
  if (columns.tools.is_array() && !columns.tools.empty())
    chat.tools = is_sharegpt ? AsFunctions(std::move(columns.tools)) : std::move(columns.tools);
  return chat;
}

bool StartsWithInstructions(const Json& messages) {
  return messages[0]["role"] == "system" || messages[0]["role"] == "developer";
}

bool IsTextPart(const Json& part) {
  if (part.is_string()) return true;
  const Json* text = FindMember(part, "text");
  const Json* type = FindMember(part, "type");
  return text != nullptr && text->is_string() && !HasMedia(part) &&
         (type == nullptr || (type->is_string() && type->get<std::string>().ends_with("text")));
}

void NumberToolCalls(Json& messages) {
  ReplaceCallIds(messages, [](const Json& /*call*/, int index) {
    return absl::StrFormat("call%05d", index + 1);
  });
}

void NameToolCalls(Json& messages) {
  ReplaceCallIds(messages, [](const Json& call, int index) {
    return absl::StrCat("functions.", call.at("function").at("name").get<std::string>(), ":",
                        index);
  });
}

}  // namespace chorus
