// Reads a config's quantization_config.
#pragma once

#include <memory>

#include "models/config/config_reader.h"
#include "runtime/weight_format.h"

namespace chorus {

struct QuantizationConfig;

// Null if the weights aren't quantised. Faults are left in `config`.
std::shared_ptr<const QuantizationConfig> ReadQuantization(ConfigReader& config);

// The format that the config promises for a matrix, for a run that reads no weights. `tensor` is
// a canonical name, and `usual` says that it is a projection of a layer, and so not a router, a
// head or a table.
absl::StatusOr<WeightFormat> DeclaredFormat(const QuantizationConfig& config,
                                            std::string_view tensor, int64_t columns, bool usual);

}  // namespace chorus
