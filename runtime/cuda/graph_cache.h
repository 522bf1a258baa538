// Records what a step queues as a CUDA graph, one for each kind, and replays it.
#pragma once

#include <map>

#include "absl/functional/function_ref.h"
#include "runtime/cuda/stream.h"

namespace chorus::cuda {

class GraphCache {
 public:
  struct Kind {
    StepKind step;
    int64_t tokens;
    int64_t requests;
    bool shares_spans;  // which takes further launches
    bool has_masks;     // then the graph ends before the logits

    auto operator<=>(const Kind&) const = default;
  };

  explicit GraphCache(Stream& stream) : stream_(stream) {}

  // A kind's first step is queued as usual, so that libraries can load kernels and connect, which
  // a capture forbids. Its second is captured.
  absl::Status Run(Kind kind, absl::FunctionRef<absl::Status()> queue);
  void Clear() { graphs_.clear(); }

 private:
  using Executable = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  absl::StatusOr<Executable> Capture(absl::FunctionRef<absl::Status()> queue);

  Stream& stream_;
  // Under ASan, a small Abseil table poisons a cleared slot, which its prebuilt library reuses.
  std::map<Kind, Executable> graphs_;  // null after the first step
};

}  // namespace chorus::cuda
