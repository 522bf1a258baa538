#include "tasks/worker.h"

#include <utility>

#include "util/status.h"

namespace chorus {
namespace {

// An idle lead makes an empty step this often, so that its other ranks don't time out.
constexpr std::chrono::milliseconds kIdleWait(100);
// Counters only feed the progress line and the summary, so they trigger a report at most this
// often.
constexpr double kSecondsBetweenCounts = 0.1;

}  // namespace

Worker::Worker(const TaskOptions& options, std::shared_ptr<ReplyTools> replies, Session& session,
               coordinator::Network& network, std::function<void(wire::Result&)> before_sending)
    : session_(session),
      network_(network),
      notices_([this](std::string_view notice) { report_.add_notices(notice); }),
      tools_(options, session.setup(), notices_, std::move(replies)),
      outbox_{.finish =
                  [this, before_sending = std::move(before_sending)](wire::Result result) {
                    before_sending(result);
                    NoteReportGrew((*report_.add_results() = std::move(result)).ByteSizeLong());
                  },
              .save =
                  [this](wire::Progress progress) {
                    NoteReportGrew((*report_.add_progress() = std::move(progress)).bytes().size());
                  }},
      runner_(tools_, session, outbox_) {}

absl::Status Worker::Run() {
  const Engine& engine = session_.engine();
  session_.PauseAfter(hold_.steps());
  for (;;) {
    SendReport();
    if (engine.paused() && hold_.IsReleased()) session_.PauseAfter(std::nullopt);
    const bool idle = session_.idle() && (backlog_.empty() || engine.paused());
    for (wire::Order& order :
         network_.orders().Take(idle ? kIdleWait : std::chrono::milliseconds(0))) {
      if (order.finish()) return absl::OkStatus();
      Obey(std::move(order));
    }
    StartTasks();
    if (HasUrgentReport()) SendReport();  // a step may be long
    if (absl::Status status = session_.Step(); !status.ok()) {
      SendReport();
      return status;
    }
  }
}

void Worker::Obey(wire::Order order) {
  received_ += order.tasks_size();
  std::shared_ptr<const std::string> row;
  for (wire::Task& task : *order.mutable_tasks()) {
    if (task.has_row()) row.reset(task.release_row());
    backlog_.push_back({std::move(task), row});
  }
  if (order.recall() > 0) GiveBack(order.recall());
  if (order.stop()) {
    // The worker keeps stepping until told to finish, as replicas that share its experts may need
    // it.
    backlog_.clear();
    runner_.Interrupt(order.save());
    report_.set_answers_stop(true);
  } else if (order.save()) {
    runner_.SaveLongRows();
  }
}

// Returns the most recent tasks, since they would have started last.
void Worker::GiveBack(int count) {
  report_.set_answers_recall(true);
  for (; report_.returned_size() < count && !backlog_.empty(); backlog_.pop_back())
    report_.add_returned(backlog_.back().task.place());
  while (report_.returned_size() < count) {
    const std::optional<int64_t> place = runner_.TakeBack();
    if (!place) break;
    report_.add_returned(*place);
  }
}

void Worker::StartTasks() {
  for (; !backlog_.empty() && runner_.has_room(); backlog_.pop_front()) {
    const wire::Task& task = backlog_.front().task;
    const absl::Status status = Start(backlog_.front());
    if (status.ok()) continue;
    fatal_place_ = std::min(fatal_place_, task.place());
    wire::Result& result = *report_.add_results();
    result.set_place(task.place());
    result.set_error(status.message());
    result.set_ends_job(true);
  }
}

absl::Status Worker::Start(const HeldTask& held) {
  if (held.task.place() > fatal_place_) return Invalid("an earlier row has ended the job");
  if (std::exchange(last_row_, held.row) != held.row && !parsed_row_.ParseFromString(*held.row))
    return absl::DataLossError("a row from rank 0 is malformed");
  return runner_.Start(held.task, parsed_row_);
}

void Worker::NoteReportGrew(size_t bytes) {
  report_bytes_ += bytes;
  if (report_bytes_ >= coordinator::kFullMessageBytes) SendReport();
}

bool Worker::HasUrgentReport() const {
  return report_.answers_recall() || report_.answers_stop() || !report_.progress().empty();
}

void Worker::SendReport() {
  const Engine& engine = session_.engine();
  const State state{static_cast<int64_t>(backlog_.size() + runner_.waiting()), received_,
                    engine.generated_tokens(), engine.counts()};
  if (since_report_.seconds() < kSecondsBetweenCounts) {
    reported_.generated_tokens = state.generated_tokens;
    reported_.counts = state.counts;
  }
  if (state == reported_ && report_.results().empty() && report_.notices().empty() &&
      !HasUrgentReport()) {
    return;
  }
  report_.set_seats(session_.setup().sizes.scheduling.max_batch_size);
  report_.set_waiting(static_cast<int32_t>(state.waiting));
  report_.set_received(state.received);
  report_.set_generated_tokens(state.generated_tokens);
  PackCounters(state.counts, *report_.mutable_work());
  reported_ = state;
  since_report_ = {};
  report_bytes_ = 0;
  network_.SendReport(std::exchange(report_, {}));
}

}  // namespace chorus
