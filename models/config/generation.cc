#include "models/config/generation.h"

#include "models/config/config_reader.h"
#include "util/status.h"

namespace chorus {
namespace {

struct NeutralSetting {
  const char* key;
  double neutral;  // also for one whose values are no numbers
};

// transformers follows these, and chorus does not.
constexpr auto kUnfollowed = std::to_array<NeutralSetting>({{"num_beams", 1},
                                                            {"num_beam_groups", 1},
                                                            {"num_return_sequences", 1},
                                                            {"penalty_alpha", 0},
                                                            {"guidance_scale", 1},
                                                            {"encoder_repetition_penalty", 1},
                                                            {"encoder_no_repeat_ngram_size", 0},
                                                            {"max_time", 0},
                                                            {"sequence_bias", 0},
                                                            {"forced_bos_token_id", -1},
                                                            {"forced_eos_token_id", -1},
                                                            {"exponential_decay_length_penalty", 0},
                                                            {"watermarking_config", 0},
                                                            {"token_healing", 0},
                                                            {"dola_layers", 0},
                                                            {"force_words_ids", 0},
                                                            {"constraints", 0}});
// Likewise, if it samples.
constexpr auto kUnfollowedFilters = std::to_array<NeutralSetting>(
    {{"typical_p", 1}, {"epsilon_cutoff", 0}, {"eta_cutoff", 0}, {"top_h", -1}});

void RefuseUnlessNeutral(std::span<const NeutralSetting> settings, ConfigReader& config) {
  for (const auto& [key, neutral] : settings) {
    const Json* value = config.Find(key);
    if (value != nullptr && !value->empty() && *value != false && *value != neutral)
      config.Refuse(key, "chorus cannot follow that");
  }
}

// Ids that the model lacks are never sampled anyway.
void AppendBanned(const char* key, int vocab_size, ConfigReader& config,
                  std::vector<TokenId>& ids) {
  const Json* list = config.Find(key);
  if (list == nullptr) return;
  for (const Json& entry : *list) {
    const Json& id = entry.is_array() && entry.size() == 1 ? entry[0] : entry;
    if (!id.is_number_integer()) return config.Refuse(key, "chorus can ban only single token ids");
    if (id >= 0 && id < vocab_size) ids.push_back(id.get<TokenId>());
  }
}

std::optional<std::vector<std::string>> ReadStopStrings(ConfigReader& config) {
  const Json* value = config.Find("stop_strings");
  if (value == nullptr || value->empty()) return std::nullopt;
  std::vector<std::string> words;
  for (const Json& word : *value) {  // one string iterates as a list of one
    if (!word.is_string() || word.get_ref<const std::string&>().empty()) {
      config.Refuse("stop_strings", "expected strings that are not empty");
      return std::nullopt;
    }
    words.push_back(word);
  }
  return words;
}

}  // namespace

SuggestedSampling ReadSuggestedSampling(const Json& settings, int vocab_size) {
  ConfigReader config(settings);
  const auto number = [&](const char* key, double least, double most) -> std::optional<double> {
    const Json* value = config.Find(key);
    if (value == nullptr) return std::nullopt;
    if (value->is_number() && *value >= least && *value <= most) return value->get<double>();
    config.Refuse(key, absl::StrCat("expected a number from ", least, " to ", most));
    return std::nullopt;
  };
  const auto count = [&](const char* key) -> std::optional<int> {
    if (!config.Has(key) || *config.Find(key) == 0) return std::nullopt;
    return config.Count(key, 0, /*least=*/0);
  };
  SuggestedSampling sampling{.sample = config.Flag("do_sample", false),
                             .temperature = number("temperature", 0, 1000),
                             .top_p = number("top_p", 0, 1),
                             .min_p = number("min_p", 0, 1),
                             .repetition_penalty = number("repetition_penalty", 1e-3, 1000),
                             .no_repeat_ngram_size = count("no_repeat_ngram_size"),
                             .max_new_tokens = count("max_new_tokens"),
                             .min_new_tokens = count("min_new_tokens"),
                             .max_length = count("max_length"),
                             .min_length = count("min_length"),
                             .stop_words = ReadStopStrings(config)};
  // vLLM writes -1 for off.
  if (config.Has("top_k") && *config.Find("top_k") != -1)
    sampling.top_k = config.Count("top_k", 0, /*least=*/0);
  std::vector<TokenId> banned;
  for (const char* key : {"suppress_tokens", "bad_words_ids"})
    AppendBanned(key, vocab_size, config, banned);
  if (!banned.empty()) sampling.suppress_tokens = std::move(banned);
  AppendBanned("begin_suppress_tokens", vocab_size, config, sampling.begin_suppress_tokens);
  RefuseUnlessNeutral(kUnfollowed, config);
  if (sampling.sample) RefuseUnlessNeutral(kUnfollowedFilters, config);
  sampling.refusal = Annotate(config.status(), "generation_config.json");
  return sampling;
}

}  // namespace chorus
