#include "coordinator/coordinator.h"

#include <algorithm>
#include <utility>

#include "runtime/engine/completion.h"
#include "util/catching.h"
#include "util/status.h"
#include "util/stopwatch.h"

namespace chorus::coordinator {
namespace {

constexpr std::chrono::milliseconds kReportWait(50);
constexpr std::chrono::milliseconds kInputWait(5);  // between polls of a slow input pipe
constexpr double kSecondsBetweenSaves = 2;
// About what a result and its row take in memory beyond their content.
constexpr size_t kResultOverheadBytes = 512;

}  // namespace

Coordinator::Coordinator(Options options, RowStore& store, Mailbox<RankReport>& reports,
                         SendOrder send)
    : options_(std::move(options)),
      store_(store),
      reports_(reports),
      send_(std::move(send)),
      replicas_(options_.leads.size()) {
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
  absl::Status status = Catching([this] { return Coordinate(); });
  status.Update(Catching([this] {
    while (!unwritten_.empty() && unwritten_.begin()->first < end_) WriteFirst();
    return absl::OkStatus();
  }));
  if (absl::IsCancelled(status)) {
    RETURN_IF_ERROR(store_.Flush());
    return status;
  }
  wire::Order finish;
  finish.set_finish(true);
  SendToAll(finish);
  return status;
}

void Coordinator::SendToAll(const wire::Order& order) {
  for (const int rank : options_.leads) send_(rank, order);
}

absl::Status Coordinator::Coordinate() {
  // Wait for every lead, or the first to report would take all the rows of a small job.
  while (!stop_ && std::ranges::count(replicas_, 0, &Replica::seats) > 0) ReadReports(kReportWait);
  std::vector<int32_t> seats;
  seats.reserve(replicas_.size());
  for (const Replica& replica : replicas_) seats.push_back(replica.seats);
  dispatcher_.emplace(seats, options_.window_rows);

  Stopwatch since_save;
  while (!stop_) {
    if (interrupt_) return WindDown();
    while (!unwritten_.empty() && unwritten_.begin()->first == written_) WriteFirst();
    const bool supplied = ReadAhead();
    Dispatch();
    RETURN_IF_ERROR(store_.Flush());

    Replica sum;
    for (const Replica& replica : replicas_) {
      sum.generated_tokens += replica.generated_tokens;
      sum.counts += replica.counts;
    }
    store_.ShowProgress(written_ + std::ssize(unwritten_), sum.generated_tokens, sum.counts);
    if (Done()) return end_reason_;
    if (options_.journal && since_save.seconds() >= kSecondsBetweenSaves) {
      since_save = {};
      wire::Order save;
      save.set_save(true);
      SendToAll(save);
    }
    ReadReports(supplied ? kReportWait : kInputWait);
  }
  ReadReports({});
  return absl::CancelledError("the job was stopped");
}

absl::Status Coordinator::WindDown() {
  wire::Order stop;
  stop.set_stop(true);
  stop.set_save(options_.journal);
  SendToAll(stop);
  while (leads_stopped_ < options_.leads.size()) {
    if (stop_) return absl::CancelledError("the job was stopped");
    ReadReports(kReportWait);
    RETURN_IF_ERROR(store_.Flush());
  }
  interrupted_ = interrupted_ || !Done();
  return interrupted_ ? absl::OkStatus() : end_reason_;
}

bool Coordinator::Done() const {
  return end_ < INT64_MAX &&
         std::ranges::none_of(unfinished_, [&](const auto& task) { return task.first < end_; });
}

void Coordinator::ReadReports(std::chrono::milliseconds wait) {
  for (auto& [rank, report] : reports_.Take(wait)) {
    const auto found = replica_of_rank_.find(rank);
    if (found == replica_of_rank_.end()) continue;
    const int replica = found->second;
    replicas_[replica] = {report.seats(), report.generated_tokens(),
                          UnpackCounters<WorkCounts>(report.work())};
    for (const std::string& notice : report.notices()) store_.Notice(notice);
    if (!dispatcher_) continue;
    for (wire::Progress& progress : *report.mutable_progress()) {
      if (unfinished_.contains(progress.place())) store_.Save(std::move(progress));
    }
    for (wire::Result& result : *report.mutable_results()) Accept(replica, std::move(result));
    if (report.answers_recall()) dispatcher_->TakeBack(replica, report.returned());
    if (report.answers_stop()) ++leads_stopped_;
    dispatcher_->NoteWaiting(replica, report.waiting(), report.received());
  }
}

void Coordinator::Accept(int replica, wire::Result result) {
  const int64_t place = result.place();
  if (!dispatcher_->Finish(replica, place)) return;
  const size_t row_bytes = unfinished_.extract(place).mapped().bytes;
  unfinished_bytes_ -= row_bytes;
  if (result.ends_job()) return EndAt(place, Invalid(result.error()));
  if (FinishReason(result.reason()) == FinishReason::kInterrupted) interrupted_ = true;
  if (options_.journal) {
    ++written_;
    return store_.Write(replica, result);
  }
  const size_t bytes = kResultOverheadBytes + row_bytes + result.ByteSizeLong();
  unwritten_bytes_ += bytes;
  unwritten_.emplace(place, Finished{replica, std::move(result), bytes});
}

void Coordinator::EndAt(int64_t place, absl::Status reason) {
  if (place >= end_) return;
  end_ = place;
  end_reason_ = std::move(reason);
}

bool Coordinator::WantsTask() const {
  const int64_t unfinished = dispatcher_->unfinished();
  return unwritten_bytes_ < options_.buffer_bytes && unfinished < dispatcher_->read_ahead_limit() &&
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
    SourceTask& source = **read;
    const int64_t place = source.task.place();
    next_place_ = place + 1;
    unfinished_bytes_ += source.bytes;
    dispatcher_->Add(place, std::move(source.prefix_keys));
    unfinished_.emplace(place, std::move(source));
  }
  return true;
}

void Coordinator::Dispatch() {
  for (const Dispatcher::Assignment& assignment : dispatcher_->Plan()) {
    const int rank = options_.leads[assignment.replica];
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

void Coordinator::WriteFirst() {
  const auto first = unwritten_.extract(unwritten_.begin());
  const Finished& finished = first.mapped();
  unwritten_bytes_ -= finished.bytes;
  ++written_;
  store_.Write(finished.replica, finished.result);
}

}  // namespace chorus::coordinator
