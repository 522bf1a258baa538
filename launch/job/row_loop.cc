#include "launch/job/row_loop.h"

#include <utility>

#include "launch/generate/generation_runner.h"
#include "launch/scoring/scoring_runner.h"
#include "util/status.h"

namespace chorus {
namespace {

// An idle lead makes an empty step this often, so that its other ranks don't time out.
constexpr std::chrono::milliseconds kIdleWait(100);
constexpr double kProgressSeconds = 0.1;
// Bounds the memory of a window of long prompts, and the wait for its first step.
constexpr int64_t kWindowTokens = int64_t{2} << 20;

}  // namespace

RowLoop::RowLoop(const Options& options, const ModelConfig& config, const TextTools& text,
                 Replica& replica, coordinator::Network& network)
    : network_(network),
      notices_([this](std::string_view notice) { news_.notices.emplace_back(notice); }),
      prompts_(options, text, config.decoder.vocab_size, replica.max_sequence_length(), notices_),
      seats_(replica.scheduling().max_batch_size),
      window_(WindowRows(replica.scheduling())),
      engine_(replica.scheduling(), replica.executor(), *text.tokenizer,
              [this](RequestId id, Completion completion) {
                runner_->Deliver(id, std::move(completion));
              }) {
  const RowTools tools{options,
                       config,
                       text,
                       prompts_,
                       notices_,
                       replica.max_sequence_length(),
                       replica.scheduling().max_batch_tokens};
  RowRunner::Outbox outbox{
      .finish =
          [this](coordinator::Result result) {
            CountNews(news_.results.emplace_back(std::move(result)).text.size());
          },
      .save =
          [this](coordinator::Progress progress) {
            CountNews(news_.progress.emplace_back(std::move(progress)).bytes.size());
          }};
  if (IsScoring(options.command)) {
    runner_ = std::make_unique<ScoringRunner>(tools, engine_, std::move(outbox));
  } else {
    runner_ = std::make_unique<GenerationRunner>(tools, engine_, std::move(outbox));
  }
}

absl::Status RowLoop::Run() {
  engine_.PauseAfter(hold_.steps());
  for (;;) {
    ReportNews();
    if (engine_.paused() && hold_.IsReleased()) engine_.PauseAfter(std::nullopt);
    const bool idle = engine_.idle() && (backlog_.empty() || engine_.paused());
    for (coordinator::Order& order :
         network_.orders().Take(idle ? kIdleWait : std::chrono::milliseconds(0))) {
      if (order.finish) return absl::OkStatus();
      Obey(std::move(order));
    }
    Feed();
    // A step may be long, and these must not wait for it.
    if (news_.answers_recall || news_.answers_stop || !news_.progress.empty()) ReportNews();
    absl::Status status = engine_.Step();
    runner_->Advance();
    if (!status.ok()) {
      ReportNews();
      return status;
    }
  }
}

void RowLoop::Obey(coordinator::Order order) {
  received_ += std::ssize(order.tasks);
  for (coordinator::Task& task : order.tasks) backlog_.push_back(std::move(task));
  if (order.recall > 0) GiveBack(order.recall);
  if (order.stop) {
    // It goes on stepping until it is told to finish, as replicas that share its experts may need
    // it.
    backlog_.clear();
    runner_->Interrupt(order.save);
    news_.answers_stop = true;
  } else if (order.save) {
    runner_->SaveLongRows();
  }
}

// The youngest go, as they would have started last.
void RowLoop::GiveBack(size_t count) {
  news_.answers_recall = true;
  std::vector<int64_t>& returned = news_.returned;
  for (; returned.size() < count && !backlog_.empty(); backlog_.pop_back()) {
    returned.push_back(backlog_.back().place);
  }
  while (returned.size() < count) {
    const std::optional<int64_t> place = runner_->TakeBack();
    if (!place) break;
    returned.push_back(*place);
  }
}

void RowLoop::Feed() {
  const auto has_room = [this] {
    return engine_.waiting() < (engine_.waiting_tokens() < kWindowTokens ? window_ : seats_);
  };
  for (; !backlog_.empty() && has_room(); backlog_.pop_front()) {
    const coordinator::Task& task = backlog_.front();
    const absl::Status status = task.place > fatal_place_
                                    ? Invalid("an earlier row has ended the job")
                                    : runner_->Start(task);
    if (status.ok()) continue;
    fatal_place_ = std::min(fatal_place_, task.place);
    news_.results.push_back(
        {.place = task.place, .problem = std::string(status.message()), .ends_job = true});
  }
}

void RowLoop::CountNews(size_t bytes) {
  news_bytes_ += bytes;
  if (news_bytes_ >= coordinator::kFullMessageBytes) ReportNews();
}

void RowLoop::ReportNews() {
  news_.state = {.seats = static_cast<int32_t>(seats_),
                 .waiting = static_cast<int32_t>(backlog_.size() + runner_->waiting()),
                 .received = received_,
                 .generated_tokens = engine_.generated_tokens(),
                 .counts = engine_.counts()};
  // Counts only feed the progress line and the summary.
  if (since_report_.seconds() < kProgressSeconds) {
    reported_.generated_tokens = news_.state.generated_tokens;
    reported_.counts = news_.state.counts;
  }
  if (news_.state == reported_ && news_.results.empty() && news_.notices.empty() &&
      news_.progress.empty() && !news_.answers_recall && !news_.answers_stop) {
    return;
  }
  reported_ = news_.state;
  since_report_ = {};
  news_bytes_ = 0;
  network_.SendReport(std::exchange(news_, {}));
}

}  // namespace chorus
