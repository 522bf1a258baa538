// Runs tasks of any kind on one replica's session.
#pragma once

#include <optional>

#include "tasks/generate/generation_runner.h"
#include "tasks/scoring/scoring_runner.h"

namespace chorus {

// Results reach the outbox during the session's Step, or during Start for a row that cannot run.
class TaskRunner {
 public:
  // The references outlive it. It is the only user of the session meanwhile.
  TaskRunner(const TaskTools& tools, Session& session, const TaskOutbox& outbox);
  TaskRunner(const TaskRunner&) = delete;
  ~TaskRunner() { session_.DropAll(); }

  // Whether the session wants more tasks. It takes far more than it runs at once, so that it can
  // group the tasks that share a prefix.
  bool has_room() const;
  // A task that cannot run gets a result that says why. This fails only if the row must end the
  // job.
  absl::Status Start(const wire::Task& task, const wire::Row& row);

  // How many tasks are not running.
  size_t waiting() const { return generation_.waiting() + scoring_.waiting(); }
  // Drops the most recent task that has not started, and returns its place.
  std::optional<int64_t> TakeBack();
  // Ends those of these tasks that it has. Each gives a result, with any tokens so far.
  void Cancel(const absl::flat_hash_set<int64_t>& places) {
    generation_.Cancel(places);
    scoring_.Cancel(places);
  }
  // Sends the new tokens of long responses to the outbox's `save`.
  void SaveLongRows() { generation_.SaveLongRows(); }
  // Ends every task. A partial response is sent as progress if `save`, and else as a result.
  void Interrupt(bool save);

 private:
  Session& session_;
  GenerationRunner generation_;
  ScoringRunner scoring_;
};

}  // namespace chorus
