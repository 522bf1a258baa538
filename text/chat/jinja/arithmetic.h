// Python's arithmetic operators, on numbers, strings and sequences.
#pragma once

#include "text/chat/jinja/value.h"

namespace chorus::jinja {

enum class Operator : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,  // Jinja's ~
};

Value Apply(Operator op, const Value& left, const Value& right, Budget& budget);

// Unary minus, or unary plus.
Value ApplySign(bool negate, const Value& operand);

// Python's int() of a float.
Value Truncate(double number);

}  // namespace chorus::jinja
