#include "runtime/check/random_codes.h"

#include <bit>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "runtime/sampling.h"

namespace chorus::check {
namespace {

// The bits of a scale from 1 up to 2, or up to 4 in the types that have no fraction.
uint32_t RandomScaleBits(ScaleType type, uint32_t random) {
  switch (type) {
    case ScaleType::kF32:
      return 0x3F800000 | (random & 0x7FFFFF);
    case ScaleType::kBF16:
      return 0x3F80 | (random & 0x7F);
    case ScaleType::kF16:
      return 0x3C00 | (random & 0x3FF);
    case ScaleType::kE4M3:
      return 0x38 | (random & 7);
    case ScaleType::kE8M0:
      return 127 + random % 2;
    case ScaleType::kInt8:
      break;
  }
  return 1 + random % 3;
}

float LargestLevel(const WeightFormat& format) {
  if (format.is_integer()) return static_cast<float>(format.usual_zero());
  return format.code == CodeType::kFp8 ? kLargestFp8 : kLargestFp4;
}

void FillRow(const QuantizedRows& row, uint64_t seed, float spread) {
  static_assert(std::endian::native == std::endian::little);
  const WeightFormat& format = row.format;
  uint64_t draws = 0;
  const auto draw = [&] { return MixKey(seed, draws++); };
  const float share = 0.5F + static_cast<float>(draw() % 1024) / 2048;
  row.row_scales[0] = spread * share / LargestLevel(format) / (format.groups > 0 ? 2.0F : 1.0F);
  for (int64_t group = 0; group < format.groups; ++group) {
    const uint32_t bits = RandomScaleBits(format.scale, static_cast<uint32_t>(draw()));
    std::memcpy(row.group_scales + group * SizeOf(format.scale), &bits, SizeOf(format.scale));
    if (format.has_zeros) row.zeros[group] = format.usual_zero() - 2 + draw() % 4;
  }
  const unsigned mask = (1U << BitsOf(format.code)) - 1;
  uint64_t bytes = 0;
  for (int64_t column = 0; column < row.columns; ++column, bytes >>= 8) {
    if (column % 8 == 0) bytes = draw();
    const auto code = static_cast<uint8_t>(bytes & mask);
    const bool is_nan = format.code == CodeType::kFp8 && (code & 0x7F) == 0x7F;
    row.SetCode(0, column, is_nan ? 0 : code);
  }
}

}  // namespace

std::string Mention(const WeightFormat& format) {
  if (!format.is_quantized()) return "";
  return absl::StrCat(
      ", ", NameOf(format.code),
      format.groups == 0
          ? ""
          : absl::StrCat(" in ", format.groups, format.is_mapped() ? " mapped" : "", " groups"));
}

RandomCodes::RandomCodes(const WeightFormat& format, int64_t columns,
                         std::span<const uint64_t> seeds, float spread) {
  const QuantizedPlanes planes({.rows = std::ssize(seeds), .columns = columns, .format = format});
  bytes_.resize(planes.bytes);
  rows_ = planes.In(bytes_.data());
  for (int64_t column = 0; column < rows_.map_pitch(); ++column) {
    rows_.group_map[column] = MixKey(0, column) % format.groups;
  }
  for (int64_t row = 0; row < rows_.rows; ++row)
    FillRow(rows_.Rows({row, row + 1}), seeds[row], spread);
}

}  // namespace chorus::check
