// Decides which tokens each step computes. It has no I/O, no device and no clock.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/status/status.h"
#include "parallel/range.h"
#include "runtime/engine/block_keeper.h"
#include "runtime/engine/drafter.h"
#include "runtime/engine/request.h"
#include "runtime/engine/snapshot_pool.h"
#include "runtime/engine/usage.h"
#include "runtime/step_plan.h"

namespace chorus {

struct SchedulerOptions {
  int max_batch_size = 0;    // running sequences
  int max_batch_tokens = 0;  // per step
  int block_size = 0;
  int64_t blocks = 0;
  CacheTables tables;
  int64_t id_blocks = 0;             // if those have a table of ids
  int64_t idle_block_allowance = 0;  // for each table; see BlockPool
  bool static_batches = false;       // admit a batch only when the last one has ended
  bool chunked_prefill = true;
  bool prefix_cache = true;
  // Under dynamic rope, the keys of a longer prompt depend on its length, so it shares none.
  int longest_shared_prompt = INT32_MAX;
  // Under LongRoPE, a longer sequence has other keys at all its positions. One that grows past this
  // is computed again from its start.
  int longest_short_sequence = INT32_MAX;
  // Above 1 for a pipeline, whose first stage cannot see what its last has sampled. A sequence then
  // decodes in one plan at a time, and the running ones are spread over this many plans.
  int micro_batches = 1;
  // Above 0 for a model with a recurrent state. It can go on from a cached prefix only where one of
  // this many snapshots was taken, and needs some for `prefix_cache`.
  int snapshots = 0;
  // Such a model takes a wrong draft back from a copy of its state. Those follow the snapshots.
  bool recurrent = snapshots > 0;
  int rollback_states = 0;
  DraftCosts drafts;
  // From this many tokens on, a step is bound by arithmetic. 0 makes all steps as large as can be.
  int full_step_tokens = 0;
  // Shortens the job's tail, but holds up whatever waits for results in the order of the requests.
  bool long_rows_first = true;
};

// Plans run in the order that they were made, and several may be in flight. Each step serves the
// running sequences, oldest first, and then admits waiting ones while its budget and the cache
// last. When the cache is full the youngest sequence is preempted, and later computed again.
//
// Requests collect until the queue runs short, and then join it together in JobOrder. Prompts that
// can wait are spread over the steps that must run anyway. A step too small to fill the device also
// verifies drafts, and unless it is a pipeline's, no other plan is in flight with it.
//
// With snapshots, a prompt's chunk ends where a waiting row branches from it, and the state is
// saved. That row lets others pass until then, and afterwards goes first, which frees the snapshot.
//
// Blocks that a window has passed are released as a plan begins. Where a waiting row branches from
// the prompt, the window before that point is evicted last.
class Scheduler {
 public:
  class Listener {
   public:
    // The start of the listener's own notes on a request, which spares a lookup for each token.
    struct Record {
      RequestId id;
    };

    virtual ~Listener() = default;
    // The request has its first step, and found `cached_tokens` of its prompt in the cache. Its
    // record must stay where it is until the request ends.
    virtual Record& OnStart(RequestId id, int32_t cached_tokens) = 0;
    // One row of StepResults, in order of position. Returning false ends the request.
    virtual bool OnResult(Record& record, bool generated, std::span<const ScoredToken> result) = 0;
  };

  Scheduler(const SchedulerOptions& options, Listener& listener);

  // Refuses a prompt that could never run. The request must ask for at least one result, and for
  // no more than MaxNewTokens.
  absl::Status Add(RequestId id, Request request);
  // How many tokens fit in the cache after a prompt of this length, with nothing else in it.
  int64_t MaxNewTokens(int64_t prompt_length) const { return CacheTokens() + 1 - prompt_length; }
  int64_t CacheTokens() const { return cache_.longest_sequence(); }
  // A running request's blocks in the first table. A listener may ask.
  std::span<const BlockId> BlocksOf(RequestId id) const { return sequences_.at(id).held.blocks; }
  // Ends a request; results that are still in flight are dropped.
  void Cancel(RequestId id);
  void CancelAll();
  // Forgets what earlier requests have left behind: cached prefixes, snapshots, and how well drafts
  // have done, which shapes later steps.
  void ForgetPast();

