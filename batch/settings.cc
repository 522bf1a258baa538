#include "batch/settings.h"

#include "absl/strings/str_replace.h"
#include "tasks/generate/row_settings.h"
#include "tasks/scoring/settings.h"
#include "util/json_optional.h"

namespace chorus {
namespace {

// The key for a flag: "--top-k" gives "top_k".
std::string SettingOf(std::string_view flag) {
  return absl::StrReplaceAll(flag.substr(2), {{"-", "_"}});
}

// A flag that names a file is recorded with the file's content.
void AddReplySettings(const TaskOptions& options, Json& settings) {
  using enum Constraint::Kind;
  if (const Constraint* constraint = options.sampling.constraint.get()) {
    Json& value = settings[constraint->name()] = constraint->text;
    if (constraint->kind == kJsonSchema || constraint->kind == kOneOf)
      value = *ParseJson(constraint->text);
    if (constraint->kind == kJsonObject) value = true;
  }
  if (options.prompt.user_turn) settings["user_turn"] = *options.prompt.user_turn;
  if (!options.prompt.tools.is_null()) settings["tools"] = options.prompt.tools;
  const ResponseOptions& response = options.response;
  if (!response.response_template.is_null())
    settings["response_template"] = response.response_template;
  if (response.parse_json == true) settings["parse_json"] = true;
  if (response.parse_tool_calls == true) settings["parse_tool_calls"] = true;
  if (response.messages) settings["return_messages"] = true;
}

// Under one name each, however the flags spell them.
void AddQuantizeSettings(const QuantizeOptions& quantize, Json& settings) {
  if (quantize.cache != CodeType::kNone) settings["kv_cache_dtype"] = NameOf(quantize.cache);
  if (quantize.weights == CodeType::kNone) return;
  settings["quantize"] = NameOf(quantize.weights);
  settings["quantize_activations"] = quantize.activations.value_or(true);
}

// The effective settings, including defaults and what the model and device decide. Older journals
// are compared with these, so a new key must be absent by default. A flag declared as
// kShapesResults needs no key here, as SettingsRecord adds it.
Json SettledSettings(const JobFacts& job) {
  const JobOptions& options = job.options;
  const PromptOptions& prompt = options.prompt;
  const LogprobLists lists(options.sampling);
  const auto sampling = [&](bool chat) {
    return SettingsToJson(*SettleRow(options.sampling, chat, options, job.setup.config));
  };
  Json settings = {{"dtype", NameOf(options.model.dtype)},
                   {"bf16_products", job.setup.device.bf16_products},
                   {"tokenizer", options.model.tokenizer},
                   {"config_overrides", options.model.config_overrides},
                   {"deterministic", job.setup.device.deterministic},
                   {"attention_backend", options.engine.plain_attention ? "unfused" : "flash"},
                   {"cache_mla_latents", options.engine.cache_latents.value_or(true)},
                   {"input", options.input.path},
                   {"max_samples", OrNull(options.input.max_rows)},
                   {"messages_column", prompt.messages_column},
                   {"prompt_column", prompt.prompt_column},
                   {"prompt_template", prompt.prompt_template},
                   {"openai_batch", job.kind == wire::kOpenAi},
                   {"messages_until_role", prompt.until_role},
                   {"chat", OrNull(prompt.chat)},
                   {"system", OrNull(prompt.system)},
                   {"chat_template", options.model.chat_template},
                   {"chat_template_kwargs", prompt.template_arguments},
                   {"continue_final_message", prompt.continue_final_message},
                   {"add_special_tokens", prompt.add_special_tokens.value_or(true)},
                   {"skip_long_prompts", options.skip_long_prompts},
                   {"max_seq_length", job.setup.max_sequence_length()},
                   {"n", options.sampling.n.value_or(1)},
                   {"plain_sampling", sampling(false)},
                   {"chat_sampling", sampling(true)},
                   {"return_log_probs", lists.generated},
                   {"skip_prompt_log_probs", lists.generated && !lists.prompt},
                   {"top_n_logprobs", lists.alternatives},
                   {"output_column", options.output.column},
                   {"return_token_ids", options.response.token_ids},
                   {"return_timings", options.output.timings},
                   {"keep_special_tokens", options.response.keep_special_tokens},
                   {"trim", options.response.trim},
                   {"split_reasoning", options.response.split_reasoning},
                   {"max_errors", options.output.max_errors}};
  if (options.model.random_weights) settings["random_weights"] = true;
  if (options.prompt.as_first_release) settings["as_first_release"] = true;
  if (!options.sampling.column.empty()) settings["sampling_column"] = options.sampling.column;
  AddReplySettings(options, settings);
  AddQuantizeSettings(options.model.quantize, settings);
  if (!IsScoring(options.kind)) return settings;
  for (const char* key : {"openai_batch", "n", "plain_sampling", "chat_sampling",
                          "return_log_probs", "skip_prompt_log_probs", "trim", "split_reasoning"}) {
    settings.erase(key);
  }
  settings.update(ScoringSettings(options.kind, options, job.setup.config));
  return settings;
}

}  // namespace

void ApplyReplySettings(const Json& settings, TaskOptions& options) {
  for (const Constraint::Kind kind :
       {Constraint::Kind::kJsonSchema, Constraint::Kind::kJsonObject}) {
    if (const Json* value = FindMember(settings, Constraint::kNames[static_cast<size_t>(kind)]))
      options.sampling.constraint = Constraint::Read(kind, *value).value_or(nullptr);
  }
  options.prompt.tools = settings.value("tools", Json());
  options.response.parse_json = settings.contains("parse_json");
  options.response.parse_tool_calls = settings.contains("parse_tool_calls");
  options.response.messages = settings.contains("return_messages");
  options.response.routed_experts = settings.value("return_routed_experts", Json()) == true;
}

Json SettingsRecord(const JobFacts& job) {
  Json settings = SettledSettings(job);
  for (const auto& [name, flag] : job.options.flags.declared) {
    if (flag.effect != Effect::kShapesResults || flag.given.is_null()) continue;
    if (const std::string key = SettingOf(name); !settings.contains(key))
      settings[key] = flag.given;
  }
  return settings;
}

Json SettingsFingerprint(const JobFacts& job) {
  Json settings = SettingsRecord(job);
  for (const auto& [name, flag] : job.options.flags.declared) {
    if (flag.effect != Effect::kShapesResults && flag.effect != Effect::kShapesSettings)
      settings.erase(SettingOf(name));
  }
  settings["add_special_tokens"] = OrNull(job.options.prompt.add_special_tokens);
  if (!job.setup.config.decoder.Has<LatentConfig>()) settings.erase("cache_mla_latents");
  const QuantizeOptions& quantize = job.options.model.quantize;
  if (quantize.weights == CodeType::kNone) settings.erase("quantize");
  if (quantize.cache == CodeType::kNone) settings.erase("kv_cache_dtype");
  for (const char* key : {"bf16_products", "openai_batch", "split_reasoning"}) {
    if (!settings.value(key, false))
      settings.erase(key);  // false must match older journals, which lack the key
  }
  if (IsScoring(job.options.kind)) return settings;

  const SamplingSettings& flags = job.options.sampling;
  for (const char* kind : {"plain_sampling", "chat_sampling"}) {
    Json& sampling = settings[kind];
    sampling.erase("from_model");
    sampling["ignore_eos"] = flags.ignore_eos.value_or(false);
    sampling["termination_id"] = flags.termination_id.value_or(job.setup.config.end_tokens);
    if (flags.stop_token_ids) sampling["stop_token_ids"] = *flags.stop_token_ids;
    if (sampling["greedy"] == true) {
      // Greedy decoding ignores these flags, but a row's own settings can turn sampling on.
      sampling.update({{"temperature", OrNull(flags.temperature)},
                       {"top_k", OrNull(flags.top_k)},
                       {"top_p", OrNull(flags.top_p)},
                       {"min_p", OrNull(flags.min_p)}});
    }
    sampling.erase("greedy");
  }
  return *ParseJson(DumpJson(settings));  // normalised, to equal a copy read from disk
}

}  // namespace chorus
