// Random sequences that go through a recurrent layer step by step.
#pragma once

#include <vector>

#include "runtime/check/chunking.h"
#include "runtime/check/problem.h"

namespace chorus::check {

// The result is each sequence's [length, share.size() * value_dim]. Seats start as NaN. It also
// fails if the operation changes its inputs, an idle seat, or another layer's part of a seat.
class RecurrenceProblem final : public Problem {
 public:
  // A sequence's values don't depend on the sequences after it.
  RecurrenceProblem(const RecurrentShape& sizes, std::vector<Chunking> chunkings, Formats formats);

  std::string Describe() const override;

  int heads_per_key() const { return shape.heads / shape.key_heads; }
  // Of a product: the channels, the steps, then the betas.
  int64_t product_columns() const { return shape.channels() + 2 * shape.heads; }

  RecurrentShape shape;
  Range share;  // the heads to run, as a rank would
  std::vector<Chunking> sequences;
  int decode_padding = 0;        // tokens that share a spare seat
  bool pads_all_steps = false;   // not only those that decode
  std::vector<Values> products;  // for each sequence
  Values conv_weight;
  Values conv_bias;  // may be empty
  Values log_rates;
  Values step_bias;
  Values skip;
  float least_step = 0;
  float most_step = std::numeric_limits<float>::infinity();

 private:
  WorkLimits Limits() const override;
  absl::StatusOr<Values> Run(Workbench& bench) const override;
  Range SharedKeyHeads() const;
  // Appends the share's part of a row of channels.
  void AppendChannels(const float* row, Values& to) const;
  // With its weights and settings.
  absl::StatusOr<RecurrenceOp> NewOp(Workbench& bench) const;
  // The result has the plan's tokens in order.
  absl::StatusOr<Values> RunStep(Workbench& bench, const StepPlan& plan, const SeatState& seats,
                                 const Tensor& product, RecurrenceOp op) const;
};

}  // namespace chorus::check
