// States Gemma 3 and Gemma 4, for which Bridge has classes with settings of their own.
#pragma once

#include "absl/status/status.h"
#include "models/decoder/decoder_config.h"
#include "util/json.h"

namespace chorus::convert {

// Only Gemma has a norm on both sides of a block.
bool IsGemma(const DecoderConfig& config);

// `model` and `layers` hold the two levels of a GPT's settings, less its rope. Gemma 3's are then
// all in `model`. The error says what Bridge's classes lack.
absl::Status RestateAsGemma(const DecoderConfig& config, Json& model, Json& layers);

}  // namespace chorus::convert
