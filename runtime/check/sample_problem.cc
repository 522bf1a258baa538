#include "runtime/check/sample_problem.h"

#include <algorithm>

#include "runtime/check/seating.h"

namespace chorus::check {
namespace {

// The chosen token and its alternatives.
int TokensOf(const SampleRow& row) { return 1 + std::max(row.request.alternatives, 0); }

}  // namespace

std::string SampleProblem::Describe() const {
  return absl::StrCat("Sample (", rows.size(), " x ", rows[0].logits.size(), ")");
}

WorkLimits SampleProblem::Limits() const {
  WorkLimits limits{.vocab_size = std::ssize(rows[0].logits), .logits_rows = std::ssize(rows)};
  for (const SampleRow& row : rows) limits.tokens += std::ssize(row.history);
  return limits;
}

absl::StatusOr<Values> SampleProblem::Run(Workbench& bench) const {
  std::vector<int> lengths;
  Values logits;
  SampleOp op;
  for (const SampleRow& row : rows) {
    lengths.push_back(static_cast<int>(row.history.size()));
    logits.insert(logits.end(), row.logits.begin(), row.logits.end());
    op.results.row_size = std::max<size_t>(op.results.row_size, TokensOf(row));
  }
  Seating seating(lengths, /*block_size=*/7);
  StepPlan plan;
  std::vector<MaskWord> masks(rows.size());
  for (int seat = 0; seat < std::ssize(rows); ++seat) {
    for (int at = 0; at < lengths[seat]; ++at) {
      seating.AddToken(seat, at, rows[seat].history[at], plan);
    }
    LogitsRequest request = rows[seat].request;
    request.biases = static_cast<int32_t>(rows[seat].biases.size());
    if (!rows[seat].mask.empty()) {
      request.mask = seat;
      masks[seat] = static_cast<MaskWord>(masks.size());
      masks.insert(masks.end(), rows[seat].mask.begin(), rows[seat].mask.end());
    }
    RequestLogits(request, plan);
    plan.SetRules(seat, rows[seat].biases, rows[seat].bans);
  }
  ASSIGN_OR_RETURN(SeatState seats, seating.NewState(bench));
  if (!plan.rule_updates.empty()) {
    seats.rules_per_seat = 1 + std::ranges::max(plan.rule_updates, {}, &BlockUpdate::index).index;
    ASSIGN_OR_RETURN(seats.rule_table,
                     bench.NewArray<int32_t>(std::ssize(rows) * seats.rules_per_seat));
  }
  ASSIGN_OR_RETURN(seats.masks, bench.NewArray<MaskWord>(std::ssize(masks)));
  bench.backend().Upload(std::as_bytes(std::span(masks)),
                         std::as_writable_bytes(seats.masks).data());
  ASSIGN_OR_RETURN(op.logits, bench.NewTensor(std::ssize(rows), std::ssize(rows[0].logits),
                                              DType::kF32, layout));
  ASSIGN_OR_RETURN(op.results.values,
                   bench.NewArray<ScoredToken>(std::ssize(rows) * op.results.row_size));
  bench.Write(logits, op.logits);
  const Batch batch = bench.backend().BeginStep(plan, seats);
  op.requests = batch.requests;
  bench.backend().Sample(batch, op);

  ASSIGN_OR_RETURN(std::vector<ScoredToken> scored, bench.ReadArray(op.results.values));
  ASSIGN_OR_RETURN(const std::vector<TokenId> last_sampled, bench.ReadArray(seats.last_sampled));
  const StepResults results{scored, op.results.row_size};
  Values result;
  for (size_t i = 0; i < rows.size(); ++i) {
    for (const auto [id, logprob] : results.row(i).first(TokensOf(rows[i]))) {
      const bool has_logprob = id != kNoToken && rows[i].request.alternatives >= 0;
      result.insert(result.end(), {static_cast<float>(id), has_logprob ? logprob : 0});
    }
    result.push_back(static_cast<float>(last_sampled[i]));
  }
  return result;
}

std::vector<SampleOutcome> SampleProblem::Outcomes(const Values& result) const {
  auto next = result.begin();
  const auto take_token = [&] {
    const auto id = static_cast<TokenId>(*next++);
    return ScoredToken{id, *next++};
  };
  std::vector<SampleOutcome> outcomes;
  for (const SampleRow& row : rows) {
    SampleOutcome& outcome = outcomes.emplace_back();
    outcome.token = take_token();
    for (int i = 1; i < TokensOf(row); ++i) outcome.alternatives.push_back(take_token());
    outcome.last_sampled = static_cast<TokenId>(*next++);
  }
  return outcomes;
}

}  // namespace chorus::check
