#include "tasks/worker.h"

#include <utility>

#include "tasks/results.h"
#include "util/status.h"

namespace chorus {
namespace {

// Counters alone trigger a report at most this often.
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
                    if (before_sending) before_sending(result);
                    NoteReportGrew((*report_.add_results() = std::move(result)).ByteSizeLong());
                  },
              .save =
                  [this](wire::Progress progress) {
                    NoteReportGrew((*report_.add_progress() = std::move(progress)).bytes().size());
                  },
              .stream =
                  [this](wire::Piece piece) {
                    NoteReportGrew((*report_.add_pieces() = std::move(piece)).ByteSizeLong());
                    return true;
                  }},
      runner_(tools_, session, outbox_) {}

absl::Status Worker::Run(std::chrono::milliseconds rest) {
  const Engine& engine = session_.engine();
  for (;;) {
    ApplyPause();
    SendReport();
    const bool idle = session_.idle() && (backlog_.empty() || engine.paused());
    // Replicas that share experts learn only in a step that another one needs them.
    const bool may_rest = session_.setup().cohort_leads == nullptr && !hold_after_ && idle &&
                          CurrentState() == reported_;
    const auto wait = !idle ? std::chrono::milliseconds(0) : may_rest ? rest : kShortRest;
    bool finish = false;
    for (wire::Order& order : network_.orders().Take(wait)) {
      finish = finish || order.finish();
      Obey(std::move(order));
    }
    if (finish) return absl::OkStatus();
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
  if (!order.cancel().empty()) Cancel(order.cancel());
  if (order.has_paused()) {
    paused_ = order.paused();
    if (paused_) ++unanswered_pauses_;
    ApplyPause();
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

void Worker::ApplyPause() {
  const Engine& engine = session_.engine();
  if (hold_after_ && !paused_ && engine.paused() && hold_.IsReleased()) hold_after_.reset();
  session_.PauseAfter(paused_ ? 0 : hold_after_);
  // A pause has taken effect once the steps that were in flight have ended.
  if (!paused_ || engine.paused())
    report_.set_answered_pauses(report_.answered_pauses() + std::exchange(unanswered_pauses_, 0));
}

void Worker::Cancel(std::span<const int64_t> places) {
  const absl::flat_hash_set<int64_t> cancelled(places.begin(), places.end());
  std::erase_if(backlog_, [&](const HeldTask& held) {
    if (!cancelled.contains(held.task.place())) return false;
    *report_.add_results() = UnstartedResult(held.task.place(), held.task.sample());
    return true;
  });
  runner_.Cancel(cancelled);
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

Worker::State Worker::CurrentState() const {
  const Engine& engine = session_.engine();
  return {.waiting = static_cast<int64_t>(backlog_.size() + runner_.waiting()),
          .received = received_,
          .running = static_cast<int64_t>(engine.running()),
          .cache_usage =
              static_cast<float>(engine.blocks_in_use()) / static_cast<float>(engine.blocks()),
          .generated_tokens = engine.generated_tokens(),
          .counts = engine.counts()};
}

bool Worker::HasUrgentReport() const {
  return report_.answers_recall() || report_.answers_stop() || report_.answered_pauses() > 0 ||
         !report_.progress().empty() || !report_.results().empty();
}

void Worker::SendReport() {
  const State state = CurrentState();
  const bool queue_changed =
      state.waiting != reported_.waiting || state.received != reported_.received;
  const bool counts_are_due =
      state != reported_ && since_report_.seconds() >= kSecondsBetweenCounts;
  if (!queue_changed && !counts_are_due && report_.pieces().empty() && report_.notices().empty() &&
      !HasUrgentReport()) {
    return;
  }
  report_.set_running(static_cast<int32_t>(state.running));
  report_.set_cache_usage(state.cache_usage);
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
