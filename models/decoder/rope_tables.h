// The cosines and sines of a step's positions, for each of a model's ropes.
#pragma once

#include <vector>

#include "models/config/rope.h"
#include "runtime/backend.h"

namespace chorus {

class RopeTables {
 public:
  // Both outlive this.
  RopeTables(const std::vector<Rope>& ropes, Backend& backend) : ropes_(ropes), backend_(backend) {}

  absl::Status Allocate(int64_t tokens);
  void Free() { tables_.clear(); }
  void Fill(const Batch& batch) const;

  // As in AttentionOp::rope_table; none without a rope.
  Tensor Of(std::optional<int> rope, int64_t tokens) const {
    return rope ? tables_[*rope].values.FirstRows(tokens) : Tensor();
  }
  // For an op that rotates by other positions than the tokens' own.
  Tensor FrequenciesOf(int rope) const { return tables_[rope].frequencies; }
  float ScaleOf(int rope) const { return ropes_[rope].scale; }

 private:
  struct Table {
    OwnedTensor frequencies;
    OwnedTensor values;
  };

  const std::vector<Rope>& ropes_;
  Backend& backend_;
  std::vector<Table> tables_;
};

}  // namespace chorus
