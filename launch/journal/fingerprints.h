// Fingerprints and pins the parts of a model other than its weights.
#pragma once

#include <string>

#include "launch/journal/identity.h"
#include "launch/model_files.h"
#include "launch/text_tools.h"

namespace chorus::journal {

absl::StatusOr<std::string> DigestTokenizer(const TokenizerSource& source);

// The config's, the tokenizer's and the templates' part of a job's fingerprint.
absl::StatusOr<Json> FingerprintModel(const Options& options, const ModelFolder& folder,
                                      const TextTools& text);

// All but the template's time.
Pins PinsOf(const Options& options, const ModelFolder& folder, const TextTools& text);
// A pin holds while the flag that it belongs to is unchanged.
void ApplyPins(const Pins& pins, bool with_weights, Options& options);

}  // namespace chorus::journal
