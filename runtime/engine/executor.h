// Runs a queue of plans through a model, on every rank of a replica, and owns the cache's memory.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "parallel/communicator.h"
#include "runtime/backend.h"
#include "runtime/engine/cache_tables.h"
#include "runtime/engine/cohort.h"
#include "runtime/engine/route_log.h"
#include "runtime/model.h"

namespace chorus {

struct ExecutorOptions {
  // Of the device's first table. A table of ids has room for the longest sequence in every seat,
  // and for the ids of old prefixes besides.
  int64_t id_blocks() const {
    return blocks + (tables.has_id_table() ? seats * CeilDiv(max_sequence_length, block_size) : 0);
  }
  // How many tokens the cache holds of sequences that are within every window.
  int64_t cache_tokens() const { return blocks / tables.count * block_size; }

  int seats = 0;
  int max_batch_tokens = 0;
  int max_sequence_length = 0;
  int block_size = 0;
  int64_t blocks = 0;
  CacheTables tables;
  int max_alternatives = 0;
  int plans_in_flight = 1;
  int snapshots = 0;
  int max_bans = 0;                      // of one request
  int max_biases = 0;                    // likewise
  int max_masks = 0;                     // of one step
  int mask_words = 0;                    // of one mask
  bool later_stages_queue_ahead = true;  // else they finish each plan before they take the next
};

// The groups that a rank of a replica is in. They outlive the executor.
struct ExecutorGroups {
  Communicator& tensor_hosts;
  Communicator& pipeline_hosts;
  Communicator& pipeline_devices;
  Communicator* cohort_leads = nullptr;  // as Cohort takes them
};

// The first rank of the first stage leads: it submits plans and collects their results. The others
// Follow. A plan passes from stage to stage with its hidden states, and the last stage returns the
// results, so each stage works on another plan.
class Executor {
 public:
  static absl::StatusOr<std::unique_ptr<Executor>> Create(const ExecutorOptions& options,
                                                          Backend& backend, Model& model,
                                                          ExecutorGroups groups);
  ~Executor();

  // This rank's memory for one of `options.blocks`.
  static int64_t BlockBytes(const Backend& backend, const Model& model,
                            const ExecutorOptions& options);

  // This rank's memory for recurrent states, and at most for the rest. `options.blocks` isn't read.
  static int64_t StateBytes(const Model& model, const ExecutorOptions& options);
  static int64_t TableBytes(const ExecutorOptions& options);

  // Gives up the cache, the states and the tables, with all that is in them. Until they are
  // allocated again, only empty steps may run. Both need idle().
  void FreeMemory();
  absl::Status AllocateMemory();

  bool full() const { return submitted_ - collected_ == steps_.size(); }
  bool idle() const { return submitted_ == collected_; }
  // Whether another replica is waiting for this one's next Submit, or soon will be.
  bool needed_by_cohort() const { return cohort_.others_busy(); }
  Cohort& cohort() { return cohort_; }
  int mask_words() const { return options_.mask_words; }
  // Null unless the model records its routes.
  const RouteLog* routes() const { return routes_.get(); }

  // The plan to fill for the next Submit. Needs !full().
  StepPlan& next_plan() { return steps_[submitted_ % steps_.size()].plan; }
  // Queues it, unless neither it nor any other of the cohort has tokens. Says whether it did.
  absl::StatusOr<bool> Submit() { return Offer(/*leaving=*/false); }
  // Of a plan that HasMasks, Submit queues only the forward pass, which needs none. This queues the
  // rest, and must come before the next Submit. Earlier plans may be collected in between.
  // `masks` is laid out as in SeatState.
  absl::Status SendMasks(std::span<MaskWord> masks);
  // Tells the replica's other ranks that their lead is alive. Needs idle().
  absl::Status RunEmptyStep();
  // Waits for the oldest plan. The results last until the next Submit.
  absl::StatusOr<StepResults> Collect();

  // Runs the lead's plans until it calls Dismiss, which first serves the cohort until all have.
  absl::Status Follow();
  absl::Status Dismiss();

 private:
  struct Step {
    StepPlan plan;
    Buffer results;  // on the host
    size_t result_rows = 0;
    bool has_masks = false;
    Backend::Fence done = 0;
  };

  Executor(const ExecutorOptions& options, Backend& backend, Model& model, ExecutorGroups groups);
  int stage() const { return groups_.pipeline_hosts.rank(); }
  int last_stage() const { return groups_.pipeline_hosts.size() - 1; }
  // Plans and results travel between the first ranks of the stages.
  bool speaks_for_stage() const { return groups_.tensor_hosts.rank() == 0; }

  template <typename T>
  absl::Status AllocateArray(int64_t count, std::span<T>& array);
  absl::Status AllocateCaches();
  // Gives every rank of the stage the first one's order, and its plan in `message_`.
  absl::Status Spread(int64_t& order);
  absl::Status Hear(int64_t& order);
  absl::StatusOr<bool> AwaitPlanOrOldest();
  absl::Status PassOn(int64_t order);
  absl::StatusOr<bool> Offer(bool leaving);
  absl::Status Lead();
  absl::Status Launch();
  Step& latest_step() { return steps_[(submitted_ - 1) % steps_.size()]; }
  absl::Status HearMasks();
  absl::Status FinishLaunch(std::span<const MaskWord> masks);
  void Pad(StepPlan& plan, StepSize size) const;
  std::span<std::byte> SeatStateOf(StateCopy copy) const;
  std::span<std::byte> SnapshotOf(StateCopy copy) const;
  absl::Status QueueSampling();
  void PollWhileWaiting(const std::function<absl::Status()>& poll) const;
  absl::StatusOr<StepResults> WaitForOldest();
  absl::Status FinishStage();

  ExecutorOptions options_;
  Backend& backend_;
  Model& model_;
  ExecutorGroups groups_;
  Cohort cohort_;
  std::vector<Step> steps_;  // a ring
  size_t submitted_ = 0;
  size_t collected_ = 0;
  std::string message_;
  Batch batch_;                        // of the latest plan
  std::vector<MaskWord> heard_masks_;  // likewise, on a rank other than the lead

  std::vector<Buffer> memory_;
  std::vector<KvCacheView> caches_;
  OwnedTensor states_;  // the seats', the padding's, then the snapshots
  SeatState seats_;
  PlannedToken padding_{};  // has a seat, and a block in each table, that no sequence gets
  StepResults results_;
  std::unique_ptr<RouteLog> routes_;
};

}  // namespace chorus
