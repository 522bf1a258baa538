// The CPU's layout for quantised matrices: the panels of packed_matrix.h, each with its own scales.
//
// A panel has its rows' scales, its groups' scales and zeros, and then its codes. Each of those is
// a list of columns with an entry for each of the 32 rows. An entry of codes is a word of four
// bytes, which is what integer dot products take in a lane. A word has 4 inputs, or with 4 bits it
// has 8: four in the bytes' low halves, and the next four in their high halves.
// Group maps follow the last panel.
#pragma once

#include <span>

#include "runtime/cpu/packed_matrix.h"
#include "runtime/quantized_rows.h"

namespace chorus::cpu {

// Panels are padded to a multiple of this many inputs, and to whole runs.
inline constexpr int kCodeBlock = 32;

// Integer products round this many inputs with one scale. A run lies within a group. It is longest
// for int8 without groups, the commonest weights, which have a kernel of their own.
inline constexpr int kLongRun = 64;
constexpr int RunInputs(const WeightFormat& format) {
  if (format.code == CodeType::kInt8 && format.groups == 0) return kLongRun;
  return format.group_size % kCodeBlock == 0 ? kCodeBlock : kGroupUnit;
}

constexpr int InputsInWord(CodeType code) { return 32 / BitsOf(code); }

// Of the code for the word's input number `input`.
constexpr int ShiftInWord(CodeType code, int input) {
  return BitsOf(code) == 8 ? 8 * input : 8 * (input % 4) + 4 * (input / 4);
}

struct QuantizedPanel {
  float* row_scales;
  std::byte* group_scales;
  uint8_t* zeros;
  uint32_t* codes;
  uint16_t* group_map;
};

// Follows a panel's regular groups from input to input, as divisions are too slow for that.
class GroupCursor {
 public:
  GroupCursor(const WeightFormat& format, int input)
      : size_(format.group_size > 0 ? format.group_size : INT32_MAX),
        at_(input / size_ * kPanelRows),
        left_(size_ - input % size_) {}

  // Where the group's column of scales or zeros starts.
  int at() const { return at_; }
  // `inputs` don't reach past the group's end. True if they end it.
  bool Advance(int inputs) {
    left_ -= inputs;
    if (left_ > 0) return false;
    left_ = size_;
    at_ += kPanelRows;
    return true;
  }

 private:
  int size_;
  int at_;
  int left_;
};

class QuantizedPanels {
 public:
  explicit QuantizedPanels(const MatrixShape& shape);

  size_t bytes() const { return parts_ * (panels_ * panel_bytes_ + map_bytes_); }
  int64_t panel_bytes() const { return panel_bytes_; }
  // `matrix` has the shape.
  QuantizedPanel At(const Matrix& matrix, int64_t part, int64_t panel) const {
    std::byte* start = matrix.memory.data() + (part * panels_ + panel) * panel_bytes_;
    std::byte* map = matrix.memory.data() + parts_ * panels_ * panel_bytes_ + part * map_bytes_;
    return {reinterpret_cast<float*>(start), start + kGroupScalesAt,
            reinterpret_cast<uint8_t*>(start + zeros_at_),
            reinterpret_cast<uint32_t*>(start + codes_at_), reinterpret_cast<uint16_t*>(map)};
  }

 private:
  static constexpr int64_t kGroupScalesAt = kPanelRows * sizeof(float);

  int64_t parts_;
  int64_t panels_;  // in a part
  int64_t zeros_at_;
  int64_t codes_at_;
  int64_t panel_bytes_;
  int64_t map_bytes_;
};

void PackQuantizedRows(const QuantizedRows& rows, int64_t first_row, Matrix& matrix,
                       ThreadPool& pool);

// output += scale * a row of the first part, widened.
void AddQuantizedRow(const Matrix& matrix, int64_t row, float scale, std::span<float> output);

// Whether products with such weights can be of integers. FP4's values are halves of integers.
constexpr bool HasIntegerProducts(const WeightFormat& format) {
  return format.is_quantized() && format.code != CodeType::kFp8 && !format.is_mapped();
}

}  // namespace chorus::cpu
