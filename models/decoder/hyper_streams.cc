#include "models/decoder/hyper_streams.h"

#include <utility>

#include "runtime/hyper_ops.h"
#include "util/status.h"

namespace chorus {

absl::Status HyperStreams::Allocate(int64_t tokens, int64_t hidden) {
  ASSIGN_OR_RETURN(streams_, backend_.AllocateActivations(tokens, count_ * hidden));
  // Aligned rows let a GPU use its fastest products.
  ASSIGN_OR_RETURN(logits_,
                   backend_.AllocateTensor(tokens, RoundUp(AllGates(count_), 32), DType::kF32));
  ASSIGN_OR_RETURN(write_gates_, backend_.AllocateTensor(tokens, WriteGates(count_), DType::kF32));
  return ResidualStream::Allocate(tokens, hidden);
}

void HyperStreams::Free() {
  for (OwnedTensor* tensor : {&streams_, &logits_, &write_gates_}) *tensor = {};
  ResidualStream::Free();
}

void HyperStreams::TakeEmbeddings() {
  if (stream_.rows == 0) return;
  backend_.CopyHeads(
      {count_, stream_.columns, stream_, /*from_step=*/0, Mine(streams_), stream_.columns});
}

void HyperStreams::Read(const StreamGates& gates) {
  if (stream_.rows == 0) return;
  const Tensor logits = Mine(logits_).Columns({0, gates.projection.rows});
  backend_.Linear({.input = Mine(streams_), .weight = &gates.projection, .output = logits});
  backend_.ReadStreams({.streams = Mine(streams_),
                        .count = count_,
                        .logits = logits,
                        .scales = gates.scales,
                        .bias = gates.bias,
                        .norm_epsilon = gates.config.norm_epsilon,
                        .epsilon = gates.config.epsilon,
                        .column_rounds = gates.config.column_rounds,
                        .write_gates = gates.config.writes ? Mine(write_gates_) : Tensor(),
                        .output = stream_});
}

absl::Status HyperStreams::Run(const BlockEdges& edges, const Block& block, BlockStep step) {
  Read(edges.gates);
  RETURN_IF_ERROR(ResidualStream::Run(edges, block, step));
  parallel_.AwaitSums();
  if (const Tensor delta = std::exchange(pending_, {}); delta.rows > 0)
    backend_.WriteStreams({Mine(streams_), count_, Mine(write_gates_), delta});
  return absl::OkStatus();
}

absl::Status HyperStreams::End(const BlockEdges& edges) {
  Read(edges.gates);
  return ResidualStream::End(edges);
}

}  // namespace chorus
