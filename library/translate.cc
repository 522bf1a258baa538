#include "library/translate.h"

#include <map>

#include "tasks/results.h"
#include "util/digest.h"
#include "util/json_optional.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

template <typename T>
absl::StatusOr<T> Choose(const char* option, const std::string& name,
                         const std::map<std::string, T>& choices) {
  if (const auto found = choices.find(name); found != choices.end()) return found->second;
  std::string names;
  for (const auto& choice : choices)
    absl::StrAppend(&names, names.empty() ? "" : ", ", choice.first);
  return Invalid(option, " is ", QuoteJson(name), "; expected one of ", names);
}

absl::Status CheckRange(const char* option, std::optional<double> value, double least,
                        double most) {
  if (!value || (*value >= least && *value <= most)) return absl::OkStatus();
  return Invalid(option, " is ", *value, "; expected a number from ", least, " to ", most);
}

Json SamplingAsJson(const LLM::Sampling& sampling) {
  Json json = {{"ignore_eos", sampling.ignore_eos},
               {"return_log_probs", sampling.return_log_probs}};
  const auto add = [&](const char* key, const auto& value) {
    if (value) json[key] = *value;
  };
  add("max_new_tokens", sampling.max_new_tokens);
  add("min_new_tokens", sampling.min_new_tokens);
  add("temperature", sampling.temperature);
  add("top_k", sampling.top_k);
  add("top_p", sampling.top_p);
  add("min_p", sampling.min_p);
  add("repetition_penalty", sampling.repetition_penalty);
  add("presence_penalty", sampling.presence_penalty);
  add("frequency_penalty", sampling.frequency_penalty);
  add("seed", sampling.seed);
  add("stop_words", sampling.stop_words);
  for (const auto& [token, bias] : sampling.logit_bias)
    json["logit_bias"][absl::StrCat(token)] = bias;
  add("thinking_budget", sampling.thinking_budget);
  add("json_schema", sampling.json_schema);
  if (sampling.json_object) json["json_object"] = true;
  add("regex", sampling.regex);
  add("one_of", sampling.one_of);
  add("grammar", sampling.grammar);
  return json;
}

}  // namespace

absl::Status CheckTimeout(const LLM::Options& options) {
  return CheckRange("distributed_timeout_minutes", options.distributed_timeout_minutes, 1e-9, 1e9);
}

absl::StatusOr<SessionOptions> ToSessionOptions(const LLM::Options& options) {
  if (options.model.empty() && options.megatron_model_path.empty())
    return Invalid("give a model or a megatron_model_path");
  RETURN_IF_ERROR(CheckRange("threads", options.threads, 1, 1024));
  RETURN_IF_ERROR(CheckRange("max_seq_length", options.max_seq_length, 2, 1 << 30));
  RETURN_IF_ERROR(CheckRange("max_batch_size", options.max_batch_size, 1, 1 << 20));
  RETURN_IF_ERROR(
      CheckRange("kv_cache_buffer_size_gb", options.kv_cache_buffer_size_gb, 1e-9, 1e9));
  RETURN_IF_ERROR(CheckTimeout(options));
  for (const auto& [name, size] :
       {std::pair{"tp", options.tp}, {"pp", options.pp}, {"ep", options.ep}, {"etp", options.etp}})
    RETURN_IF_ERROR(CheckRange(name, size, 1, 1 << 15));
  SessionOptions session{.model = {.name = options.model,
                                   .revision = options.revision,
                                   .megatron_path = options.megatron_model_path,
                                   .tokenizer = options.tokenizer}};
  ASSIGN_OR_RETURN(
      session.model.dtype,
      Choose<DType>("dtype", options.dtype,
                    {{"bf16", DType::kBF16}, {"fp16", DType::kF16}, {"fp32", DType::kF32}}));
  if (options.bf16_products == true && session.model.dtype != DType::kBF16)
    return Invalid("bf16_products needs the dtype bf16");
  QuantizeOptions& quantize = session.model.quantize;
  if (!options.quantize.empty()) {
    ASSIGN_OR_RETURN(quantize.weights, Choose<CodeType>("quantize", options.quantize,
                                                        {{"int8", CodeType::kInt8},
                                                         {"int4", CodeType::kInt4},
                                                         {"fp8", CodeType::kFp8}}));
  }
  quantize.activations = options.quantize_activations;
  ASSIGN_OR_RETURN(quantize.cache, Choose<CodeType>("kv_cache_dtype", options.kv_cache_dtype,
                                                    {{"auto", CodeType::kNone},
                                                     {"fp8", CodeType::kFp8},
                                                     {"int8", CodeType::kInt8}}));
  EngineOptions& engine = session.engine;
  ASSIGN_OR_RETURN(engine.device, Choose<DeviceKind>("device", options.device,
                                                     {{"auto", DeviceKind::kAuto},
                                                      {"cpu", DeviceKind::kCpu},
                                                      {"cuda", DeviceKind::kCuda}}));
  engine.parallel = {options.tp, options.pp, options.ep, options.etp};
  engine.deterministic = options.deterministic;
  engine.bf16_products = options.bf16_products;
  engine.threads = options.threads;
  engine.max_sequence_length = options.max_seq_length;
  engine.max_batch_size = options.max_batch_size;
  engine.cache_gb = options.kv_cache_buffer_size_gb;
  engine.timeout_minutes = options.distributed_timeout_minutes;
  return session;
}

uint64_t DigestOfSharedOptions(const LLM::Options& options) {
  return Digest(ToCbor(
      Json::array({options.model, options.revision, options.megatron_model_path, options.tokenizer,
                   options.dtype, options.tp, options.pp, options.ep, options.etp,
                   OrNull(options.deterministic), OrNull(options.bf16_products),
                   OrNull(options.max_seq_length), OrNull(options.max_batch_size), options.quantize,
                   OrNull(options.quantize_activations), options.kv_cache_dtype})));
}

Row ToRow(const LLM::Request& request) {
  Row row;
  const auto checked = [&row](std::string_view text) {
    if (FindInvalidUtf8(text) != std::string::npos) row.error = Invalid("the prompt is not UTF-8");
    return text;
  };
  if (const auto* text = std::get_if<std::string>(&request.prompt)) {
    row.columns["prompt"] = checked(*text);
  } else if (const auto* chat = std::get_if<LLM::Chat>(&request.prompt)) {
    Json& messages = row.columns["messages"] = Json::array();
    for (const auto& [role, content] : *chat)
      messages.push_back({{"role", checked(role)}, {"content", checked(content)}});
  } else {
    row.columns["prompt_token_ids"] = std::get<LLM::TokenIds>(request.prompt);
  }
  row.columns["sampling"] = SamplingAsJson(request.sampling);
  return row;
}

LLM::Response ToResponse(const wire::Result& result) {
  const wire::Generation& made = result.generation();
  return {.text = made.answer(),
          .prompt_token_ids = {result.prompt_ids().begin(), result.prompt_ids().end()},
          .token_ids = {made.tokens().begin(), made.tokens().end()},
          .logprobs = {made.scores().logprobs().begin(), made.scores().logprobs().end()},
          .finish_reason = std::string(NameOf(ReasonOf(result))),
          .error = result.error(),
          .reasoning = made.reasoning()};
}

}  // namespace chorus
