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
// Sets `model` to the pinned versions. A pin is ignored if the flag that it resolves has changed.
void ApplyPins(const Pins& pins, bool with_weights, ModelOptions& model);

}  // namespace chorus::journal
