#include "runtime/dtype.h"

#include <cstring>

#include "runtime/cpu/element.h"

namespace chorus {

void ConvertValues(const void* from, DType from_dtype, void* to, DType to_dtype, size_t count) {
  if (from_dtype == to_dtype) {
    std::memcpy(to, from, count * SizeOf(to_dtype));
    return;
  }
  cpu::WithElementType(from_dtype, [&]<typename From>(From) {
    cpu::WithElementType(to_dtype, [&]<typename To>(To) {
      for (size_t i = 0; i < count; ++i) {
        static_cast<To*>(to)[i] = cpu::Narrow<To>(cpu::Widen(static_cast<const From*>(from)[i]));
      }
    });
  });
}

}  // namespace chorus
