#include "models/quantize/column_share.h"

#include <algorithm>
#include <numeric>

namespace chorus {
namespace {

// The group of `whole` whose scale and zero the share's `group` has.
int64_t SourceGroup(const WeightFormat& whole, Range columns, const WeightFormat& share,
                    int64_t group) {
  if (whole.is_mapped()) return group;
  if (share.is_mapped()) return columns.begin / whole.group_size + group;
  return (columns.begin + group * share.group_size) / whole.group_size;
}

void CopyCodes(const QuantizedRows& whole, Range columns, const QuantizedRows& share) {
  const int bits = BitsOf(whole.format.code);
  const int64_t whole_bytes = columns.begin * bits % 8 == 0 ? columns.size() * bits / 8 : 0;
  for (int64_t row = 0; row < whole.rows; ++row) {
    std::copy_n(whole.codes + row * whole.code_pitch() + columns.begin * bits / 8, whole_bytes,
                share.codes + row * share.code_pitch());
    for (int64_t column = whole_bytes * 8 / bits; column < columns.size(); ++column)
      share.SetCode(row, column, whole.Code(row, columns.begin + column));
  }
}

}  // namespace

WeightFormat FormatOfShare(const WeightFormat& whole, Range columns) {
  // With groups any smaller, the scales would take too much memory.
  constexpr int64_t kLeastGroup = 2 * int64_t{kGroupUnit};
  if (whole.group_size == 0) return whole;
  WeightFormat share = whole;
  share.groups = static_cast<int32_t>(CeilDiv(columns.end, whole.group_size) -
                                      columns.begin / whole.group_size);
  const int64_t common = std::gcd<int64_t>(whole.group_size, columns.begin);
  if (share.groups == 1 || common == whole.group_size) return share;
  share.group_size = common % kLeastGroup == 0 ? static_cast<int32_t>(common) : 0;
  if (!share.is_mapped()) share.groups = static_cast<int32_t>(CeilDiv(columns.size(), common));
  return share;
}

void CopyShare(const QuantizedRows& whole, Range columns, const QuantizedRows& share) {
  CopyCodes(whole, columns, share);
  std::copy_n(whole.row_scales, whole.rows, share.row_scales);
  const int size = SizeOf(whole.format.scale);
  for (int64_t group = 0; group < share.format.groups; ++group) {
    const int64_t source = SourceGroup(whole.format, columns, share.format, group);
    for (int64_t row = 0; row < whole.rows; ++row) {
      const int64_t from = row * whole.format.groups + source;
      const int64_t to = row * share.format.groups + group;
      std::copy_n(whole.group_scales + from * size, size, share.group_scales + to * size);
      if (whole.format.has_zeros) share.zeros[to] = whole.zeros[from];
    }
  }
  for (int64_t column = 0; column < share.map_pitch(); ++column) {
    share.group_map[column] =
        static_cast<uint16_t>(whole.GroupOf(columns.begin + column) -
                              SourceGroup(whole.format, columns, share.format, 0));
  }
}

}  // namespace chorus
