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
      board_(options_.leads, options_.window_rows, std::move(send)) {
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
  board_.SendToAll(finish);
  return status;
}

absl::Status Coordinator::Coordinate() {
  while (!stop_ && !board_.ready()) ReadReports(kReportWait);

  Stopwatch since_save;
  while (!stop_) {
    if (interrupt_) return WindDown();
    while (!unwritten_.empty() && unwritten_.begin()->first == written_) WriteFirst();
    const bool supplied = ReadAhead();
    board_.Dispatch();
    RETURN_IF_ERROR(store_.Flush());

    TaskBoard::Replica sum;
    for (const TaskBoard::Replica& replica : board_.replicas()) {
      sum.generated_tokens += replica.generated_tokens;
      sum.counts += replica.counts;
    }
    store_.ShowProgress(written_ + std::ssize(unwritten_), sum.generated_tokens, sum.counts);
    if (Done()) return end_reason_;
    if (options_.journal && since_save.seconds() >= kSecondsBetweenSaves) {
      since_save = {};
      wire::Order save;
      save.set_save(true);
      board_.SendToAll(save);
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
  board_.SendToAll(stop);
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
         std::ranges::none_of(
             board_.unfinished(), [&](const auto& task) { return task.first < end_; });
}

void Coordinator::ReadReports(std::chrono::milliseconds wait) {
  for (RankReport& from : reports_.Take(wait)) {
    const std::optional<int> replica = board_.Note(from);
    if (!replica) continue;
    wire::Report& report = from.report;
    for (const std::string& notice : report.notices()) store_.Notice(notice);
    if (!board_.ready()) continue;
    for (wire::Progress& progress : *report.mutable_progress()) {
      if (board_.unfinished().contains(progress.place())) store_.Save(std::move(progress));
    }
    for (wire::Result& result : *report.mutable_results()) Accept(*replica, std::move(result));
    if (report.answers_stop()) ++leads_stopped_;
  }
}

void Coordinator::Accept(int replica, wire::Result result) {
  const int64_t place = result.place();
  const std::optional<size_t> row_bytes = board_.Finish(replica, place);
  if (!row_bytes) return;
  unfinished_bytes_ -= *row_bytes;
  if (result.ends_job()) return EndAt(place, Invalid(result.error()));
  if (FinishReason(result.reason()) == FinishReason::kInterrupted) interrupted_ = true;
  if (options_.journal) {
    ++written_;
    return store_.Write(replica, result);
  }
  const size_t bytes = kResultOverheadBytes + *row_bytes + result.ByteSizeLong();
  unwritten_bytes_ += bytes;
  unwritten_.emplace(place, Finished{replica, std::move(result), bytes});
}

void Coordinator::EndAt(int64_t place, absl::Status reason) {
  if (place >= end_) return;
  end_ = place;
  end_reason_ = std::move(reason);
}

bool Coordinator::WantsTask() const {
  const Dispatcher& dispatcher = board_.dispatcher();
  const int64_t unfinished = dispatcher.unfinished();
  return unwritten_bytes_ < options_.buffer_bytes && unfinished < dispatcher.read_ahead_limit() &&
         (unfinished < 2 * dispatcher.total_seats() || unfinished_bytes_ < options_.buffer_bytes);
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
    next_place_ = source.task.place() + 1;
    unfinished_bytes_ += source.bytes;
    board_.Add(std::move(source));
  }
  return true;
}

void Coordinator::WriteFirst() {
  const auto first = unwritten_.extract(unwritten_.begin());
  const Finished& finished = first.mapped();
  unwritten_bytes_ -= finished.bytes;
  ++written_;
  store_.Write(finished.replica, finished.result);
}

}  // namespace chorus::coordinator
