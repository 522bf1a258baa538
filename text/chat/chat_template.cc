#include "text/chat/chat_template.h"

#include <algorithm>
#include <map>

#include "absl/strings/match.h"
#include "text/chat/conversation.h"
#include "text/chat/jinja/template.h"
#include "text/chat/template_files.h"
#include "util/status.h"

namespace chorus {
namespace {

struct Variant {
  std::string name;
  // An error waits for the first chat: a job of plain prompts needs no template.
  absl::StatusOr<jinja::Template> compiled;
  std::string source;
};

std::optional<Variant> Compile(const std::optional<TemplateSource>& source, const std::tm& now) {
  if (!source) return std::nullopt;
  return Variant{source->name, jinja::Template::Compile(source->name, source->text, now),
                 source->text};
}

const Json* NullIfAbsent(const Json* json) { return json && !json->is_null() ? json : nullptr; }

absl::Status CheckListOfObjects(const Json* list, std::string_view name) {
  if (list == nullptr) return absl::OkStatus();
  if (list->is_array() && std::ranges::all_of(list->get_ref<const Json::array_t&>(),
                                              [](const Json& item) { return item.is_object(); })) {
    return absl::OkStatus();
  }
  return Invalid(name, " must be a list of objects, not ", PreviewJson(*list));
}

// What a template sees, apart from the special tokens and the messages.
using Variables = std::map<std::string_view, const Json*>;

absl::StatusOr<Variables> ReadArguments(const ChatRequest& request) {
  Variables variables;
  if (const Json* arguments = NullIfAbsent(request.arguments)) {
    if (!arguments->is_object()) {
      return Invalid("the template's arguments must be an object, not ", PreviewJson(*arguments));
    }
    for (const auto& [name, value] : arguments->get_ref<const Json::object_t&>()) {
      if (name == "messages" || name == "chat_template" || name == "continue_final_message") {
        return Invalid("\"", name, "\" cannot be set among the template's arguments");
      }
      variables[name] = &value;
    }
  }
  if (const Json* tools = NullIfAbsent(request.tools)) {
    if (NullIfAbsent(variables["tools"])) {
      return Invalid("\"tools\" is given both by itself and among the template's arguments");
    }
    variables["tools"] = tools;
  }
  for (const std::string_view name : {"tools", "documents"}) {
    RETURN_IF_ERROR(CheckListOfObjects(NullIfAbsent(variables[name]), name));
  }
  const Json* generation_prompt = variables["add_generation_prompt"];
  if (generation_prompt != nullptr && !generation_prompt->is_boolean()) {
    return Invalid("add_generation_prompt must be true or false, not ",
                   PreviewJson(*generation_prompt));
  }
  if (request.continue_final_message && generation_prompt != nullptr &&
      *generation_prompt == true) {
    return Invalid(
        "add_generation_prompt starts a new message, so the final one cannot be "
        "continued; drop one of the two");
  }
  return variables;
}

}  // namespace

struct ChatTemplate::State {
  std::optional<Variant> default_template;
  std::optional<Variant> tool_use;
  // The variables that a request can override.
  std::map<std::string, Json, std::less<>> defaults;
};

ChatTemplate::ChatTemplate(std::unique_ptr<const State> state) : state_(std::move(state)) {}
ChatTemplate::ChatTemplate(ChatTemplate&&) noexcept = default;
ChatTemplate& ChatTemplate::operator=(ChatTemplate&&) noexcept = default;
ChatTemplate::~ChatTemplate() = default;

absl::StatusOr<std::optional<ChatTemplate>> ChatTemplate::Load(
    const std::filesystem::path& folder, const std::filesystem::path& override_file,
    const SpecialTokens& special_tokens, std::optional<int64_t> wall_time) {
  ASSIGN_OR_RETURN(const TemplateSources sources, FindTemplateSources(folder, override_file));
  if (!sources.default_template && !sources.tool_use) return std::nullopt;
  ASSIGN_OR_RETURN(std::tm now, jinja::TemplateTime());
  if (wall_time) {
    const std::time_t seconds = *wall_time;
    gmtime_r(&seconds, &now);
  }
  auto state = std::make_unique<State>(Compile(sources.default_template, now),
                                       Compile(sources.tool_use, now));
  if (!override_file.empty()) RETURN_IF_ERROR(state->default_template->compiled.status());
  state->defaults.insert(special_tokens.begin(), special_tokens.end());
  state->defaults["tools"] = nullptr;
  state->defaults["documents"] = nullptr;
  return ChatTemplate(std::move(state));
}

absl::StatusOr<int64_t> ChatTemplate::WallTime() {
  ASSIGN_OR_RETURN(std::tm now, jinja::TemplateTime());
  return timegm(&now);
}

bool ChatTemplate::Quotes(std::string_view word) const {
  return Mentions(absl::StrCat("'", word, "'")) || Mentions(absl::StrCat("\"", word, "\""));
}

bool ChatTemplate::Mentions(std::string_view text) const {
  const auto has_it = [&](const std::optional<Variant>& variant) {
    return variant && absl::StrContains(variant->source, text);
  };
  return has_it(state_->default_template) || has_it(state_->tool_use);
}

absl::StatusOr<std::string> ChatTemplate::Render(const ChatRequest& request) const {
  ASSIGN_OR_RETURN(Variables variables, ReadArguments(request));
  const bool uses_tools = state_->tool_use && NullIfAbsent(variables["tools"]);
  const std::optional<Variant>& variant = uses_tools ? state_->tool_use : state_->default_template;
  if (!variant) {
    return Invalid("the model has a chat template only for chats with tools; pass --chat-template");
  }
  RETURN_IF_ERROR(variant->compiled.status());

  ASSIGN_OR_RETURN(Json messages, NormalizeMessages(*request.messages));
  if (request.null_content) {
    for (Json& message : messages) message.emplace("content", nullptr);
  }
  std::string final_text;
  if (request.continue_final_message) {
    if (!absl::StrContains(variant->source, "content")) {
      return Invalid(variant->name, ": the template has no \"content\" to continue");
    }
    ASSIGN_OR_RETURN(final_text, MarkFinalMessage(messages));
  }
  variables["messages"] = &messages;
  const Json generation_prompt = !request.continue_final_message;
  if (!variables["add_generation_prompt"]) variables["add_generation_prompt"] = &generation_prompt;

  const auto find_variable = [&](std::string_view name) -> const Json* {
    const auto given = variables.find(name);
    if (given != variables.end() && given->second != nullptr) return given->second;
    const auto fallback = state_->defaults.find(name);
    return fallback == state_->defaults.end() ? nullptr : &fallback->second;
  };
  ASSIGN_OR_RETURN(std::string prompt, variant->compiled->Render(find_variable));
  if (request.continue_final_message) {
    RETURN_IF_ERROR(Annotate(CutAfterFinalMessage(final_text, prompt), variant->name));
  }
  return prompt;
}

}  // namespace chorus
