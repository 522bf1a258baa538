// States the models with DeepSeek's sparse or compressed attention, which Bridge has classes for.
#pragma once

#include "absl/status/status.h"
#include "models/decoder/decoder_config.h"
#include "util/json.h"

namespace chorus::convert {

// `model` and `layers` hold the two levels of a hybrid stack's settings. They stay as they are if
// the model has neither kind of attention. The error says what Megatron lacks.
absl::Status AddSparseAttention(const DecoderConfig& config, Json& model, Json& layers);

}  // namespace chorus::convert
