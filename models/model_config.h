// What a model folder's config.json and generation_config.json say.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "models/decoder/decoder_config.h"
#include "runtime/token.h"

namespace chorus {

// How the model's makers suggest sampling a chat.
struct SuggestedSampling {
  bool sample = false;
  std::optional<double> temperature;
  std::optional<int> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
};

struct ModelConfig {
  std::string model_type;
  DecoderConfig decoder;
  int context_length = 0;
  std::vector<TokenId> end_tokens;  // of both files
  SuggestedSampling sampling;
  std::vector<std::string> notices;  // about settings that are not used
};

// `overrides` is an object that is merged into config.json, a null removing its key.
absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& folder,
                                            const nlohmann::ordered_json& overrides);

}  // namespace chorus
