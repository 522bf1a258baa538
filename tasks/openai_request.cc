#include "tasks/openai_request.h"

#include <map>

#include "tasks/sampling_settings.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr std::string_view kChatUrl = "/v1/chat/completions";
constexpr std::string_view kCompletionUrl = "/v1/completions";

Json FieldOf(const Json& object, std::string_view key) {
  const Json* member = FindMember(object, key);
  return member != nullptr ? *member : Json();
}

// Maps OpenAI's field names to our sampling keys. From top_k on, they are vLLM's additions.
const std::map<std::string_view, std::string_view>& SamplingFields() {
  static const std::map<std::string_view, std::string_view> kFields = {
      {"max_tokens", "max_new_tokens"},
      {"max_completion_tokens", "max_new_tokens"},
      {"temperature", "temperature"},
      {"top_p", "top_p"},
      {"presence_penalty", "presence_penalty"},
      {"frequency_penalty", "frequency_penalty"},
      {"seed", "seed"},
      {"n", "n"},
      {"stop", "stop_words"},
      {"tool_choice", "tool_choice"},
      {"parallel_tool_calls", "parallel_tool_calls"},
      {"logit_bias", "logit_bias"},
      {"response_format", "response_format"},
      {"top_k", "top_k"},
      {"min_p", "min_p"},
      {"repetition_penalty", "repetition_penalty"},
      {"min_tokens", "min_tokens"},
      {"stop_token_ids", "stop_token_ids"},
      {"include_stop_str_in_output", "keep_stop_words"},
      {"ignore_eos", "ignore_eos"},
      {"structured_outputs", "structured_outputs"},
      {"thinking_token_budget", "thinking_budget"},
      {"guided_json", "json_schema"},
      {"guided_regex", "regex"},
      {"guided_choice", "one_of"},
      {"guided_grammar", "grammar"}};
  return kFields;
}

// Whether the response is the same without this field.
bool ChangesNothing(const std::string& name, const Json& value, const Json& body) {
  if (name == "stream" || name == "echo") return value == false;
  if (name == "best_of") return value == 1 || value == FieldOf(body, "n");
  if (name == "tools") return value.is_structured() && value.empty();
  if (name == "modalities") return value == Json::array({"text"});
  if (name == "suffix") return value == "";  // NOLINT(readability-container-size-empty)
  return name == "model" || name == "user" || name == "metadata" || name == "store" ||
         name == "service_tier" || name == "safety_identifier" || name.starts_with("prompt_cache_");
}

absl::Status SetSampling(const std::string& field, std::string_view key, Json value, Json& row) {
  if (field == "top_p" && value == 0) value = 1e-9;  // in chorus, 0 turns top-p off
  SamplingSettings unused;
  const absl::Status status = FindSamplingKey(key)->set(value, unused);
  if (!status.ok())
    return Invalid("body.", field, " is ", PreviewJson(value), "; ", status.message());
  row["sampling"][key] = std::move(value);
  return absl::OkStatus();
}

absl::Status SetAlternatives(const std::string& field, const Json& count, Json& row) {
  if (!count.is_number_unsigned() || count > kMaxOpenAiAlternatives) {
    return Invalid("body.", field, " is ", PreviewJson(count),
                   "; expected a whole number from 0 to ", kMaxOpenAiAlternatives);
  }
  row["sampling"].update({{"return_log_probs", true}, {"top_n_logprobs", count}});
  return absl::OkStatus();
}

absl::Status SetCompletionPrompt(const Json& value, Json& row) {
  const bool is_list_of_prompts = value.is_array() && !value.empty() && !value[0].is_number();
  if (is_list_of_prompts && value.size() > 1)
    return Unsupported("body.prompt has several prompts; give each its own row");
  const Json& prompt = is_list_of_prompts ? value[0] : value;
  row[prompt.is_array() ? "prompt_token_ids" : "prompt"] = prompt;
  return absl::OkStatus();
}

absl::Status TranslateField(const std::string& name, const Json& value, const Json& body, bool chat,
                            Json& row) {
  if (value.is_null() || ChangesNothing(name, value, body)) return absl::OkStatus();
  if (const auto key = SamplingFields().find(name); key != SamplingFields().end()) {
    return SetSampling(name, key->second, value, row);
  }
  if (!chat && name == "prompt") return SetCompletionPrompt(value, row);
  if (!chat && name == "logprobs") return SetAlternatives(name, value, row);
  if (chat && name == "top_logprobs") {
    return FieldOf(body, "logprobs") == true ? SetAlternatives(name, value, row)
                                             : Invalid("body.top_logprobs needs body.logprobs");
  }
  if (chat && name == "logprobs" && value.is_boolean()) {
    row["sampling"]["return_log_probs"] = value;
  } else if (chat && (name == "messages" || name == "tools" || name == "chat_template_kwargs")) {
    row[name] = value;
  } else {
    return Unsupported("chorus cannot honour body.", name, ", which is ", PreviewJson(value));
  }
  return absl::OkStatus();
}

}  // namespace

bool IsOpenAiRequest(const Json& row) {
  return row.contains("custom_id") && row.contains("url") && row.contains("body");
}

const Json* FindOpenAiPrompt(const Json& row) {
  const Json* body = FindMember(row, "body");
  if (body == nullptr) return nullptr;
  return FindMember(*body, body->contains("messages") ? "messages" : "prompt");
}

std::optional<int> CountOpenAiChoices(const Json& row) {
  const Json* body = FindMember(row, "body");
  if (body == nullptr) return std::nullopt;
  SamplingSettings settings;
  ApplyRowSampling({{"n", FieldOf(*body, "n")}}, settings).IgnoreError();
  return settings.n;
}

absl::StatusOr<Json> TranslateOpenAiRequest(const Json& row) {
  const Json* body = FindMember(row, "body");
  if (!FieldOf(row, "custom_id").is_string() || body == nullptr || !body->is_object()) {
    return Invalid("a request in a batch needs a string as custom_id and an object as body");
  }
  if (const Json method = FieldOf(row, "method"); method != "POST")
    return Invalid("method is ", PreviewJson(method), "; expected POST");
  const bool chat = FieldOf(row, "url") == kChatUrl;
  if (const Json url = FieldOf(row, "url"); !chat && url != kCompletionUrl) {
    return Unsupported("url is ", PreviewJson(url), "; expected ", kChatUrl, " or ",
                       kCompletionUrl);
  }
  const char* prompt = chat ? "messages" : "prompt";
  if (FindMember(*body, prompt) == nullptr) return Invalid("body.", prompt, " is missing");

  Json result = {
      {"sampling",
       {{"return_log_probs", false}, {"top_n_logprobs", 0}, {"skip_prompt_log_probs", true}}}};
  for (const auto& [name, value] : body->items())
    RETURN_IF_ERROR(TranslateField(name, value, *body, chat, result));
  return result;
}

}  // namespace chorus
