// Any one of a back end's operations, as a value that can be kept, described and queued.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <variant>

#include "runtime/backend.h"
#include "runtime/cuda/op_shapes.h"
#include "runtime/hyper_ops.h"
#include "runtime/sparse_ops.h"
#include "session/op_timing/step_shape.h"
#include "util/json.h"

namespace chorus::bench {

// The arguments of Backend::GatherRows, applied to the step's first `to.rows` logits requests.
struct GatherRowsOp {
  Tensor from;
  Tensor to;
};

using AnyOp =
    std::variant<EmbedOp, LinearOp, HeadLinearOp, CopyHeadsOp, AddNormOp, GatedNormOp, RescaleOp,
                 RopeTableOp, AttentionOp, RecurrenceOp, RouteOp, SortRoutesOp, ExpertLinearOp,
                 CombineExpertsOp, JoinSharesOp, GatherRowsOp, SampleOp, RotateOp, StoreEntriesOp,
                 CompressOp, ChooseEntriesOp, SparseAttentionOp, ReadStreamsOp, WriteStreamsOp>;

// The names of Backend's functions, in the same order.
inline constexpr std::array<std::string_view, std::variant_size_v<AnyOp>> kOpNames = {
    "Embed",         "Linear",          "HeadLinear",   "CopyHeads",      "AddNorm",
    "GatedNorm",     "Rescale",         "RopeTable",    "Attention",      "Recur",
    "ChooseRoutes",  "SortRoutes",      "ExpertLinear", "CombineExperts", "JoinShares",
    "GatherRows",    "Sample",          "Rotate",       "StoreEntries",   "Compress",
    "ChooseEntries", "SparseAttention", "ReadStreams",  "WriteStreams"};

inline std::string_view NameOfOp(const AnyOp& op) { return kOpNames[op.index()]; }

void Queue(const AnyOp& op, const Batch& batch, Backend& backend);

// A JSON object with the sizes and flags that determine the op's work in `step`. `all_experts` is
// the model's number of experts over all ranks.
Json ShapeOf(const AnyOp& op, const StepShape& step, int all_experts);

struct HeavyOp {
  cuda::OpShape shape;
  int64_t size;
};
// None for an op without candidate GPU kernels. `decoding` is true for decode, false for prefill.
std::optional<HeavyOp> AsHeavyOp(const AnyOp& op, bool decoding);

}  // namespace chorus::bench
