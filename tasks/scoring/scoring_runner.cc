#include "tasks/scoring/scoring_runner.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "tasks/row_failure.h"
#include "tasks/scoring/settings.h"
#include "util/status.h"

namespace chorus {

ScoringRunner::ScoringRunner(const TaskTools& tools, Session& session, const TaskOutbox& outbox)
    : session_(session),
      outbox_(outbox),
      options_(tools.options),
      preparer_(tools),
      stop_rules_{.end_tokens = BranchEnds(tools.options, tools.config)} {}

absl::Status ScoringRunner::Start(const wire::Task& task, const wire::Row& row) {
  Group group{.input = {.index = row.index(), .origin = row.origin()}, .place = task.place()};
  PreparedWork work = WithinMemory([&] { return preparer_.Prepare(task.kind(), row); });
  if (work.ok()) {
    group.work = *std::move(work);
    GoOn(running_.emplace_hint(running_.end(), started_++, std::move(group)));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const FinishReason reason, ReasonFor(work.status(), group.input, options_));
  wire::Result result = StartResult(group.input, reason, work.status().message(), {});
  result.set_place(task.place());
  outbox_.finish(std::move(result));
  return absl::OkStatus();
}

void ScoringRunner::GoOn(Groups::iterator entry) {
  Group& group = entry->second;
  if (group.cancelled) return Finish(entry, FinishReason::kInterrupted, "");
  double longest = 0;
  for (const Completion& completion : std::span(group.done).last(group.round.size())) {
    if (completion.reason == FinishReason::kError)
      return Finish(entry, FinishReason::kError, completion.error);
    if (completion.reason == FinishReason::kInterrupted) return void(running_.erase(entry));
    longest = std::max(longest, completion.seconds);
  }
  group.seconds += longest;
  std::vector<Request> requests = group.work->NextRequests(group.done);
  if (requests.empty()) return Finish(entry, FinishReason::kLength, "");

  group.round.clear();
  for (Request& request : requests) {
    const auto on_finish = [this, entry, index = group.done.size()](Completion completion) {
      entry->second.done[index] = std::move(completion);
      if (--entry->second.pending == 0) GoOn(entry);
    };
    const absl::StatusOr<RequestId> id =
        session_.Submit(std::move(request), stop_rules_, {on_finish});
    group.done.push_back({.error = std::string(id.status().message())});
    group.round.push_back(id.value_or(kNoRequest));
    if (id.ok()) ++group.pending;
  }
  if (group.pending == 0) GoOn(entry);
}

void ScoringRunner::Finish(Groups::iterator entry, FinishReason reason, std::string_view error) {
  const auto node = running_.extract(entry);
  const Group& group = node.mapped();
  Usage usage;
  for (const Completion& completion : group.done) usage += completion.usage;
  wire::Result result = StartResult(group.input, reason, error, usage);
  result.set_place(group.place);
  result.set_prompt_tokens(group.work->prompt_tokens);
  result.set_seconds(group.seconds);
  if (options_.response.token_ids && group.work->shows_prompt_ids)
    SetIds(group.work->prompt.ids, *result.mutable_prompt_ids());
  if (reason == FinishReason::kLength) group.work->SetAnswer(group.done, result);
  outbox_.finish(std::move(result));
}

bool ScoringRunner::IsWaiting(const Group& group) const {
  return group.round.size() == group.done.size() &&
         std::ranges::all_of(group.round,
                             [&](RequestId id) { return session_.engine().IsWaiting(id); });
}

size_t ScoringRunner::waiting() const {
  return std::ranges::count_if(std::views::values(running_),
                               [&](const Group& group) { return IsWaiting(group); });
}

void ScoringRunner::Cancel(const absl::flat_hash_set<int64_t>& places) {
  // Listed first, as cancelling changes `running_`.
  std::vector<RequestId> ids;
  for (Group& group : std::views::values(running_)) {
    if (!places.contains(group.place)) continue;
    group.cancelled = true;
    ids.insert(ids.end(), group.round.begin(), group.round.end());
  }
  for (const RequestId id : ids) session_.Cancel(id);
}

std::optional<int64_t> ScoringRunner::TakeBack() {
  for (const auto& [order, group] : std::views::reverse(running_)) {
    if (!IsWaiting(group)) continue;
    for (const RequestId id : group.round) session_.TakeBack(id);
    return running_.extract(int64_t{order}).mapped().place;
  }
  return std::nullopt;
}

}  // namespace chorus
