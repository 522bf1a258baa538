#include "tasks/sampling_settings.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "tasks/row.h"
#include "util/status.h"
#include "util/suggestion.h"
#include "util/utf8.h"

namespace chorus {
namespace {

using Settings = SamplingSettings;

constexpr int kMaxCount = 1 << 30;
constexpr int kMaxSamples = 1 << 16;

constexpr size_t kMaxStopWords = 1024;
constexpr int kMaxNgramSize = 1024;

// Tables often turn 64 into 64.0.
bool IsWhole(const Json& value, int least, int most) {
  const double number = value.is_number() ? value.get<double>() : least - 1.0;
  return number >= least && number <= most && number == std::floor(number);
}

absl::Status SetCount(const Json& value, int least, int most, std::optional<int>& setting) {
  if (!IsWhole(value, least, most))
    return Invalid("expected a whole number from ", least, " to ", most);
  setting = value.get<int>();
  return absl::OkStatus();
}

absl::Status SetNumber(const Json& value, double least, double most,
                       std::optional<double>& setting) {
  if (!value.is_number() || !(value.get<double>() >= least && value.get<double>() <= most)) {
    return Invalid("expected a number from ", least, " to ", most);
  }
  setting = value.get<double>();
  return absl::OkStatus();
}

template <std::optional<bool> Settings::* kMember>
absl::Status SetSwitch(const Json& value, Settings& settings) {
  if (!value.is_boolean()) return Invalid("expected true or false");
  settings.*kMember = value.get<bool>();
  return absl::OkStatus();
}

absl::Status SetSeed(const Json& value, Settings& settings) {
  constexpr double kExact = 0x1p53;
  if (value.is_number_integer()) {
    settings.seed = value.get<uint64_t>();
  } else if (value.is_number() && std::abs(value.get<double>()) < kExact &&
             value.get<double>() == std::floor(value.get<double>())) {
    settings.seed = value.get<int64_t>();
  } else {
    return Invalid("expected a whole number of up to 64 bits");
  }
  return absl::OkStatus();
}

Json AsList(const Json& value) { return value.is_array() ? value : Json::array({value}); }

absl::Status SetStopWords(const Json& value, Settings& settings) {
  std::vector<std::string> words;
  for (const Json& word : AsList(value)) {
    words.push_back(word.is_string() ? word.get<std::string>() : "");
    if (words.back().empty() || FindInvalidUtf8(words.back()) != std::string::npos) {
      return Invalid("expected UTF-8 strings that are not empty");
    }
  }
  if (words.size() > kMaxStopWords) return Invalid("expected at most ", kMaxStopWords, " words");
  settings.stop_words = std::move(words);
  return absl::OkStatus();
}

template <std::optional<std::vector<TokenId>> Settings::* kMember>
absl::Status SetIds(const Json& value, Settings& settings) {
  std::vector<TokenId> ids;
  for (const Json& id : AsList(value)) {
    if (!IsWhole(id, -1, kMaxCount)) return Invalid("expected token ids, or -1 for none");
    if (id != -1) ids.push_back(id.get<TokenId>());
  }
  settings.*kMember = std::move(ids);
  return absl::OkStatus();
}

// vLLM's name for asking for log-probabilities and for their alternatives at once.
absl::Status SetVllmLogprobs(const Json& value, Settings& settings) {
  RETURN_IF_ERROR(
      SetCount(value.is_boolean() ? Json(0) : value, 0, kMaxAlternatives, settings.top_n_logprobs));
  settings.return_log_probs = value != false;
  return absl::OkStatus();
}

absl::Status SetLogprobsMode(const Json& value, Settings& settings) {
  const auto* name =
      std::ranges::find(kLogprobsModeNames, value.is_string() ? value.get<std::string>() : "");
  if (name == kLogprobsModeNames.end()) return Invalid("expected raw, temperature or processed");
  settings.logprobs_mode = static_cast<LogprobsMode>(name - kLogprobsModeNames.begin());
  return absl::OkStatus();
}

absl::Status SetLogitBias(const Json& value, Settings& settings) {
  constexpr double kLargest = 100;
  const Json object = Unpacked(value);
  if (!object.is_object()) return Invalid("expected an object that maps token ids to numbers");
  std::vector<LogitBias> biases;
  for (const auto& [key, number] : object.get_ref<const Json::object_t&>()) {
    if (number.is_null()) continue;
    TokenId token = 0;
    if (!absl::SimpleAtoi(key, &token) || token < 0)
      return Invalid("expected token ids as keys, not ", PreviewJson(key));
    std::optional<double> bias;
    RETURN_IF_ERROR(SetNumber(number, -kLargest, kLargest, bias));
    biases.push_back({token, static_cast<float>(bias.value_or(0))});
  }
  if (biases.size() > kMaxLogitBiases)
    return Invalid("expected at most ", kMaxLogitBiases, " tokens");
  std::ranges::sort(biases, {}, &LogitBias::token);
  if (const auto twice = std::ranges::adjacent_find(biases, {}, &LogitBias::token);
      twice != biases.end()) {
    return Invalid("it names token ", twice->token, " twice");
  }
  settings.logit_bias = std::move(biases);
  return absl::OkStatus();
}

// A value of the same kind replaces the earlier one, as a repeated flag does.
absl::Status TakeConstraint(absl::StatusOr<std::shared_ptr<const Constraint>> given,
                            Settings& settings) {
  RETURN_IF_ERROR(given.status());
  if (*given == nullptr) return absl::OkStatus();
  if (settings.constraint != nullptr && settings.constraint->kind != (*given)->kind)
    return Invalid("a response takes one constraint, and it has ", settings.constraint->name());
  settings.constraint = *std::move(given);
  return absl::OkStatus();
}

template <Constraint::Kind kKind>
absl::Status SetConstraint(const Json& value, Settings& settings) {
  return TakeConstraint(Constraint::Read(kKind, value), settings);
}

absl::Status SetToolChoice(const Json& value, Settings& settings) {
  ASSIGN_OR_RETURN(settings.tool_choice, ToolChoice::Read(value));
  return absl::OkStatus();
}

using enum SettingKind;

constexpr auto kKeys = std::to_array<SamplingKey>({
    {"max_new_tokens", kNumber, "Tokens to generate: 30 for a plain prompt, 4096 for a chat",
     [](const Json& v, Settings& s) { return SetCount(v, 0, kMaxCount, s.max_new_tokens); }},
    {"min_new_tokens", kNumber, "No end token is chosen before this many",
     [](const Json& v, Settings& s) { return SetCount(v, 0, kMaxCount, s.min_new_tokens); }},
    {"temperature", kNumber, "0 is greedy. This, --top-k, --top-p or --min-p turns sampling on",
     [](const Json& v, Settings& s) { return SetNumber(v, 0, 1e6, s.temperature); }},
    {"top_k", kNumber, "Keep the K likeliest tokens; 0 and -1 are off, and 1 is greedy",
     [](const Json& v, Settings& s) {
       return SetCount(v == -1 ? Json(0) : v, 0, kMaxCount, s.top_k);
     }},
    {"top_p", kNumber, "Keep the likeliest tokens up to this total probability; 0 and 1 are off",
     [](const Json& v, Settings& s) { return SetNumber(v, 0, 1, s.top_p); }},
    {"min_p", kNumber, "Drop tokens below this share of the likeliest one's probability",
     [](const Json& v, Settings& s) { return SetNumber(v, 0, 1, s.min_p); }},
    {"repetition_penalty", kNumber, "As in transformers; 1 is off",
     [](const Json& v, Settings& s) { return SetNumber(v, 1e-3, 1e3, s.repetition_penalty); }},
    {"presence_penalty", kNumber, "As in OpenAI's API, from -2 to 2",
     [](const Json& v, Settings& s) { return SetNumber(v, -2, 2, s.presence_penalty); }},
    {"frequency_penalty", kNumber, "As in OpenAI's API, from -2 to 2",
     [](const Json& v, Settings& s) { return SetNumber(v, -2, 2, s.frequency_penalty); }},
    {"no_repeat_ngram_size", kNumber, "No run of this many tokens comes twice; 0 is off",
     [](const Json& v, Settings& s) {
       return SetCount(v, 0, kMaxNgramSize, s.no_repeat_ngram_size);
     }},
    {"suppress_tokens", kNumbers, "Tokens that are never chosen; -1 for none",
     SetIds<&Settings::suppress_tokens>},
    {"logit_bias", kObject, R"(Added to tokens' logits, from -100 to 100: {"ID": BIAS, ...})",
     SetLogitBias},
    {"seed", kNumber, "64 bits; 0 by default", SetSeed},
    {"n", kNumber, "Samples for each row",
     [](const Json& v, Settings& s) { return SetCount(v, 1, kMaxSamples, s.n); }},
    {"stop_words", kWords, "End a response before any of these", SetStopWords},
    {"keep_stop_words", kSwitch, "Leave the stop word in the response",
     SetSwitch<&Settings::keep_stop_words>},
    {"termination_id", kNumbers, "End tokens, in place of the model's; -1 for none",
     SetIds<&Settings::termination_id>},
    {"stop_token_ids", kNumbers, "Further end tokens, also with --ignore-eos",
     SetIds<&Settings::stop_token_ids>},
    {"ignore_eos", kSwitch, "Run past end tokens", SetSwitch<&Settings::ignore_eos>},
    {"return_log_probs", kSwitch, "Write each token's log-probability",
     SetSwitch<&Settings::return_log_probs>},
    {"skip_prompt_log_probs", kSwitch, "Only those of generated tokens",
     SetSwitch<&Settings::skip_prompt_log_probs>},
    {"top_n_logprobs", kNumber, "Also write the N likeliest tokens at each position",
     [](const Json& v, Settings& s) { return SetCount(v, 0, kMaxAlternatives, s.top_n_logprobs); }},
    {"logprobs_mode", kWord, "For a response's tokens: raw (default), temperature or processed",
     SetLogprobsMode},
    {"request_timeout", kNumber, "Seconds that a row may run, from its first step",
     [](const Json& v, Settings& s) { return SetNumber(v, 1e-9, 1e9, s.request_timeout); }},
    {"thinking_budget", kNumber, "Close the model's thinking after this many tokens",
     [](const Json& v, Settings& s) { return SetCount(v, 0, kMaxCount, s.thinking_budget); }},
    {"json_schema", kFile, "The response is JSON that follows this schema; or the schema itself",
     SetConstraint<Constraint::Kind::kJsonSchema>},
    {"json_object", kSwitch, "The response is a JSON object",
     SetConstraint<Constraint::Kind::kJsonObject>},
    {"regex", kWord, "The whole response matches this regular expression",
     SetConstraint<Constraint::Kind::kRegex>},
    {"one_of", kWords, "The response is one of these", SetConstraint<Constraint::Kind::kOneOf>},
    {"grammar", kFile, "The response follows this EBNF grammar; or the grammar itself",
     SetConstraint<Constraint::Kind::kGrammar>},
    {"tool_choice", kWord, "auto (default), none, required, or the name of the tool to call",
     SetToolChoice},
    {"parallel_tool_calls", kSwitch, "A response may make several calls (default)",
     SetSwitch<&Settings::parallel_tool_calls>},
});

// Keys of vLLM and of OpenAI's API, which have no flag.
constexpr auto kRowKeys = std::to_array<SamplingKey>({
    {"logprobs", kNumber, "", SetVllmLogprobs},
    {"min_tokens", kNumber, "",
     [](const Json& v, Settings& s) {
       s.min_holds_stop_words = true;
       return SetCount(v, 0, kMaxCount, s.min_new_tokens);
     }},
    {"structured_outputs", kObject, "",
     [](const Json& v, Settings& s) {
       return TakeConstraint(Constraint::ReadStructuredOutputs(Unpacked(v)), s);
     }},
    {"response_format", kObject, "",
     [](const Json& v, Settings& s) {
       return TakeConstraint(Constraint::ReadResponseFormat(Unpacked(v)), s);
     }},
});

absl::Status ApplyKey(const std::string& written, const Json& value, Settings& settings) {
  const std::string name = absl::StrReplaceAll(written, {{"-", "_"}});
  const SamplingKey* key = FindSamplingKey(name);
  if (key == nullptr) {
    std::vector<std::string> names;
    names.reserve(kKeys.size());
    for (const SamplingKey& known : kKeys) names.emplace_back(known.name);
    return Invalid("sampling has the unknown key ", PreviewJson(written), Suggest(name, names));
  }
  if (value.is_null()) return absl::OkStatus();
  absl::Status status = key->set(value, settings);
  if (status.ok()) return status;
  return Invalid("sampling.", written, " is ", PreviewJson(value), "; ", status.message());
}

}  // namespace

std::span<const SamplingKey> SamplingKeys() { return kKeys; }

const SamplingKey* FindSamplingKey(std::string_view name) {
  constexpr auto kVllmNames = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"max_tokens", "max_new_tokens"},
       {"stop", "stop_words"},
       {"include_stop_str_in_output", "keep_stop_words"},
       {"thinking_token_budget", "thinking_budget"}});
  for (const auto& [theirs, ours] : kVllmNames) name = name == theirs ? ours : name;
  for (const std::span<const SamplingKey> keys : {SamplingKeys(), {kRowKeys}}) {
    const auto key = std::ranges::find(keys, name, &SamplingKey::name);
    if (key != keys.end()) return &*key;
  }
  return nullptr;
}

absl::Status ApplyRowSampling(const Json& sampling, SamplingSettings& settings) {
  if (!sampling.is_object())
    return Invalid("sampling is ", PreviewJson(sampling), "; expected an object");
  // A row's own end tokens outrank the job's --ignore-eos.
  if (FindMember(sampling, "termination_id") != nullptr) settings.ignore_eos.reset();
  std::shared_ptr<const Constraint> of_job = std::exchange(settings.constraint, nullptr);
  absl::Status status;
  for (const auto& [key, value] : sampling.items()) {
    const std::shared_ptr<const Constraint> earlier = settings.constraint;
    status.Update(ApplyKey(key, value, settings));
    if (earlier != nullptr && settings.constraint != earlier)
      status.Update(
          Invalid("sampling has ", earlier->name(), " twice; a response takes one constraint"));
  }
  // A response_format that sets no constraint asks for plain text.
  if (settings.constraint == nullptr && FindMember(sampling, "response_format") == nullptr)
    settings.constraint = std::move(of_job);
  return status;
}

}  // namespace chorus
