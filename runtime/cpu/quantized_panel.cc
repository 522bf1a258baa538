#include "runtime/cpu/quantized_panel.h"

#include <algorithm>
#include <cstring>

namespace chorus::cpu {
namespace {

// Moves each of four halves of a byte into a byte of its own.
constexpr uint32_t SpreadNibbles(uint32_t four) {
  const uint32_t pairs = (four | four << 8) & 0x00FF00FF;
  return (pairs | pairs << 4) & 0x0F0F0F0F;
}

template <size_t kBytes>
void CopyIntoColumn(const void* from, int64_t count, void* panel, int slot) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(static_cast<std::byte*>(panel) + (i * kPanelRows + slot) * kBytes,
                static_cast<const std::byte*>(from) + i * kBytes, kBytes);
  }
}

void PackScales(const QuantizedRows& row, const QuantizedPanel& panel, int slot) {
  const int size = SizeOf(row.format.scale);
  const auto copy = size == 4   ? CopyIntoColumn<4>
                    : size == 2 ? CopyIntoColumn<2>
                                : CopyIntoColumn<1>;
  panel.row_scales[slot] = row.row_scales[0];
  copy(row.group_scales, row.format.groups, panel.group_scales, slot);
  CopyIntoColumn<1>(row.zeros, row.zero_pitch(), panel.zeros, slot);
}

void PackWords(const QuantizedRows& row, Range words, uint32_t* column) {
  const bool nibbles = BitsOf(row.format.code) == 4;
  for (int64_t i = words.begin; i < words.end; ++i) {
    uint32_t word = 0;
    std::memcpy(&word, row.codes + i * sizeof(word), sizeof(word));
    column[i * kPanelRows] =
        nibbles ? SpreadNibbles(word & 0xFFFF) | SpreadNibbles(word >> 16) << 4 : word;
  }
}

}  // namespace

QuantizedPanels::QuantizedPanels(const MatrixShape& shape)
    : parts_(shape.parts), panels_(PanelCount(shape)) {
  constexpr int64_t kCacheLine = 64;
  const WeightFormat& format = shape.format;
  const int64_t columns = RoundUp(shape.columns, std::max(kCodeBlock, RunInputs(format)));
  // The padding may begin a group, which then has a scale of zero.
  const int64_t groups =
      format.group_size > 0 ? CeilDiv(columns, format.group_size) : format.groups;
  zeros_at_ = kGroupScalesAt + groups * kPanelRows * SizeOf(format.scale);
  codes_at_ = RoundUp(zeros_at_ + (format.has_zeros ? groups * kPanelRows : 0), kCacheLine);
  panel_bytes_ = codes_at_ + columns * kPanelRows * BitsOf(format.code) / 8;
  map_bytes_ = format.is_mapped() ? columns * int64_t{sizeof(uint16_t)} : 0;
}

void PackQuantizedRows(const QuantizedRows& rows, int64_t first_row, Matrix& matrix,
                       ThreadPool& pool) {
  constexpr int64_t kWordsAtOnce = 128;  // so that the panel's lines stay in the first cache
  const QuantizedPanels panels(matrix);
  const int64_t part = first_row / matrix.rows;
  const int64_t words = CeilDiv(rows.columns, InputsInWord(rows.format.code));
  std::copy_n(rows.group_map, rows.map_pitch(), panels.At(matrix, part, 0).group_map);
  pool.Run(CeilDiv(rows.rows, kPanelRows), [&](int64_t task, int) {
    const int64_t end = std::min((task + 1) * kPanelRows, rows.rows);
    for (int64_t word = 0; word < words; word += kWordsAtOnce) {
      for (int64_t i = task * kPanelRows; i < end; ++i) {
        const PlaceInPanels place = PlaceOfRow(matrix, (first_row + i) % matrix.rows);
        const QuantizedPanel panel = panels.At(matrix, part, place.panel);
        const QuantizedRows row = rows.Rows({i, i + 1});
        if (word == 0) PackScales(row, panel, place.slot());
        PackWords(row, {word, std::min(word + kWordsAtOnce, words)}, panel.codes + place.slot());
      }
    }
  });
}

void AddQuantizedRow(const Matrix& matrix, int64_t row, float scale, std::span<float> output) {
  const WeightFormat& format = matrix.format;
  const PlaceInPanels place = PlaceOfRow(matrix, row);
  const QuantizedPanel panel = QuantizedPanels(matrix).At(matrix, 0, place.panel);
  const int slot = place.slot();
  const int word_shift = BitsOf(format.code) == 8 ? 2 : 3;
  const uint32_t mask = (1U << BitsOf(format.code)) - 1;
  WithElementType(matrix.dtype, [&]<typename T>(T) {
    float step = panel.row_scales[slot];
    int zero = format.usual_zero();
    for (int i = 0; i < std::ssize(output); ++i) {
      if (format.is_mapped() || (format.groups > 0 && i % kGroupUnit == 0)) {
        const int64_t group = format.is_mapped() ? panel.group_map[i] : i / format.group_size;
        const int64_t at = group * kPanelRows + slot;
        step = panel.row_scales[slot] * ScaleValue(format.scale, panel.group_scales, at);
        if (format.has_zeros) zero = panel.zeros[at];
      }
      const uint32_t word = panel.codes[(i >> word_shift) * kPanelRows + slot];
      const uint32_t code = word >> ShiftInWord(format.code, i & ((1 << word_shift) - 1)) & mask;
      output[i] += scale * Widen(Narrow<T>(CodeValue(format.code, code, zero) * step));
    }
  });
}

}  // namespace chorus::cpu
