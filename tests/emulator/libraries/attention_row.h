// The arithmetic of the FlashInfer stand-ins: one bf16 query attends to some keys.
#pragma once

#include <functional>

#include "parallel/range.h"

namespace chorus::emulator {

struct AttentionRow {
  const void* query;
  int key_dim;
  int value_dim;
  float scale;
  // A kernel loads whole tiles, and multiplies the values of masked keys by zero. So one of those
  // that is not finite spoils the result too.
  Range loaded;
  Range visible;
  std::function<const void*(int64_t index)> key;
  std::function<const void*(int64_t index)> value;
  void* output;
};

// Returns the base-2 logarithm of the sum of the weights.
float Attend(const AttentionRow& row);

// Faults unless the address is a multiple of 16, as all of these libraries' loads and stores need.
void ExpectAligned(const char* what, const void* address);
void ExpectAlignedStride(const char* what, int64_t bf16_values);

}  // namespace chorus::emulator
