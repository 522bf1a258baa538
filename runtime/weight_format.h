// How a quantised matrix holds its values. One description covers every kind of checkpoint:
//
//   value = (code - zero) * (group scale * row scale)
//
// That is worked out in fp32 and rounded to the matrix's dtype, which is called widening. Unless
// its inputs are quantised too, a product gives the same bits as one with the widened matrix.
#pragma once

#include <cstdint>
#include <string_view>

namespace chorus {

// Integers are stored without a sign, so their zero is in the middle. The floats are E4M3 and E2M1.
enum class CodeType : uint8_t { kNone, kInt8, kInt4, kFp8, kFp4 };

// Scales stay as narrow as their checkpoint has them. kInt8 has a sign, and kE8M0 is a power of 2.
enum class ScaleType : uint8_t { kF32, kBF16, kF16, kE4M3, kE8M0, kInt8 };

constexpr int BitsOf(CodeType code) {
  return code == CodeType::kInt4 || code == CodeType::kFp4 ? 4 : 8;
}

constexpr int SizeOf(ScaleType scale) {
  if (scale == ScaleType::kF32) return 4;
  return scale == ScaleType::kBF16 || scale == ScaleType::kF16 ? 2 : 1;
}

constexpr std::string_view NameOf(CodeType code) {
  constexpr std::string_view kNames[] = {"none", "int8", "int4", "fp8", "fp4"};
  return kNames[static_cast<int>(code)];
}

// A regular group's size is a multiple of this, so kernels take that many columns with one scale.
inline constexpr int kGroupUnit = 16;

// Every row has an fp32 scale. If the format has groups, each group of a row has a scale as well.
struct WeightFormat {
  CodeType code = CodeType::kNone;  // none for a matrix that is not quantised
  ScaleType scale = ScaleType::kF32;
  bool has_zeros = false;  // each group of integers has a zero of its own
  // Whether products may round their inputs to 8 bits; see Backend::QuantizesInputs.
  bool quantized_inputs = false;
  int32_t groups = 0;  // in a row
  // Of regular groups, which are runs of columns from the first on; the last may be short. With 0,
  // a map gives each column's group: after GPTQ's reordering, or in a share that cuts a group.
  int32_t group_size = 0;

  constexpr bool is_quantized() const { return code != CodeType::kNone; }
  constexpr bool is_mapped() const { return groups > 0 && group_size == 0; }
  constexpr bool is_integer() const { return code == CodeType::kInt8 || code == CodeType::kInt4; }
  // Of integers, where groups have none of their own.
  constexpr int usual_zero() const { return 1 << (BitsOf(code) - 1); }
  bool operator==(const WeightFormat&) const = default;
};

}  // namespace chorus
