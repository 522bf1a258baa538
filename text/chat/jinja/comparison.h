// Python's ==, < and `in`.
#pragma once

#include "text/chat/jinja/value.h"

namespace chorus::jinja {

enum class Comparison : uint8_t {
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

bool Equal(const Value& left, const Value& right, Budget& budget);
bool Compare(Comparison comparison, const Value& left, const Value& right, Budget& budget);

}  // namespace chorus::jinja
