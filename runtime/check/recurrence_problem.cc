#include "runtime/check/recurrence_problem.h"

#include <algorithm>
#include <cmath>

namespace chorus::check {
namespace {

constexpr int kBlockSize = 16;
constexpr int64_t kAlignedFloats = 32;

void Append(const float* row, Range columns, Values& to) {
  to.insert(to.end(), row + columns.begin, row + columns.end);
}

absl::StatusOr<Tensor> PutRows(Workbench& bench, const Values& values, int64_t rows,
                               Layout layout) {
  if (values.empty()) return Tensor();
  ASSIGN_OR_RETURN(const Tensor tensor,
                   bench.NewTensor(rows, std::ssize(values) / rows, DType::kF32, layout));
  bench.Write(values, tensor);
  return tensor;
}

// The last seat is idle, and only `columns` of the others are the operation's.
absl::Status CheckOtherStates(Workbench& bench, const Tensor& seats, Range columns) {
  ASSIGN_OR_RETURN(const Values values, bench.Read(seats));
  for (int64_t seat = 0; seat < seats.rows; ++seat) {
    for (int64_t i = 0; i < seats.columns; ++i) {
      const bool own = seat < seats.rows - 1 && i >= columns.begin && i < columns.end;
      if (own || std::isnan(values[seat * seats.columns + i])) continue;
      return absl::DataLossError(absl::StrCat("value ", i - columns.begin, " of seat ", seat,
                                              " was written, which is another's state"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

RecurrenceProblem::RecurrenceProblem(const RecurrentShape& sizes, std::vector<Chunking> chunkings,
                                     Formats formats)
    : shape(sizes), share{0, sizes.heads}, sequences(std::move(chunkings)) {
  std::mt19937 random(10);
  const bool mamba = shape.rule == RecurrenceRule::kMamba2;
  conv_weight = RandomValues(shape.conv_width * shape.channels(), DType::kF32, random, 0.5F);
  conv_bias = RandomValues(mamba ? shape.channels() : 0, DType::kF32, random, 0.5F);
  log_rates = RandomValues(shape.heads, DType::kF32, random);
  step_bias = RandomValues(shape.heads, DType::kF32, random);
  skip = RandomValues(mamba ? shape.heads : 0, DType::kF32, random);
  // States should last for some tokens, and outputs be too large to hide within a tolerance.
  for (float& log_rate : log_rates) log_rate -= 2;
  for (int64_t i = 0; !mamba && i < std::ssize(conv_weight); ++i) {
    if (i % shape.channels() < 2 * shape.key_size()) continue;
    conv_weight[i] *= std::sqrt(static_cast<float>(shape.key_dim));
  }
  for (const Chunking& sequence : sequences) {
    products.push_back(
        RandomValues(sequence.length * product_columns(), formats.activations, random));
  }
}

std::string RecurrenceProblem::Describe() const {
  std::string text =
      absl::StrCat("Recur (", shape.rule == RecurrenceRule::kMamba2 ? "Mamba-2" : "Gated DeltaNet",
                   ", ", share.size(), " x ", shape.key_dim, " x ", shape.value_dim,
                   " in groups of ", heads_per_key());
  if (share.begin > 0) absl::StrAppend(&text, " from head ", share.begin);
  absl::StrAppend(&text, ", width ", shape.conv_width, ", lengths");
  for (const Chunking& sequence : sequences) absl::StrAppend(&text, " ", sequence.length);
  return text + ")";
}

WorkLimits RecurrenceProblem::Limits() const {
  RecurrentShape mine = shape;
  mine.heads = static_cast<int>(share.size());
  mine.key_heads = static_cast<int>(SharedKeyHeads().size());
  return {.tokens = TokensOfLargestStep(sequences) + decode_padding, .recurrence = mine};
}

Range RecurrenceProblem::SharedKeyHeads() const {
  return {share.begin / heads_per_key(), CeilDiv(share.end, heads_per_key())};
}

void RecurrenceProblem::AppendChannels(const float* row, Values& to) const {
  Append(row, SharedKeyHeads() * shape.key_dim, to);
  Append(row + shape.key_size(), SharedKeyHeads() * shape.key_dim, to);
  Append(row + 2 * shape.key_size(), share * shape.value_dim, to);
}

absl::StatusOr<RecurrenceOp> RecurrenceProblem::NewOp(Workbench& bench) const {
  RecurrenceOp op{.shape = Limits().recurrence,
                  .heads_per_key = heads_per_key(),
                  .head_offset = static_cast<int>(share.begin % heads_per_key()),
                  .least_step = least_step,
                  .most_step = most_step};
  const auto put_channels = [&](const Values& all, int64_t rows) {
    Values own;
    for (size_t i = 0; i < all.size(); i += shape.channels()) AppendChannels(&all[i], own);
    return PutRows(bench, own, rows, layout);
  };
  const auto put_heads = [&](const Values& all) {
    Values own;
    if (!all.empty()) Append(all.data(), share, own);
    return PutRows(bench, own, 1, layout);
  };
  ASSIGN_OR_RETURN(op.conv_weight, put_channels(conv_weight, shape.conv_width));
  ASSIGN_OR_RETURN(op.conv_bias, put_channels(conv_bias, 1));
  ASSIGN_OR_RETURN(op.log_rates, put_heads(log_rates));
  ASSIGN_OR_RETURN(op.step_bias, put_heads(step_bias));
  ASSIGN_OR_RETURN(op.skip, put_heads(skip));
  return op;
}

absl::StatusOr<Values> RecurrenceProblem::RunStep(Workbench& bench, const StepPlan& plan,
                                                  const SeatState& seats, const Tensor& product,
                                                  RecurrenceOp op) const {
  Values inputs;
  for (const PlannedToken& token : plan.tokens) {
    // Padding borrows the first sequence's first token.
    const float* row = &products[token.seat % products.size()][token.position * product_columns()];
    AppendChannels(row, inputs);
    Append(row + shape.channels(), share, inputs);
    Append(row + shape.channels() + shape.heads, share, inputs);
  }
  bench.Write(inputs, product);
  const Range steps = Range{0, share.size()} + op.shape.channels();
  op.input = product.Columns({0, steps.begin});
  op.steps = product.Columns(steps);
  if (shape.rule == RecurrenceRule::kGatedDelta) op.betas = product.Columns(steps + share.size());
  op.scratch.rows = op.output.rows = product.rows;

  Backend& backend = bench.backend();
  const Batch batch = backend.BeginStep(plan, seats);
  const auto queue = [&] {
    backend.Recur(batch, op);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(plan.IsDecode() ? backend.Replay(queue) : queue());
  ASSIGN_OR_RETURN(const Values inputs_after, bench.Read(product));
  RETURN_IF_ERROR(Annotate(Compare(inputs_after, inputs, 0), "the inputs have changed"));
  return bench.Read(op.output);
}

absl::StatusOr<Values> RecurrenceProblem::Run(Workbench& bench) const {
  const auto spare_seat = static_cast<int>(sequences.size());
  std::vector<int> lengths(spare_seat + 1, 1);
  std::ranges::transform(sequences, lengths.begin(), &Chunking::length);
  Seating seating(lengths, kBlockSize);
  ASSIGN_OR_RETURN(const SeatState seats, seating.NewState(bench));

  ASSIGN_OR_RETURN(RecurrenceOp op, NewOp(bench));
  const int64_t tokens = Limits().tokens;
  const int64_t columns = op.shape.channels() + 2 * share.size();
  const DType dtype = bench.backend().activation_dtype();
  ASSIGN_OR_RETURN(const Tensor product, bench.NewTensor(tokens, columns, dtype, layout));
  ASSIGN_OR_RETURN(op.output, bench.NewTensor(tokens, op.shape.value_size(), dtype, layout));
  ASSIGN_OR_RETURN(op.scratch,
                   bench.NewTensor(tokens, RoundUp(columns, kAlignedFloats), DType::kF32));
  op.scratch.columns = columns;
  const Range own_state = Range{0, op.shape.state_floats()} + kAlignedFloats;
  ASSIGN_OR_RETURN(const Tensor all_states,
                   bench.NewTensor(spare_seat + 2, own_state.end + kAlignedFloats, DType::kF32));
  op.states = all_states.Columns(own_state);

  std::vector<Values> outputs(lengths.size());
  for (int step = 0;; ++step) {
    StepPlan plan = PlanStep(sequences, step, seating);
    if (plan.tokens.empty()) break;
    for (int i = pads_all_steps || plan.IsDecode() ? decode_padding : 0; i > 0; --i) {
      seating.AddToken(spare_seat, 0, 0, plan);
      RequestLogits({}, plan);
    }
    const int64_t count = std::ssize(plan.tokens);
    ASSIGN_OR_RETURN(const Values rows, RunStep(bench, plan, seats, product.FirstRows(count), op));
    for (int64_t i = 0; i < count; ++i) {
      Append(rows.data(), Range{i, i + 1} * op.output.columns, outputs[plan.tokens[i].seat]);
    }
  }
  RETURN_IF_ERROR(CheckOtherStates(bench, all_states, own_state));
  outputs.pop_back();
  Values result;
  for (const Values& output : outputs) result.insert(result.end(), output.begin(), output.end());
  return result;
}

}  // namespace chorus::check
