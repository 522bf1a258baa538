// Finds the ops of a step by running the real decoder on a back end that only records its calls.
#pragma once

#include <memory>
#include <vector>

#include "models/decoder/decoder.h"
#include "parallel/mesh.h"
#include "session/device.h"
#include "session/op_timing/any_op.h"

namespace chorus::bench {

struct RecordedOp {
  AnyOp op;  // its tensors and matrices have sizes, and no memory
  Json shape;
  int calls = 1;  // how often the step calls it
  // The least work of one call, as chorus plan counts it.
  double flops = 0;
  double bytes = 0;
};

struct Recording {
  WorkLimits limits;  // what a job would pass to Reserve
  int all_experts = 0;
  std::vector<RecordedOp> ops;                    // each shape once, in order of first use
  std::vector<std::unique_ptr<Matrix>> matrices;  // the matrices that `ops` point to
};

// One rank's share of a model. The options' stage and groups follow from the mesh.
struct RankOfModel {
  const DecoderConfig& config;
  const Mesh& mesh;
  int rank;
  DecoderOptions options;
};

// `plan` has the shape `step`. Nothing runs on `device`, which gives the formats and limits.
absl::StatusOr<Recording> RecordStep(const RankOfModel& model, const StepShape& step,
                                     const StepPlan& plan, const Device& device);

}  // namespace chorus::bench
