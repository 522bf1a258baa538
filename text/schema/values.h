// JSON values as JSON Schema sees them: 1 equals 1.0, and the order of keys doesn't count.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "util/json.h"

namespace chorus::schema {

// Validators disagree on a few things, such as whether \d matches "٣" and whether 0.3 is a multiple
// of 0.1. A value has to be valid in both of these readings.
enum class Reading { kSpecification, kPython };

// A set of these bits. The type "number" is kInteger | kFraction.
using Types = uint8_t;
inline constexpr Types kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16,
                       kArray = 32, kObject = 64;
inline constexpr Types kNumber = kInteger | kFraction, kAnyType = 127;

// 1.0 is a kInteger, and so is a long integer (see LongIntegers::kKept).
Types TypeOf(const Json& value);

inline bool IsNumber(const Json& value) { return value.is_number() || value.is_binary(); }

// Exact. Negative if a < b, zero if they are equal, and otherwise positive.
int CompareNumbers(const Json& a, const Json& b);

// The nearest double.
double ToDouble(const Json& number);

// `divisor` is positive, and no long integer.
bool IsMultiple(const Json& number, const Json& divisor, Reading reading);

// A text that two values share if and only if they are equal.
std::string EqualityKey(const Json& value);

// `key` as one step of a JSON pointer, with its slash.
std::string PointerStep(std::string_view key);

// The JSON pointer to `part`, which is found in `whole` by its address. Takes linear time.
std::string PointerTo(const Json& part, const Json& whole);

}  // namespace chorus::schema
