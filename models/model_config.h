// What a model folder's config.json and generation_config.json say.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "models/config/generation.h"
#include "models/decoder/decoder_config.h"
#include "text/token.h"
#include "util/json.h"

namespace chorus {

struct ModelConfig {
  std::string model_type;
  DecoderConfig decoder;
  int context_length = 0;
  std::vector<TokenId> end_tokens;  // of both files
  std::optional<TokenId> turn_end;  // ends a chat's reply too; it is found in the template
  SuggestedSampling sampling;
  std::vector<std::string> notices;  // about settings that are not used
};

// The content of a config.json, which need not come from a file.
struct ConfigSource {
  Json settings;
  std::string name;              // for messages
  std::filesystem::path folder;  // may hold a generation_config.json
};

absl::StatusOr<ConfigSource> ReadConfigFile(const std::filesystem::path& folder);

// `overrides` is an object that is merged into config.json, a null removing its key. A multimodal
// config becomes that of its text model first.
absl::StatusOr<Json> OverrideConfig(ConfigSource source, const Json& overrides);
absl::StatusOr<ModelConfig> ParseModelConfig(ConfigSource source, const Json& overrides);
absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& folder,
                                            const Json& overrides);

}  // namespace chorus
