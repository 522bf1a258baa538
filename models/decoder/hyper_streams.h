// Several residual streams for each token, which hyper-connections join.
#pragma once

#include "models/decoder/residual.h"

namespace chorus {

// The single stream of the base class holds what each block reads of them, and nothing is ever
// added to it.
class HyperStreams final : public ResidualStream {
 public:
  HyperStreams(Backend& backend, TensorParallel& parallel, int count, bool sequence_parallel)
      : ResidualStream(backend, parallel, /*scale=*/1, sequence_parallel), count_(count) {}

  absl::Status Allocate(int64_t tokens, int64_t hidden) override;
  void Free() override;

  void TakeEmbeddings() override;
  Tensor Passed(int64_t tokens) const override { return streams_.FirstRows(tokens); }
  bool can_keep_requested() const override { return false; }
  absl::Status Run(const BlockEdges& edges, const Block& block, BlockStep step) override;
  absl::Status End(const BlockEdges& edges) override;

 private:
  void Read(const StreamGates& gates);

  int count_;
  OwnedTensor streams_;
  OwnedTensor logits_;
  OwnedTensor write_gates_;
};

}  // namespace chorus
