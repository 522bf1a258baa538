// Turns a row into the work of a scoring task.
#pragma once

#include <optional>

#include "tasks/scoring/decide.h"
#include "tasks/scoring/scoring_work.h"

namespace chorus {

class ScoringPreparer {
 public:
  // `tools` outlives this, and the work that it gives.
  explicit ScoringPreparer(const TaskTools& tools) : tools_(tools) {}

  // Refuses flags that are wrong for every task of this kind, or for all of the first rows.
  absl::Status CheckFlags(TaskKind kind, const RowPreview& preview);
  PreparedWork Prepare(TaskKind kind, const wire::Row& packed);

 private:
  const absl::StatusOr<Decider>& decider();

  const TaskTools& tools_;
  std::optional<absl::StatusOr<Decider>> decider_;  // made for the first task that needs it
};

}  // namespace chorus
