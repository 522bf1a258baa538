#include "runtime/check/row_problems.h"

#include <algorithm>
#include <cmath>

#include "runtime/check/random_codes.h"
#include "runtime/check/seating.h"

namespace chorus::check {
namespace {

constexpr int kRowBlockSize = 1024;

absl::StatusOr<Batch> Begin(Workbench& bench, const StepPlan& plan, const Seating& seating) {
  ASSIGN_OR_RETURN(const SeatState seats, seating.NewState(bench));
  return bench.backend().BeginStep(plan, seats);
}

}  // namespace

EmbedProblem::EmbedProblem(const EmbedShape& sizes, Formats formats)
    : shape(sizes), table_dtype(formats.weights) {
  std::mt19937 random(3);
  table = RandomValues(shape.rows * shape.columns, table_dtype, random);
  if (shape.accumulate) {
    before = RandomValues(shape.tokens * shape.columns, formats.activations, random);
  }
}

std::string EmbedProblem::Describe() const {
  return absl::StrCat("Embed (", shape.tokens, " tokens, a table of ", shape.rows, " x ",
                      shape.columns, shape.by_position ? ", by position" : "",
                      shape.accumulate ? ", added" : "", Mention(format), ")");
}

absl::StatusOr<Values> EmbedProblem::Run(Workbench& bench) const {
  Seating seating({&shape.tokens, 1}, kRowBlockSize);
  StepPlan plan;
  for (int i = 0; i < shape.tokens; ++i) seating.AddToken(0, i, IdOf(i), plan);
  ASSIGN_OR_RETURN(const Batch batch, Begin(bench, plan, seating));
  ASSIGN_OR_RETURN(
      const Tensor output,
      bench.NewTensor(shape.tokens, shape.columns, bench.backend().activation_dtype(), layout));
  if (shape.accumulate) bench.Write(before, output);
  ASSIGN_OR_RETURN(const Matrix matrix, bench.PutMatrix(table, {.rows = shape.rows,
                                                                .columns = shape.columns,
                                                                .dtype = table_dtype,
                                                                .format = format}));
  bench.backend().Embed(
      batch, {&matrix, shape.first_row, shape.by_position, shape.accumulate, shape.scale, output});
  return bench.Read(output);
}

AddNormProblem::AddNormProblem(const AddNormShape& sizes, Formats formats) : shape(sizes) {
  std::mt19937 random(4);
  const int64_t count = int64_t{shape.tokens} * shape.columns;
  residual = RandomValues(count, formats.activations, random);
  delta = RandomValues(shape.has_delta ? count : 0, formats.activations, random);
  weight = RandomValues(shape.weightless ? 0 : shape.columns, formats.activations, random);
  bias = RandomValues(shape.centered ? shape.columns : 0, formats.activations, random);
}

std::string AddNormProblem::Describe() const {
  return absl::StrCat(
      "AddNorm (", shape.tokens, " x ", shape.columns, shape.centered ? ", LayerNorm" : ", RMSNorm",
      shape.has_delta ? "" : ", nothing to add", shape.weight_shift == 0 ? "" : ", shifted weights",
      shape.weightless ? ", no weights" : "", ")");
}

absl::StatusOr<Values> AddNormProblem::Run(Workbench& bench) const {
  AddNormOp op{.delta_scale = kDeltaScale,
               .norm = {.centered = shape.centered,
                        .epsilon = kEpsilon,
                        .weight_shift = shape.weight_shift,
                        .weightless = shape.weightless}};
  ASSIGN_OR_RETURN(op.residual, bench.Put(residual, shape.tokens, layout));
  ASSIGN_OR_RETURN(op.delta, bench.Put(delta, shape.tokens, layout));
  ASSIGN_OR_RETURN(op.norm.weight, bench.Put(weight, 1, layout));
  ASSIGN_OR_RETURN(op.norm.bias, bench.Put(bias, 1, layout));
  ASSIGN_OR_RETURN(op.output,
                   bench.NewTensor(shape.tokens, shape.columns, op.residual.dtype, layout));
  bench.backend().AddNorm(op);
  ASSIGN_OR_RETURN(Values result, bench.Read(op.output));
  ASSIGN_OR_RETURN(const Values sums, bench.Read(op.residual));
  result.insert(result.end(), sums.begin(), sums.end());
  return result;
}

RopeTableProblem::RopeTableProblem(int head_dim, std::vector<int> token_positions)
    : positions(std::move(token_positions)), frequencies(head_dim / 2) {
  for (int i = 0; i < head_dim / 2; ++i) {
    frequencies[i] = static_cast<float>(std::pow(10000, -2.0 * i / head_dim));
  }
}

std::string RopeTableProblem::Describe() const {
  return absl::StrCat("RopeTable (", positions.size(), " x ", 2 * frequencies.size(),
                      ", up to position ", std::ranges::max(positions), ")");
}

absl::StatusOr<Values> RopeTableProblem::Run(Workbench& bench) const {
  std::vector<int> lengths = positions;
  for (int& length : lengths) ++length;
  Seating seating(lengths, kRowBlockSize);
  StepPlan plan;
  for (int i = 0; i < std::ssize(positions); ++i) seating.AddToken(i, positions[i], 0, plan);
  ASSIGN_OR_RETURN(const Batch batch, Begin(bench, plan, seating));

  const int64_t half = std::ssize(frequencies);
  RopeTableOp op{.scale = kScale};
  ASSIGN_OR_RETURN(op.frequencies, bench.NewTensor(1, half, DType::kF32, layout));
  ASSIGN_OR_RETURN(op.output,
                   bench.NewTensor(std::ssize(positions), 2 * half, DType::kF32, layout));
  bench.Write(frequencies, op.frequencies);
  bench.backend().RopeTable(batch, op);
  return bench.Read(op.output);
}

JoinSharesProblem::JoinSharesProblem(const JoinSharesShape& sizes, Formats formats) : shape(sizes) {
  std::mt19937 random(8);
  whole = RandomValues(shape.rows * shape.axis.size(),
                       shape.fp32 ? DType::kF32 : formats.activations, random);
}

std::string JoinSharesProblem::Describe() const {
  return absl::StrCat("JoinShares (", shape.rows, " x ", shape.axis.size(), " from ", shape.ranks,
                      " ranks", shape.fp32 ? ", fp32 values" : "", ")");
}

absl::StatusOr<Values> JoinSharesProblem::Run(Workbench& bench) const {
  const auto& [rows, axis, ranks, fp32] = shape;
  const int64_t widest = CeilDiv(axis.units, ranks) * axis.unit_size;
  Values shares(ranks * rows * widest, NAN);
  for (int rank = 0; rank < ranks; ++rank) {
    const Range columns = axis.ShareOf(rank, ranks);
    for (int row = 0; row < rows; ++row) {
      std::copy_n(&whole[row * axis.size() + columns.begin], columns.size(),
                  &shares[(rank * rows + row) * widest]);
    }
  }
  const DType dtype = fp32 ? DType::kF32 : bench.backend().activation_dtype();
  JoinSharesOp op{.axis = axis, .ranks = ranks};
  ASSIGN_OR_RETURN(op.shares, bench.NewTensor(ranks * rows, widest, dtype, layout));
  ASSIGN_OR_RETURN(op.whole, bench.NewTensor(rows, axis.size(), dtype, layout));
  bench.Write(shares, op.shares);
  bench.backend().JoinShares(op);
  return bench.Read(op.whole);
}

GatherRowsProblem::GatherRowsProblem(std::vector<int> wanted_rows, int row_size, Formats formats)
    : wanted(std::move(wanted_rows)), columns(row_size) {
  std::mt19937 random(9);
  from = RandomValues((wanted.back() + 1) * columns, formats.activations, random);
}

std::string GatherRowsProblem::Describe() const {
  return absl::StrCat("GatherRows (", wanted.size(), " of ", wanted.back() + 1, " x ", columns,
                      ")");
}

absl::StatusOr<Values> GatherRowsProblem::Run(Workbench& bench) const {
  const int tokens = wanted.back() + 1;
  Seating seating({&tokens, 1}, kRowBlockSize);
  StepPlan plan;
  for (int i = 0; i < tokens; ++i) seating.AddToken(0, i, 0, plan);
  for (const int row : wanted) plan.logits.push_back({.token_index = row});
  ASSIGN_OR_RETURN(const Batch batch, Begin(bench, plan, seating));
  ASSIGN_OR_RETURN(const Tensor source, bench.Put(from, tokens, layout));
  ASSIGN_OR_RETURN(const Tensor to,
                   bench.NewTensor(std::ssize(wanted), columns, source.dtype, layout));
  bench.backend().GatherRows(source, batch.requests, to);
  return bench.Read(to);
}

}  // namespace chorus::check
