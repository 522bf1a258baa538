// Runs each task of score, lookahead or decide as a group of requests, in one round or two.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "session/session.h"
#include "tasks/scoring/scoring_preparer.h"

namespace chorus {

// The methods are documented in TaskRunner. After Interrupt, a task gives neither result nor
// progress.
class ScoringRunner {
 public:
  ScoringRunner(const TaskTools& tools, Session& session, const TaskOutbox& outbox);

  absl::Status Start(const wire::Task& task, const wire::Row& row);
  size_t waiting() const;
  std::optional<int64_t> TakeBack();
  void Cancel(const absl::flat_hash_set<int64_t>& places);

 private:
  struct Group {
    Row input;  // without its columns
    int64_t place = 0;
    std::unique_ptr<ScoringWork> work;
    std::vector<Completion> done;  // has an entry for each request of every round so far
    std::vector<RequestId> round;  // the latest round's requests, whose entries come last
    size_t pending = 0;            // unfinished requests of that round
    double seconds = 0;
    bool cancelled = false;
  };
  using Groups = std::map<int64_t, Group>;

  // Starts the group's next round of requests, or finishes it.
  void GoOn(Groups::iterator entry);
  void Finish(Groups::iterator entry, FinishReason reason, std::string_view error);
  bool IsWaiting(const Group& group) const;

  Session& session_;
  const TaskOutbox& outbox_;
  const TaskOptions& options_;
  ScoringPreparer preparer_;
  StopRules stop_rules_;
  Groups running_;  // in the order in which they started
  int64_t started_ = 0;
};

}  // namespace chorus
