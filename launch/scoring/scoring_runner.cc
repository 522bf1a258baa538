#include "launch/scoring/scoring_runner.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "launch/input/row_failure.h"
#include "launch/job/row_transfer.h"
#include "launch/scoring/settings.h"
#include "util/status.h"

namespace chorus {

ScoringRunner::ScoringRunner(const RowTools& tools, Engine& engine, Outbox outbox)
    : tools_(tools),
      engine_(engine),
      outbox_(std::move(outbox)),
      preparer_(tools_),
      stop_rules_{.end_tokens = BranchEnds(tools.options, tools.config)} {}

absl::Status ScoringRunner::Start(const coordinator::Task& task) {
  Row row{.input = UnpackRow(*task.row), .place = task.place};
  PreparedWork work = WithinMemory([&] { return preparer_.Prepare(row.input); });
  if (work.ok()) {
    row.work = *std::move(work);
    GoOn(std::move(row));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const FinishReason reason, ReasonFor(work.status(), row.input, tools_.options));
  Finish(row, {reason, std::string(work.status().message())});
  return absl::OkStatus();
}

void ScoringRunner::GoOn(Row row) {
  double longest = 0;
  for (const Completion& completion : std::span(row.done).subspan(row.round_start)) {
    if (completion.reason == FinishReason::kError)
      return Finish(row, {FinishReason::kError, completion.error});
    longest = std::max(longest, completion.seconds);
  }
  row.seconds += longest;
  std::vector<Request> requests = row.work->NextRequests(row.done);
  if (requests.empty()) return Finish(row, {.result = row.work->Format(row.done)});

  row.first_request = requests_;
  row.round_start = row.done.size();
  row.pending = requests.size();
  row.done.resize(row.done.size() + requests.size());
  for (const Request& request : requests) row.requested_tokens += std::ssize(request.prompt);
  rows_.emplace(requests_, std::move(row));
  for (Request& request : requests) engine_.Add(requests_++, std::move(request), stop_rules_);
}

void ScoringRunner::Deliver(RequestId id, Completion completion) {
  if (completion.reason == FinishReason::kInterrupted) return;
  Row& row = std::prev(rows_.upper_bound(id))->second;
  row.done[row.round_start + (id - row.first_request)] = std::move(completion);
  if (--row.pending == 0) ready_.push_back(row.first_request);
}

void ScoringRunner::Advance() {
  while (!ready_.empty()) {
    for (const RequestId id : std::exchange(ready_, {}))
      GoOn(std::move(rows_.extract(id).mapped()));
  }
}

void ScoringRunner::Finish(const Row& row, ScoringOutcome outcome) {
  // The totals count every request, as they tell how much was computed.
  coordinator::Result result{.place = row.place,
                             .reason = outcome.reason,
                             .prompt_tokens = static_cast<int32_t>(row.requested_tokens)};
  for (const Completion& completion : row.done) {
    result.cached_prompt_tokens += completion.cached_prompt_tokens;
    result.generated_tokens += static_cast<int32_t>(completion.tokens.size());
  }
  if (row.work != nullptr) {
    outcome.prompt_tokens = row.work->prompt_tokens;
    outcome.prompt_ids = row.work->prompt.ids;
  }
  outcome.generated_tokens = result.generated_tokens;
  outcome.seconds = row.seconds;
  if (!outcome.error.empty()) {
    outcome.error = absl::StrCat(row.input.place, ": ", outcome.error);
    result.problem = absl::StrCat(NameOf(outcome.reason), ": ", outcome.error);
  }
  result.text = FormatScoringRow(row.input, outcome, tools_.options);
  outbox_.finish(std::move(result));
}

bool ScoringRunner::IsWaiting(const Row& row) const {
  const auto ids = std::views::iota(row.first_request, row.first_request + row.done.size());
  return row.round_start == 0 &&
         std::ranges::all_of(ids, [&](RequestId id) { return engine_.IsWaiting(id); });
}

size_t ScoringRunner::waiting() const {
  return std::ranges::count_if(std::views::values(rows_),
                               [&](const Row& row) { return IsWaiting(row); });
}

std::optional<int64_t> ScoringRunner::TakeBack() {
  for (const auto& [first, row] : std::views::reverse(rows_)) {
    if (!IsWaiting(row)) continue;
    for (size_t i = 0; i < row.done.size(); ++i) engine_.TakeBack(first + i);
    return rows_.extract(RequestId{first}).mapped().place;
  }
  return std::nullopt;
}

void ScoringRunner::Interrupt(bool /*save*/) {
  engine_.Interrupt();
  rows_.clear();
  ready_.clear();
}

}  // namespace chorus
