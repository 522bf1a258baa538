// Keeps the leads of replicas that share experts in step: all of them run each plan's collectives.
#pragma once

#include "absl/status/statusor.h"
#include "parallel/communicator.h"
#include "runtime/step_plan.h"

namespace chorus {

class Cohort {
 public:
  // `leads` is on host memory, and outlives this. None stands for a replica by itself.
  explicit Cohort(Communicator* leads) : leads_(leads) {}

  // Collective. If the result has tokens, every lead must run a step, with an empty plan too.
  absl::StatusOr<CohortStep> Agree(const StepPlan& plan, bool plans_in_flight, bool leaving);

  bool alone() const { return leads_ == nullptr; }
  // Sets how many tokens this replica could take in the step after the next Agree's.
  void Want(int32_t tokens) { wanted_ = tokens; }
  // A limit for its next step, if it could take `wanted` now: the mean of the replicas that have
  // work. All wait for the largest step, so one that has more spreads it over further steps.
  int32_t EvenShare(int32_t wanted) const;

  // As of the last Agree: whether another lead will soon need this one, and whether none ever will.
  bool others_busy() const { return others_busy_; }
  bool all_leaving() const { return all_leaving_; }

 private:
  Communicator* leads_;
  int32_t wanted_ = 0;
  int64_t wanted_by_others_ = 0;  // these two are as of the last Agree
  int others_wanting_ = 0;
  bool others_busy_ = false;
  bool all_leaving_ = false;
};

}  // namespace chorus
