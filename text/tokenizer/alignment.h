// Finds places of a decoded text in the text that was encoded, which a normalizer may have changed.
#pragma once

#include <span>
#include <string_view>

namespace chorus::tokenization {

// Turns byte offsets into `decoded` into ones into `source`, which never fall or cut a character.
// The texts may differ in normal form, case and white space. Other changes only shift the offsets.
void AlignOffsets(std::string_view decoded, std::string_view source, std::span<size_t> offsets);

}  // namespace chorus::tokenization
