// Checks UTF-8 a byte at a time, as a token may hold only a part of a character.
#pragma once

#include <cstdint>

namespace chorus::grammars {

enum class Utf8Place : uint8_t {
  kBetween,
  kOneLeft,
  kTwoLeft,
  kThreeLeft,
  // After these first bytes, some second ones would make an overlong form, a surrogate, or too
  // high a number.
  kAfterE0,
  kAfterED,
  kAfterF0,
  kAfterF4,
  kInvalid,
};

constexpr Utf8Place StepUtf8(Utf8Place place, uint8_t byte) {
  using enum Utf8Place;
  const auto expect = [byte](int low, int high, Utf8Place next) {
    return byte >= low && byte <= high ? next : kInvalid;
  };
  switch (place) {
    case kBetween:
      if (byte < 0x80) return kBetween;
      if (byte < 0xE0) return expect(0xC2, 0xDF, kOneLeft);
      if (byte < 0xF0) return byte == 0xE0 ? kAfterE0 : byte == 0xED ? kAfterED : kTwoLeft;
      return byte == 0xF0 ? kAfterF0 : byte == 0xF4 ? kAfterF4 : expect(0xF1, 0xF3, kThreeLeft);
    case kOneLeft:
      return expect(0x80, 0xBF, kBetween);
    case kTwoLeft:
      return expect(0x80, 0xBF, kOneLeft);
    case kThreeLeft:
      return expect(0x80, 0xBF, kTwoLeft);
    case kAfterE0:
      return expect(0xA0, 0xBF, kOneLeft);
    case kAfterED:
      return expect(0x80, 0x9F, kOneLeft);
    case kAfterF0:
      return expect(0x90, 0xBF, kTwoLeft);
    case kAfterF4:
      return expect(0x80, 0x8F, kTwoLeft);
    case kInvalid:
      break;
  }
  return kInvalid;
}

// The bytes at which the answer of StepUtf8 can change.
inline constexpr uint8_t kUtf8Boundaries[] = {0x80, 0x90, 0xA0, 0xC0, 0xC2, 0xE0, 0xE1,
                                              0xED, 0xEE, 0xF0, 0xF1, 0xF4, 0xF5};

}  // namespace chorus::grammars
