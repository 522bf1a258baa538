#include "tests/emulator/libraries/values.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <vector>

namespace chorus::emulator {
namespace {

// The header's conversion on the host is too slow for a whole matrix of weights.
const std::vector<float>& AllHalves() {
  static const std::vector<float> table = [] {
    std::vector<float> values(size_t{1} << 16);
    for (size_t bits = 0; bits < values.size(); ++bits) {
      values[bits] = __half2float(__half_raw{static_cast<uint16_t>(bits)});
    }
    return values;
  }();
  return table;
}

template <typename Stored, typename Widen>
void Load(const std::byte* from, size_t stride, std::span<float> to, Widen widen) {
  for (size_t i = 0; i < to.size(); ++i) {
    Stored stored;
    std::memcpy(&stored, from + i * stride * sizeof(Stored), sizeof(Stored));
    to[i] = widen(stored);
  }
}

template <typename Narrow>
void Store(std::span<const float> from, std::byte* to, Narrow narrow) {
  for (size_t i = 0; i < from.size(); ++i) {
    const auto stored = narrow(from[i]);
    std::memcpy(to + i * sizeof(stored), &stored, sizeof(stored));
  }
}

}  // namespace

void LoadValues(const std::byte* from, DType dtype, size_t stride, std::span<float> to) {
  switch (dtype) {
    case DType::kBF16:
      return Load<uint16_t>(from, stride, to,
                            [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
    case DType::kF16:
      return Load<uint16_t>(from, stride, to,
                            [table = AllHalves().data()](uint16_t bits) { return table[bits]; });
    case DType::kF32:
      return Load<float>(from, stride, to, [](float value) { return value; });
  }
}

void LoadFp8Values(const std::byte* from, size_t stride, std::span<float> to) {
  static const std::vector<float> table = [] {
    std::vector<float> values(256);
    for (size_t bits = 0; bits < values.size(); ++bits) {
      values[bits] = __half2float(__nv_cvt_fp8_to_halfraw(static_cast<uint8_t>(bits), __NV_E4M3));
    }
    return values;
  }();
  Load<uint8_t>(from, stride, to, [](uint8_t bits) { return table[bits]; });
}

void StoreValues(std::span<const float> from, DType dtype, std::byte* to) {
  switch (dtype) {
    case DType::kBF16:
      return Store(from, to, [](float value) { return __float2bfloat16_rn(value); });
    case DType::kF16:
      return Store(from, to, [](float value) { return __float2half_rn(value); });
    case DType::kF32:
      return Store(from, to, [](float value) { return value; });
  }
}

void RoundValues(std::span<float> values, DType dtype) {
  if (dtype == DType::kF32) return;
  for (float& value : values) {
    value = dtype == DType::kBF16 ? __bfloat162float(__float2bfloat16_rn(value))
                                  : __half2float(__float2half_rn(value));
  }
}

}  // namespace chorus::emulator
