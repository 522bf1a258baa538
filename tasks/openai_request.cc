#include "tasks/openai_request.h"

#include <algorithm>
#include <array>
#include <map>

#include "absl/strings/str_join.h"
#include "tasks/sampling_settings.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

constexpr std::string_view kChatUrl = "/v1/chat/completions";
constexpr std::string_view kCompletionUrl = "/v1/completions";

Json FieldOf(const Json& object, std::string_view key) {
  const Json* member = FindMember(object, key);
  return member != nullptr ? *member : Json();
}

// Maps the fields of a request to our sampling keys.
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
      // vLLM's.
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
      {"guided_grammar", "grammar"},
      // SGLang's.
      {"no_stop_trim", "keep_stop_words"},
      {"json_schema", "json_schema"},
      {"regex", "regex"},
      {"ebnf", "grammar"},
      // Our own.
      {"logprobs_mode", "logprobs_mode"}};
  return kFields;
}

// Fields that chorus lacks, or that only the other endpoint has, each with the value that turns it
// off. Clients that build a request from a class send these.
const Json& IdleValues() {
  static const Json kValues = *ParseJson(R"({
      "best_of": 1, "echo": false, "modalities": ["text"], "suffix": "", "top_logprobs": 0,
      "verbosity": "medium", "functions": [], "function_call": "none",
      "use_beam_search": false, "length_penalty": 1, "early_stopping": false, "priority": 0,
      "spaces_between_special_tokens": true, "bad_words": [], "include_reasoning": true,
      "watermarking": false, "stream_interval": 1, "routed_experts_prompt_start": 0,
      "return_weight_versions": false, "return_token_offsets": false, "return_prompt_text": false,
      "stream_reasoning": true, "routed_experts_start_len": 0, "return_hidden_states": false,
      "return_cached_tokens_details": false, "return_spec_tokens_details": false,
      "return_prompt_token_ids": false, "return_meta_info": false, "return_sampling_mask": false
  })");
  return kValues;
}

// Whether the response is the same without this field.
bool ChangesNothing(const std::string& name, const Json& value, const Json& body) {
  constexpr auto kLabels = std::to_array<std::string_view>(
      {"model", "user", "metadata", "store", "service_tier", "safety_identifier", "prediction"});
  if (std::ranges::count(kLabels, name) > 0 || name.starts_with("prompt_cache_")) return true;
  if (name == "best_of" && value == FieldOf(body, "n")) return true;
  if (name == "tools") return value.is_structured() && value.empty();
  const Json* idle = FindMember(IdleValues(), name);
  return idle != nullptr && value == *idle;
}

bool IsListOfIds(const Json& value) {
  return value.is_array() && std::all_of(value.begin(), value.end(),
                                         [](const Json& id) { return id.is_number_integer(); });
}

class BodyReader {
 public:
  // In errors, `holder` goes before the name of a field.
  BodyReader(bool chat, const Json& body, std::string_view holder)
      : body_(body), holder_(holder), request_{.chat = chat} {}

  absl::StatusOr<OpenAiRequest> Read() && {
    const char* prompt = request_.chat ? "messages" : "prompt";
    if (FindMember(body_, prompt) == nullptr) return Invalid(holder_, prompt, " is missing");
    for (const auto& [name, value] : body_.get_ref<const Json::object_t&>()) {
      if (value.is_null() || ChangesNothing(name, value, body_)) continue;
      RETURN_IF_ERROR(ReadField(name, value));
    }
    request_.samples = settings_.n;
    AskForLogprobs();
    AddTemplateVariables();
    return std::move(request_);
  }

 private:
  template <typename... Parts>
  absl::Status Wrong(std::string_view name, const Json& value, const Parts&... why) const {
    return Invalid(holder_, name, " is ", PreviewJson(value), "; ", why...);
  }

  absl::Status Refuse(std::string_view name, const Json& value) const {
    return Unsupported("chorus cannot honour ", holder_, Abbreviate(name, 80), ", which is ",
                       PreviewJson(value));
  }

  absl::StatusOr<bool> Switch(std::string_view name, const Json& value) const {
    if (!value.is_boolean()) return Wrong(name, value, "expected true or false");
    return value.get<bool>();
  }