  // Leaves `plan` empty if nothing can run until a plan is committed or a request added.
  // Prompts that may be spread fill it only up to `share`, or to a full step if that is more.
  void Plan(StepPlan& plan, int32_t share = INT32_MAX);
  // How many token masks the latest plan needs.
  int32_t masks() const { return masks_; }
  // Whether some follow a token that an earlier plan is still to sample.
  bool masks_await_results() const { return masks_await_results_; }
  // The work of making them, once those results are committed. It lasts until another method is
  // called. A sequence that has ended meanwhile has no job.
  std::span<const MaskJob> MaskJobs();
  // About how many tokens the next plan could have. Cached prefixes count as if they weren't.
  int32_t WantedTokens() const;
  // Takes the results of the oldest plan in flight. Empty plans are not committed.
  void Commit(const StepResults& results);

  size_t waiting() const { return waiting_.size() + arrivals_.size(); }
  size_t running() const { return running_.size(); }
  // Of the prompts that have had no step.
  int64_t waiting_tokens() const { return waiting_tokens_; }
  const WorkCounts& counts() const { return counts_; }
  int64_t blocks() const { return options_.blocks; }
  int64_t blocks_in_use() const { return options_.blocks - cache_.available(); }

 private:
  static constexpr int32_t kNoSeat = -1;

  // What every step reads comes first, in few cache lines.
  struct alignas(64) Sequence {
    int32_t known() const { return std::min(static_cast<int32_t>(tokens.size()), end); }
    bool started() const { return record != nullptr; }
    std::span<const TokenId> generated() const { return std::span(tokens).subspan(prompt_length); }
    int32_t response_start() const {
      return prompt_length - (request.scores_as_sampled ? request.scored_prompt_tokens : 0);
    }
    PrefixId root() const { return is_long ? kEmptyLongPrefix : kEmptyPrefix; }
    void Prefetch() const;

    RequestId id;
    int32_t prompt_length;
    int32_t next_logits;  // the next position that needs logits
    int32_t end;          // positions from here on are not computed with the present keys
    int32_t final_end;    // nor ever from here on; it is later only before LongRoPE's switch
    int32_t planned = 0;  // positions below this are in the cache, or will be before any later step
    int32_t seat = kNoSeat;
    int32_t plans_in_flight = 0;
    int32_t shared_spans = 0;  // with `neighbour`
    std::optional<RequestId> neighbour;
    Listener::Record* record = nullptr;
    bool ended = false;
    bool draft_is_forced = false;
    bool is_long = false;         // see SchedulerOptions::longest_short_sequence
    std::vector<TokenId> tokens;  // the prompt, then what was committed
    HeldBlocks held;
    std::vector<TokenId> draft;  // follows `tokens`; proposed for this plan, or in flight
    std::optional<int32_t> rollback_state;  // from before that draft, or one that was wrong
    Request request;                        // without its prompt, which moves to `tokens`

    std::vector<Waypoint> path;      // of the prompt
    int32_t blocks_seen_before = 0;  // an earlier row branched here, so later ones may too
    std::unique_ptr<TextIndex> text_index;
  };

  // A sequence's part in a plan that is in flight.
  struct Part {
    Sequence* sequence;
    Range scored;  // the positions whose logits it asked for
    size_t rows;   // of results
    bool last_of_plan = false;
  };

  // The cached blocks in `matches_` that a sequence can start from.
  struct Start {
    int32_t blocks_found = 0;  // with or without a snapshot
    std::optional<int32_t> snapshot;
    bool better_soon = false;  // a later snapshot is on its way
  };

