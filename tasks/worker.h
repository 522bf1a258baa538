// A replica's lead as the coordinator sees it: it takes orders, steps its session, and reports.
#pragma once

#include <chrono>
#include <deque>
#include <memory>

#include "coordinator/network.h"
#include "tasks/task_runner.h"
#include "util/test_hooks.h"

namespace chorus {

class Worker {
 public:
  // `before_sending`, if it is given, may change each result. It runs here, and so is spread over
  // the replicas. `replies` is as TaskTools takes it.
  Worker(const TaskOptions& options, std::shared_ptr<ReplyTools> replies, Session& session,
         coordinator::Network& network, std::function<void(wire::Result&)> before_sending);

  // Runs until the coordinator says to finish, and may then run again. While it has no work, it
  // tells its other ranks every `rest` that it is alive.
  absl::Status Run(std::chrono::milliseconds rest = kShortRest);

  static constexpr std::chrono::milliseconds kShortRest{100};

 private:
  struct HeldTask {
    wire::Task task;
    std::shared_ptr<const std::string> row;  // a wire::Row, serialized; its samples share it
  };
  // The part of a report that is sent again only when it changes.
  struct State {
    bool operator==(const State&) const = default;

    int64_t waiting = -1;
    int64_t received = 0;
    // The rest only feeds progress lines, summaries and metrics.
    int64_t running = 0;
    float cache_usage = 0;
    int64_t generated_tokens = 0;
    WorkCounts counts;
  };

  void Obey(wire::Order order);
  void Cancel(std::span<const int64_t> places);
  void GiveBack(int count);
  void ApplyPause();
  void StartTasks();
  absl::Status Start(const HeldTask& held);
  void NoteReportGrew(size_t bytes);
  State CurrentState() const;
  bool HasUrgentReport() const;
  void SendReport();

  Session& session_;
  coordinator::Network& network_;
  Console notices_;  // adds each notice to the next report
  const TaskTools tools_;
  const TaskOutbox outbox_;
  TaskRunner runner_;
  TestHold hold_;
  std::optional<int64_t> hold_after_ = hold_.steps();  // none once it is released
  bool paused_ = false;
  int unanswered_pauses_ = 0;

  std::deque<HeldTask> backlog_;     // tasks for which the session has no room yet
  int64_t fatal_place_ = INT64_MAX;  // of a row that ends the job
  int64_t received_ = 0;
  // The row of the task that started last, as it came and parsed.
  std::shared_ptr<const std::string> last_row_;
  wire::Row parsed_row_;

  wire::Report report_;  // the next one
  size_t report_bytes_ = 0;
  State reported_;
  Stopwatch since_report_;
};

}  // namespace chorus
