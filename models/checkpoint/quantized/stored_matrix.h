// Finds the tensors that make up a quantised matrix, and checks that they fit each other.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "models/checkpoint/tensor_files.h"
#include "models/config/quantization_scheme.h"

namespace chorus {

// The names that a matrix's tensors have, if it has them.
struct MatrixNames {
  std::string codes;
  std::string scales;
  std::string zeros;
  std::string group_index;
  std::string shape;
  std::string global_scale;
};

// A matrix, or a stack of them whose rows are counted through.
struct StoredMatrix {
  // Words are of 32 bits, and the first of their values is in the lowest bits.
  enum class Codes : uint8_t {
    kPlain,        // each row is as in QuantizedRows, in bytes or words
    kSignedBytes,  // integers, one in each byte
    kGptq,         // [words of a row, rows]
    kAwq,          // [columns, words of 8 rows]; a word has its even rows first
  };
  enum class Zeros : uint8_t {
    kNone,
    kSignedBytes,  // laid out as the scales are
    kByRow,        // [words of rows, groups]
    kByGroup,      // [groups, words of rows], in the order of the codes' method
  };

  MatrixNames names;  // those that it lacks are empty
  StoredTensor tensor;
  QuantizationScheme scheme;  // with the stored type of scales
  Codes codes = Codes::kPlain;
  Zeros zeros = Zeros::kNone;
  bool zeros_less_one = false;
  int64_t matrices = 1;
  int64_t rows = 0;  // of one matrix
  int64_t columns = 0;
  int64_t groups = 1;  // scales in a row
  int64_t blocks = 1;  // stored rows of codes that make up a row

  bool transposed() const { return codes == Codes::kGptq || codes == Codes::kAwq; }
  int64_t per_word() const { return 32 / BitsOf(scheme.code); }
  // Where a row's scales start, in rows of scales.
  int64_t ScaleRowOf(int64_t row) const {
    return row / rows * CeilDiv(rows, scheme.block_rows) + row % rows / scheme.block_rows;
  }
};

// `name` is the one that the matrix would have if it weren't quantised. None if it isn't.
std::optional<MatrixNames> FindMatrixNames(const TensorFiles& files,
                                           const QuantizationConfig& config, std::string_view name);

// Reads no more than a stored shape. The format is left for SettleFormat.
absl::StatusOr<StoredMatrix> FitMatrix(const TensorFiles& files, const QuantizationConfig& config,
                                       std::string_view name, const MatrixNames& names);

// "FILE: tensor NAME", to start a message.
std::string WhereIs(const TensorFiles& files, std::string_view tensor);

}  // namespace chorus
