// Runs tasks of any kind on one replica's session.
#pragma once

#include <optional>

#include "tasks/generate/generation_runner.h"
#include "tasks/scoring/scoring_runner.h"

namespace chorus {

// Results reach the outbox from Start, for a row that cannot run, and else from the session's Step.
class TaskRunner {
 public:
  // The references outlive it, and it outlives its tasks.
  TaskRunner(const TaskTools& tools, Session& session, const TaskOutbox& outbox);

  // Whether the session wants more tasks. It takes far more than it runs at once, so that it can
  // bring those together that share a prefix.
  bool has_room() const;
  // A task that cannot run gets a result that says why. This fails only if the row must end the
  // job.
  absl::Status Start(const wire::Task& task, const wire::Row& row);

  // How many tasks are not running.
  size_t waiting() const { return generation_.waiting() + scoring_.waiting(); }
  // Forgets the youngest task that has had no step, and gives its place.
  std::optional<int64_t> TakeBack();
  // Hands on the new tokens of long responses as progress.
  void SaveLongRows() { generation_.SaveLongRows(); }
  // Ends every task. With `save`, a response so far becomes progress, and else a result.
  void Interrupt(bool save);

 private:
  Session& session_;
  GenerationRunner generation_;
  ScoringRunner scoring_;
};

}  // namespace chorus