  absl::StatusOr<int> Alternatives(std::string_view name, const Json& value) const {
    if (!value.is_number_integer() || value < 0 || value > kMaxOpenAiAlternatives)
      return Wrong(name, value, "expected a whole number from 0 to ", kMaxOpenAiAlternatives);
    return value.get<int>();
  }

  absl::Status ReadField(const std::string& name, const Json& value) {
    if (const auto key = SamplingFields().find(name); key != SamplingFields().end())
      return ReadSampling(name, key->second, value);
    if (const SetOption set = FindOption(name)) {
      ASSIGN_OR_RETURN(const bool on, Switch(name, value));
      (request_.options.*set)(name == "skip_special_tokens" ? !on : on);
      return absl::OkStatus();
    }
    if (name == "stream_options") return ReadStreamOptions(value);
    if (name == "request_id" || name == "rid") return ReadName(name, value);
    if (name == "prompt_logprobs") {
      ASSIGN_OR_RETURN(const int count, Alternatives(name, value));
      request_.options.set_prompt_logprobs(count);
      return absl::OkStatus();
    }
    return request_.chat ? ReadChatField(name, value) : ReadCompletionField(name, value);
  }

  using SetOption = void (wire::RequestOptions::*)(bool);

  // For a field that is true or false, and goes to the replica as it is. Else null.
  SetOption FindOption(std::string_view name) const {
    using Options = wire::RequestOptions;
    if (name == "stream") return &Options::set_streams;
    if (name == "return_token_ids") return &Options::set_token_ids;
    if (name == "return_tokens_as_token_ids") return &Options::set_tokens_as_ids;
    if (name == "return_routed_experts") return &Options::set_routed_experts;
    if (name == "skip_special_tokens") return &Options::set_keep_special_tokens;
    if (name == "add_special_tokens") return &Options::set_add_special_tokens;
    if (name == "separate_reasoning") return &Options::set_split_reasoning;
    if (name == "echo" && !request_.chat) return &Options::set_echo;
    if (name == "continue_final_message" && request_.chat)
      return &Options::set_continue_final_message;
    return nullptr;
  }

  absl::Status ReadSampling(const std::string& name, std::string_view key, Json value) {
    if (name == "max_tokens" && FindMember(body_, "max_completion_tokens") != nullptr)
      return absl::OkStatus();                        // the newer name wins
    if (name == "top_p" && value == 0) value = 1e-9;  // in chorus, 0 turns top-p off
    const std::shared_ptr<const Constraint> earlier = settings_.constraint;
    if (const absl::Status status = FindSamplingKey(key)->set(value, settings_); !status.ok())
      return Wrong(name, value, status.message());
    if (earlier != nullptr && settings_.constraint != earlier)
      return Wrong(name, value, "a response takes one constraint, and it has ", earlier->name());
    request_.sampling[key] = std::move(value);
    return absl::OkStatus();
  }

