// Fingerprints and pins the parts of a model other than its weights.
#pragma once

#include <string>

#include "batch/journal/identity.h"
#include "batch/options.h"
#include "models/locate/model_files.h"
#include "models/locate/text_tools.h"

namespace chorus::journal {

absl::StatusOr<std::string> DigestTokenizer(const TokenizerSource& source);

// The config's, the tokenizer's and the templates' part of a job's fingerprint.
absl::StatusOr<Json> FingerprintModel(const JobOptions& options, const ModelFolder& folder,
                                      const TextTools& text);

Pins PinsOf(const ModelOptions& model, const ModelFolder& folder, const TextTools& text);
// A pin holds while the flag that it belongs to is unchanged.
void ApplyPins(const Pins& pins, bool with_weights, ModelOptions& model);

}  // namespace chorus::journal
