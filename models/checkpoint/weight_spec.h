// Declares a weight once: where it is stored, its shape, and which part this rank holds.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/ops.h"

namespace chorus {

// Consecutive rows of a weight, such as the keys of a fused query-key-value projection.
struct Segment {
  std::string tensor;
  int64_t rows = 0;  // of that tensor
  Range share;       // this rank's
};

inline Segment Whole(std::string tensor, int64_t rows) {
  return {std::move(tensor), rows, {0, rows}};
}
// The rows `within` each of `heads`, in a tensor whose rows are all the heads of `stored`.
std::vector<Segment> OfEachHead(const std::string& tensor, SplitAxis stored, Range heads,
                                Range within);
// Takes segments that name the same tensor to lie one after another in it.
std::vector<Segment> Stacked(std::vector<Segment> segments);
std::vector<Segment> Joined(std::initializer_list<std::vector<Segment>> lists);

// What may become of a matrix. Only a kWide one is widened if its checkpoint has it quantised.
enum class MatrixRole : uint8_t {
  kProjection,  // --quantize takes it
  kVocabulary,  // the embedding or the head, which --quantize takes unless that is fp8
  kSmallHead,   // likewise, but it gets 8 bits from int4 too
  kDelicate,    // --quantize leaves it, as it is small and its errors weigh much
  kWide,        // its operation takes no quantised weights
};

// A matrix of [outputs, inputs], or with no columns a vector. The segments' shares are stacked.
struct WeightSpec {
  std::vector<Segment> segments;
  int64_t columns = 0;
  Range column_share = {0, columns};
  bool transposed = false;     // stored as [inputs, outputs]
  bool gated = false;          // as in MatrixShape
  bool may_be_padded = false;  // further stored rows are ignored
  bool convolution = false;    // stored as [rows, 1, columns]
  bool fp32 = false;           // whatever the run's dtype; not for a Matrix
  MatrixRole role = MatrixRole::kProjection;

  WeightSpec WithSuffix(std::string_view suffix) const;
  int64_t local_rows() const;
  int64_t local_values() const { return local_rows() * (columns == 0 ? 1 : column_share.size()); }
};

}  // namespace chorus