  enum class Admission { kAdmitted, kPassedOver, kNoRoom };

  int32_t Budget(const StepPlan& plan) const;
  // The part of a waiting sequence's path that needs no logits.
  std::span<const Waypoint> SkippablePath(const Sequence& sequence) const;
  int64_t StepsLeft(const Sequence& sequence) const;
  void OrderArrivals();
  bool SpreadsPrompts() const;
  int32_t Pace() const;
  bool ServeRunning(StepPlan& plan);
  void AdmitWaiting(StepPlan& plan);
  Admission Admit(Sequence& sequence, int64_t& claimed_blocks, StepPlan& plan);
  Start FindStart(const Sequence& sequence);
  bool WillBranchFromRunning(const Sequence& sequence, size_t blocks) const;
  std::optional<int32_t> NextBranch(const Sequence& sequence, int32_t count) const;
  void PlanTokens(Sequence& sequence, int32_t count, StepPlan& plan);
  int32_t AddMask(Sequence& sequence, int32_t position);
  void AdvanceBranches();
  void CommitResults(Sequence& sequence, Range positions, const StepResults& results);
  void RetireEnded();

  bool SharesPrefix(const Sequence& sequence) const {
    return options_.prefix_cache && sequence.prompt_length <= options_.longest_shared_prompt;
  }
  // A block in every table for each running sequence, which keeps it from being preempted at once.
  int64_t SpareBlocks() const { return std::ssize(running_) * options_.tables.count; }
  void ChooseKeys(Sequence& sequence) const;
  int32_t SharedSpans(Sequence& sequence, const Sequence& other) const;
  void PublishBlocks(Sequence& sequence);
  std::optional<int64_t> SparedUntil(const Sequence& sequence, Range starts) const;
  void ReleasePassedBlocks();
  void PreemptYoungest();
  void RestartOutgrown();
  void WaitInFront(Sequence& sequence);
  void Unseat(Sequence& sequence);

  // Returns false if no plan may be made until those in flight are committed.
  bool ProposeDrafts();
  // Cuts the draft to what the step and the cache have room for, and gives its length.
  int32_t FitDraft(Sequence& sequence, StepPlan& plan);
  void DropUnplannedDrafts();
  void CommitDraft(Sequence& sequence, Range positions, const StepResults& results);
  void RestoreState(Sequence& sequence, StepPlan& plan);
  void FreeRollbackState(Sequence& sequence);

  SchedulerOptions options_;
  Listener& listener_;
  BlockKeeper cache_;
  SnapshotPool snapshots_;
  absl::node_hash_map<RequestId, Sequence> sequences_;
  std::vector<Sequence*> arrivals_;  // not yet in `waiting_`
  std::deque<Sequence*> waiting_;
  std::vector<Sequence*> running_;  // oldest first
  std::deque<Part> in_flight_;
  std::vector<int32_t> free_seats_;
  std::vector<BlockPool::Match> matches_;
  std::vector<std::pair<size_t, Waypoint>> saved_;  // by the last plan: index in a path, waypoint
  bool draining_ = false;                           // a preemption waits for the plans in flight
  int batch_openings_ = 0;                          // how many more may join the static batch
  int32_t step_tokens_ = 0;                         // of the plan that is being made
  int64_t waiting_tokens_ = 0;
  int64_t admissions_ = 0;  // the clock by which blocks are spared
  WorkCounts counts_;

  int guided_sequences_ = 0;                           // of the running ones
  std::vector<std::pair<Sequence*, int32_t>> masked_;  // in the latest plan, with its first mask
  int32_t masks_ = 0;
  bool masks_await_results_ = false;
  std::vector<MaskJob> mask_jobs_;

  Drafter drafter_;
  std::vector<Sequence*> drafting_;  // these two last while a plan is made
  std::vector<Drafter::Row> draft_rows_;
  int drafts_in_flight_ = 0;
  std::vector<int32_t> free_rollback_states_;
};

}  // namespace chorus
