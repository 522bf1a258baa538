// Lays out integers as pickles and safetensors files store them.
#pragma once

#include <cstdint>
#include <string>

namespace chorus::convert {

inline std::string LittleEndian(uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * i));
  return text;
}

}  // namespace chorus::convert
