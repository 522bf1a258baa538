#include "coordinator/task_board.h"

#include <algorithm>
#include <map>
#include <utility>

namespace chorus::coordinator {

TaskBoard::TaskBoard(std::vector<int> leads, int32_t window_rows, SendOrder send)
    : leads_(std::move(leads)),
      window_rows_(window_rows),
      send_(std::move(send)),
      replicas_(leads_.size()) {
  for (int replica = 0; replica < std::ssize(leads_); ++replica)
    replica_of_rank_[leads_[replica]] = replica;
}

std::optional<int> TaskBoard::Note(const RankReport& from) {
  const auto found = replica_of_rank_.find(from.rank);
  if (found == replica_of_rank_.end()) return std::nullopt;
  const int replica = found->second;
  const wire::Report& report = from.report;
  replicas_[replica] = {report.seats(), report.running(), report.cache_usage(),
                        report.generated_tokens(), UnpackCounters<WorkCounts>(report.work())};
  if (ready()) {
    if (report.answers_recall()) dispatcher_->TakeBack(replica, report.returned());
    dispatcher_->NoteWaiting(replica, report.waiting(), report.received());
  } else if (std::ranges::count(replicas_, 0, &Replica::seats) == 0) {
    std::vector<int32_t> seats(replicas_.size());
    std::ranges::transform(replicas_, seats.begin(), &Replica::seats);
    dispatcher_.emplace(seats, window_rows_);
  }
  return replica;
}

void TaskBoard::SendToAll(const wire::Order& order) const {
  for (const int rank : leads_) send_(rank, order);
}

void TaskBoard::Add(SourceTask source) {
  const int64_t place = source.task.place();
  dispatcher_->Add(place, std::move(source.prefix_keys));
  unfinished_.emplace(place, std::move(source));
}

void TaskBoard::Dispatch() {
  for (const Dispatcher::Assignment& assignment : dispatcher_->Plan()) {
    const int rank = leads_[assignment.replica];
    wire::Order order;
    order.set_recall(assignment.recall);
    size_t bytes = 0;
    const std::string* last_row = nullptr;
    for (const int64_t place : assignment.places) {
      if (bytes >= kFullMessageBytes) {
        send_(rank, std::exchange(order, {}));
        bytes = 0;
        last_row = nullptr;
      }
      const SourceTask& source = unfinished_.at(place);
      wire::Task& task = *order.add_tasks() = source.task;
      bytes += task.progress().size();
      if (std::exchange(last_row, source.row.get()) == source.row.get()) continue;
      task.set_row(*source.row);
      bytes += source.row->size();
    }
    send_(rank, std::move(order));
  }
}

std::optional<size_t> TaskBoard::Finish(int replica, int64_t place) {
  if (!dispatcher_->Finish(replica, place)) return std::nullopt;
  return unfinished_.extract(place).mapped().bytes;
}

std::vector<int64_t> TaskBoard::Cancel(std::span<const int64_t> places) {
  std::vector<int64_t> dropped;
  std::map<int, wire::Order> orders;
  for (const int64_t place : places) {
    if (const std::optional<int> holder = dispatcher_->HolderOf(place)) {
      orders[*holder].add_cancel(place);
    } else if (unfinished_.erase(place) > 0) {
      dispatcher_->Drop(place);
      dropped.push_back(place);
    }
  }
  for (auto& [replica, order] : orders) send_(leads_[replica], std::move(order));
  return dropped;
}

}  // namespace chorus::coordinator
