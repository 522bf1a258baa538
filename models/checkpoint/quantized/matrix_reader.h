// Brings the stored tensors of a quantised matrix into the plain layout.
#pragma once

#include <vector>

#include "models/checkpoint/quantized/stored_matrix.h"
#include "runtime/quantized_rows.h"

namespace chorus {

// Some columns of a tensor of words that is stored transposed. It is kept from one read to the
// next, as each stored row costs a system call, however few of its words are wanted.
struct WordBand {
  std::string tensor;
  Range columns;
  std::vector<uint32_t> words;
};

// Reads the group index and any zeros that should be the usual ones, as the format rests on them.
absl::Status SettleFormat(const TensorFiles& files, StoredMatrix& matrix);

// `target` has the matrix's format and the size of `rows`, and is zeroed.
absl::Status ReadMatrixRows(const TensorFiles& files, const StoredMatrix& matrix, Range rows,
                            const QuantizedRows& target, WordBand& band);

}  // namespace chorus
