// How a step's attention is cut into tasks for the tensor-core kernel. The host plans it once for
// all layers.
#pragma once

#include <cstdint>

#include "runtime/ops.h"

namespace chorus::cuda {

inline constexpr int kSpan = kAttentionSpan;
inline constexpr int kTaskTokens = 64;
inline constexpr int kNoPartial = -1;

// Every kernel for keys and values takes these heads, whose chunks divide evenly among lanes.
constexpr bool HasUsualHeadSize(const KvCacheView& cache) {
  return cache.dtype != DType::kF32 && cache.kind == CacheKind::kKeysAndValues &&
         cache.value_dim == cache.head_dim &&
         (cache.head_dim == 64 || cache.head_dim == 128 || cache.head_dim == 256);
}

// The two pairs of unequal sizes are those of DeepSeek's latent attention.
constexpr bool FitsFlashAttention(const KvCacheView& cache) {
  if (cache.dtype == DType::kF32) return false;
  if (cache.kind == CacheKind::kLatents) return cache.head_dim == 576 && cache.value_dim == 512;
  if (cache.value_dim != cache.head_dim) return cache.head_dim == 192 && cache.value_dim == 128;
  return HasUsualHeadSize(cache) || cache.head_dim == 96 || cache.head_dim == 512;
}

// How many spans there are up to the token at `position`.
constexpr int SpansUpTo(int position) { return position / kSpan + 1; }

// A partial result is what some spans give one token: for each head, the weighted values, then the
// maximum and the sum of the weights.
constexpr int64_t PartialFloats(int64_t value_dim) { return value_dim + 2; }

// How a context is split into pieces of whole spans. The last piece may reach past its end.
struct SpanCut {
  constexpr int32_t PieceOf(int32_t span) const {
    return span < first_length ? 0 : 1 + (span - first_length) / later_length;
  }
  constexpr int32_t PiecesIn(int32_t spans) const { return PieceOf(spans - 1) + 1; }
  constexpr int32_t Begin(int32_t piece) const { return piece == 0 ? 0 : End(piece - 1); }
  constexpr int32_t End(int32_t piece) const { return first_length + piece * later_length; }

  int32_t first_length;  // in spans
  int32_t later_length;
};

// Adjacent tokens of one sequence attend to one piece of their context.
struct AttentionTask {
  int32_t first_token;
  int32_t tokens;
  int32_t first_span;
  int32_t end_span;
  int32_t partial;         // the first token's; with kNoPartial the task writes the op's output
  int32_t partial_stride;  // from one token to the next
};

// Adjacent tokens of several sequences attend to a piece that all of them share.
struct SharedTask : AttentionTask {};

// A token whose context went to several tasks. Piece i is at first_partial + i.
struct MergeTask {
  int32_t token;
  int32_t first_partial;
  SpanCut cut;
};

// The tasks to run are those from *begin up to *end. These are on the device too, so that a
// recorded launch serves any step.
template <typename Task>
struct TaskList {
  const Task* tasks = nullptr;
  const int32_t* begin = nullptr;
  const int32_t* end = nullptr;
  int launch_width = 0;  // blocks that share the list; 0 for no launch
};

// A sequence's cache slots, as adjacent rows of a tensor.
struct GatheredContext {
  int32_t seat;
  int32_t first_row;
};

// A decode step of up to this many tokens takes little longer than its launches do, so it is run
// with the fewest.
inline constexpr int kFewTokens = 8;

struct AttentionWork {
  TaskList<AttentionTask> single;  // tasks of one token
  TaskList<AttentionTask> tiled;
  TaskList<SharedTask> shared;
  int tiled_task_tokens = 0;  // at most
  int shared_task_tokens = 0;
  TaskList<MergeTask> merges;
  float* partials = nullptr;
  // [kFewTokens, heads] of zeros, for a step with only single tasks. The block that finishes a
  // token's last piece then merges them all, which saves a launch. Optional.
  int32_t* finished_pieces = nullptr;
};

}  // namespace chorus::cuda
