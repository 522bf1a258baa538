// States a model as the run_config.yaml from which Megatron Bridge builds it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "models/decoder/decoder_config.h"

namespace chorus::convert {

inline constexpr std::string_view kRunConfigFile = "run_config.yaml";

struct RunConfig {
  std::string yaml;
  // Where Megatron's code departs from transformers', as it does after Bridge's own import.
  std::vector<std::string> differences;
};

// Where the model is on the Hub; empty for a folder, whose path means nothing elsewhere.
struct HubOrigin {
  std::string id;
  std::string commit;
};

// The error names what the model has, and Megatron has no setting for.
absl::StatusOr<RunConfig> BuildRunConfig(const DecoderConfig& config, DType dtype,
                                         const HubOrigin& origin);

}  // namespace chorus::convert
