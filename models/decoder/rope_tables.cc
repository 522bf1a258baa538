#include "models/decoder/rope_tables.h"

#include "util/status.h"

namespace chorus {

absl::Status RopeTables::Allocate(int64_t tokens) {
  tables_.clear();
  for (const Rope& rope : ropes_) {
    auto& [frequencies, values] = tables_.emplace_back();
    ASSIGN_OR_RETURN(frequencies, backend_.UploadVector(FrequenciesByLength(rope), DType::kF32));
    const int64_t pairs = std::ssize(rope.frequencies);
    frequencies.rows = frequencies.columns / pairs;
    frequencies.columns = frequencies.stride = pairs;
    ASSIGN_OR_RETURN(values, backend_.AllocateTensor(tokens, 2 * pairs, DType::kF32));
  }
  return absl::OkStatus();
}

void RopeTables::Fill(const Batch& batch) const {
  for (int i = 0; i < std::ssize(ropes_); ++i) {
    backend_.RopeTable(batch, {tables_[i].frequencies, ropes_[i].scale,
                               Of(i, std::ssize(batch.tokens)), ropes_[i].usual_length});
  }
}

}  // namespace chorus
