#include "coordinator/coordinator.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "util/status.h"
#include "util/stopwatch.h"

namespace chorus::coordinator {
namespace {

constexpr std::chrono::milliseconds kReportWait(50);
constexpr std::chrono::milliseconds kInputWait(5);  // between looks at a slow pipe
constexpr double kSecondsBetweenSaves = 2;

size_t BytesOf(const Task& task, const Result& result) {
  return sizeof(result) + task.row->text.size() + result.text.size() + result.problem.size();
}

}  // namespace

Coordinator::Coordinator(Options options, RowStore& store, Mailbox<RankReport>& reports,
                         SendOrder send)
    : options_(std::move(options)),
      store_(store),
      reports_(reports),
      send_(std::move(send)),
      states_(options_.leads.size()) {
  for (int replica = 0; replica < std::ssize(options_.leads); ++replica) {
    replica_of_rank_[options_.leads[replica]] = replica;
  }
  outcome_ = std::async(std::launch::async, [this] { return Run(); });
}

bool Coordinator::Stop(std::chrono::milliseconds patience) {
  stop_ = true;
  return outcome_.wait_for(patience) == std::future_status::ready;
}

absl::Status Coordinator::Run() {
  absl::Status status;
  try {
    status = Coordinate();
  } catch (const std::exception& error) {  // from the standard library: out of memory
    status = absl::ResourceExhaustedError(error.what());
  }
  while (!unwritten_.empty() && unwritten_.begin()->first < end_) WriteFirst();
  if (absl::IsCancelled(status)) {
    RETURN_IF_ERROR(store_.Flush());
    return status;
  }
  SendToAll({.finish = true});
  return status;
}

void Coordinator::SendToAll(const Order& order) {
  for (const int rank : options_.leads) send_(rank, order);
}

absl::Status Coordinator::Coordinate() {
  // The first to report would otherwise take all the rows of a small job.
  while (!stop_ && std::ranges::count(states_, 0, &ReplicaState::seats) > 0) Hear(kReportWait);
  std::vector<int32_t> seats;
  seats.reserve(states_.size());
  for (const ReplicaState& state : states_) seats.push_back(state.seats);
  dispatcher_.emplace(seats, options_.window_rows);

  Stopwatch since_save;
  while (!stop_) {
    if (interrupt_) return WindDown();
    while (!unwritten_.empty() && unwritten_.begin()->first == written_) WriteFirst();
    const bool supplied = ReadAhead();
    Dispatch();
    RETURN_IF_ERROR(store_.Flush());

    ReplicaState sum;
    for (const ReplicaState& state : states_) {
      sum.generated_tokens += state.generated_tokens;
      sum.counts = sum.counts + state.counts;
    }
    store_.ShowProgress(written_ + std::ssize(unwritten_), sum.generated_tokens, sum.counts);
    if (Done()) return end_reason_;
    if (options_.journal && since_save.seconds() >= kSecondsBetweenSaves) {
      since_save = {};
      SendToAll({.save = true});
    }
    Hear(supplied ? kReportWait : kInputWait);
  }
  Hear({});
  return absl::CancelledError("the job was stopped");
}

absl::Status Coordinator::WindDown() {
  SendToAll({.save = options_.journal, .stop = true});
  while (leads_stopped_ < options_.leads.size()) {
    if (stop_) return absl::CancelledError("the job was stopped");
    Hear(kReportWait);
    RETURN_IF_ERROR(store_.Flush());
  }
  interrupted_ = interrupted_ || !Done();
  return interrupted_ ? absl::OkStatus() : end_reason_;
}

bool Coordinator::Done() const {
  return end_ < INT64_MAX &&
         std::ranges::none_of(unfinished_, [&](const auto& task) { return task.first < end_; });
}

void Coordinator::Hear(std::chrono::milliseconds wait) {
  for (auto& [rank, report] : reports_.Take(wait)) {
    const auto found = replica_of_rank_.find(rank);
    if (found == replica_of_rank_.end()) continue;
    const int replica = found->second;
    states_[replica] = report.state;
    for (const std::string& notice : report.notices) store_.Notice(notice);
    if (!dispatcher_) continue;
    for (Progress& progress : report.progress) {
      const auto task = unfinished_.find(progress.place);
      if (task != unfinished_.end()) store_.Save(task->second, std::move(progress));
    }
    for (Result& result : report.results) Accept(replica, std::move(result));
    if (report.answers_recall) dispatcher_->TakeBack(replica, report.returned);
    if (report.answers_stop) ++leads_stopped_;
    dispatcher_->NoteWaiting(replica, report.state.waiting, report.state.received);
  }
}

void Coordinator::Accept(int replica, Result result) {
  const int64_t place = result.place;
  if (!dispatcher_->Finish(replica, place)) return;
  Task task = std::move(unfinished_.extract(place).mapped());
  unfinished_bytes_ -= task.row->text.size();
  if (result.ends_job) return EndAt(place, Invalid(result.problem));
  if (result.reason == FinishReason::kInterrupted) interrupted_ = true;
  if (options_.journal) {
    ++written_;
    return store_.Write(replica, task, std::move(result));
  }
  unwritten_bytes_ += BytesOf(task, result);
  unwritten_.emplace(place, Finished{replica, std::move(task), std::move(result)});
}

void Coordinator::EndAt(int64_t place, absl::Status reason) {
  if (place >= end_) return;
  end_ = place;
  end_reason_ = std::move(reason);
}

bool Coordinator::WantsTask() const {
  const int64_t unfinished = dispatcher_->unfinished();
  return unwritten_bytes_ < options_.buffer_bytes && unfinished < dispatcher_->window() &&
         (unfinished < 2 * dispatcher_->total_seats() || unfinished_bytes_ < options_.buffer_bytes);
}

bool Coordinator::ReadAhead() {
  while (next_place_ < end_ && WantsTask()) {
    absl::StatusOr<std::optional<SourceTask>> read = store_.Read();
    if (!read.ok() || (!read->has_value() && store_.exhausted())) {
      EndAt(next_place_, read.status());
      break;
    }
    if (!read->has_value()) return false;
    auto& [task, prefix_keys] = **read;
    const int64_t place = task.place;
    next_place_ = place + 1;
    unfinished_bytes_ += task.row->text.size();
    unfinished_[place] = std::move(task);
    dispatcher_->Add(place, std::move(prefix_keys));
  }
  return true;
}

void Coordinator::Dispatch() {
  for (const Dispatcher::Assignment& assignment : dispatcher_->Plan()) {
    const int rank = options_.leads[assignment.replica];
    Order order{.recall = assignment.recall};
    size_t bytes = 0;
    for (const int64_t place : assignment.places) {
      if (bytes >= kFullMessageBytes) {
        send_(rank, std::exchange(order, {}));
        bytes = 0;
      }
      const Task& task = order.tasks.emplace_back(unfinished_.at(place));
      bytes += task.row->text.size() + task.progress.size();
    }
    send_(rank, std::move(order));
  }
}

void Coordinator::WriteFirst() {
  Finished finished = std::move(unwritten_.extract(unwritten_.begin()).mapped());
  unwritten_bytes_ -= BytesOf(finished.task, finished.result);
  ++written_;
  store_.Write(finished.replica, finished.task, std::move(finished.result));
}

}  // namespace chorus::coordinator
