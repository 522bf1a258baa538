// The C++ types behind DType, and conversions between them one value at a time.
#pragma once

#include <hwy/base.h>

#include "runtime/dtype.h"

namespace chorus::cpu {

using BF16 = hwy::bfloat16_t;
using F16 = hwy::float16_t;

template <typename T>
float Widen(T value) {
  return hwy::ConvertScalarTo<float>(value);
}

template <typename T>
T Narrow(float value) {
  return hwy::ConvertScalarTo<T>(value);
}

// Calls `function` with a value of the type that `dtype` names.
template <typename Function>
void WithElementType(DType dtype, Function function) {
  switch (dtype) {
    case DType::kBF16:
      return function(BF16{});
    case DType::kF16:
      return function(F16{});
    case DType::kF32:
      return function(0.0F);
  }
}

}  // namespace chorus::cpu
