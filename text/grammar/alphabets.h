// Sets of characters that grammars often repeat. Most tokens are spelled in them, so a state that
// takes any text in one of them allows most of the vocabulary, with no need to try each token.
#pragma once

#include <cstdint>

#include "text/grammar/utf8_steps.h"

namespace chorus::grammars {

// Each holds the next.
enum class Alphabet : uint8_t {
  // What a JSON string holds without escapes, but for the characters that start with the byte E2.
  // Two of those are line separators, which a regex's dot doesn't take.
  kLine,
  kLettersAndSpace,
  kLetters,
};
inline constexpr Alphabet kAlphabets[] = {Alphabet::kLine, Alphabet::kLettersAndSpace,
                                          Alphabet::kLetters};

constexpr bool IsIn(Alphabet alphabet, Utf8Place place, uint8_t byte) {
  if (alphabet == Alphabet::kLine) {
    return byte >= ' ' && byte != '"' && byte != '\\' && byte != 0xE2 &&
           StepUtf8(place, byte) != Utf8Place::kInvalid;
  }
  return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
         (byte == ' ' && alphabet == Alphabet::kLettersAndSpace);
}

// With kUtf8Boundaries, the bytes at which the answer of IsIn can change.
inline constexpr uint8_t kAlphabetBoundaries[] = {' ', ' ' + 1, '"', '"' + 1, '\\', '\\' + 1,
                                                  'A', 'Z' + 1, 'a', 'z' + 1, 0xE2, 0xE3};

}  // namespace chorus::grammars