  absl::Status ReadStreamOptions(const Json& options) {
    if (!options.is_object()) return Wrong("stream_options", options, "expected an object");
    for (const auto& [key, value] : options.get_ref<const Json::object_t&>()) {
      if (value.is_null() || value == false) continue;
      const std::string name = "stream_options." + key;
      if (key == "include_usage") {
        ASSIGN_OR_RETURN(request_.ends_with_usage, Switch(name, value));
      } else if (key == "continuous_usage_stats") {
        ASSIGN_OR_RETURN(request_.has_usage_in_each_chunk, Switch(name, value));
      } else {
        return Refuse(name, value);
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadName(const std::string& name, const Json& value) {
    if (!value.is_string() || value.get_ref<const std::string&>().size() > kMaxRequestNameBytes)
      return Wrong(name, value, "expected a string of up to ", kMaxRequestNameBytes, " bytes");
    request_.name = value;
    return absl::OkStatus();
  }

  absl::Status ReadCompletionField(const std::string& name, const Json& value) {
    if (name == "prompt") return ReadPrompts(value);
    if (name != "logprobs") return Refuse(name, value);
    ASSIGN_OR_RETURN(const int count, Alternatives(name, value));
    request_.options.set_logprobs(count);
    return absl::OkStatus();
  }

  absl::Status ReadPrompts(const Json& value) {
    const auto is_prompt = [](const Json& one) { return one.is_string() || IsListOfIds(one); };
    if (is_prompt(value)) {
      request_.prompts.push_back(value);
    } else if (value.is_array() && std::all_of(value.begin(), value.end(), is_prompt)) {
      request_.prompts.assign(value.begin(), value.end());
    } else {
      return Wrong("prompt", value, "expected a text, a list of token ids, or a list of those");
    }
    return absl::OkStatus();
  }

  absl::Status ReadChatField(const std::string& name, const Json& value) {
    if (name == "messages") {
      request_.prompts.push_back(value);
    } else if (name == "tools" || name == "chat_template_kwargs") {
      if (value.size() > kMaxNamedThings)
        return Wrong(name, value, "expected at most ", kMaxNamedThings, " entries");
      request_.columns[name] = value;
    } else if (name == "logprobs") {
      ASSIGN_OR_RETURN(const bool on, Switch(name, value));
      if (on && !request_.options.has_logprobs()) request_.options.set_logprobs(0);
    } else if (name == "top_logprobs") {
      if (FieldOf(body_, "logprobs") != true)
        return Invalid(holder_, "top_logprobs needs ", holder_, "logprobs");
      ASSIGN_OR_RETURN(const int count, Alternatives(name, value));
      request_.options.set_logprobs(count);
    } else if (name == "add_generation_prompt") {
      ASSIGN_OR_RETURN(variables_[name], Switch(name, value));
    } else if (name == "documents") {
      variables_[name] = value;
    } else if (name == "reasoning_effort") {
      return ReadEffort(value);
    } else {
      return Refuse(name, value);
    }
    return absl::OkStatus();
  }

  // Some templates read the effort, and others only whether to think at all.
  absl::Status ReadEffort(const Json& value) {
    constexpr std::array kEfforts = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};
    if (std::ranges::none_of(kEfforts, [&](const char* effort) { return value == effort; }))
      return Wrong("reasoning_effort", value, "expected one of ", absl::StrJoin(kEfforts, ", "));
    variables_["reasoning_effort"] = value;
    const Json* given = FindMember(body_, "chat_template_kwargs");
    if (given == nullptr || !given->contains("enable_thinking"))
      variables_["enable_thinking"] = value != "none";
    return absl::OkStatus();
  }

  void AddTemplateVariables() {
    if (variables_.empty()) return;
    Json& all = request_.columns["chat_template_kwargs"];
    if (all.is_null() || all.is_object()) all.update(variables_);  // else the replica refuses it
  }

  // The engine lists the same number of alternatives for the prompt and for the response.
  void AskForLogprobs() {
    const wire::RequestOptions& options = request_.options;
    const bool of_prompt =
        options.has_prompt_logprobs() || (options.echo() && options.has_logprobs());
    request_.sampling.update(
        {{"return_log_probs", of_prompt || options.has_logprobs()},
         {"top_n_logprobs", std::max(options.logprobs(), options.prompt_logprobs())},
         {"skip_prompt_log_probs", !of_prompt}});
  }

  const Json& body_;
  const std::string_view holder_;
  OpenAiRequest request_;
  SamplingSettings settings_;        // only to check the values
  Json variables_ = Json::object();  // for the chat template, from fields of their own
};

}  // namespace

absl::StatusOr<OpenAiRequest> ReadOpenAiBody(bool chat, const Json& body) {
  if (!body.is_object()) return Invalid("the body is ", PreviewJson(body), "; expected an object");
  return BodyReader(chat, body, "").Read();
}

absl::StatusOr<OpenAiRequest> ReadOpenAiBatchRow(const Json& row) {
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
  ASSIGN_OR_RETURN(OpenAiRequest request, BodyReader(chat, *body, "body.").Read());
  if (request.options.streams())
    return Unsupported("body.stream is true, and a batch can't stream");
  if (request.prompts.size() > 1)
    return Unsupported("body.prompt has several prompts; give each its own row");
  return request;
}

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

}  // namespace chorus
