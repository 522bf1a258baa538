// Cuts a step's attention into tasks that keep the whole GPU busy.
//
// A long context is split into pieces, whose partial results a second kernel merges. Rounding
// depends on the order of merging, so a deterministic planner keeps it from left to right, one span
// at a time: only a context's first piece may have several spans.
#pragma once

#include <span>
#include <vector>

#include "runtime/backend.h"
#include "runtime/cuda/kernels/attention_work.h"

namespace chorus::cuda {

class AttentionPlanner {
 public:
  AttentionPlanner(const WorkLimits& limits, int multiprocessors, bool deterministic);

  // How many partial results a step may have. The single and tiled tasks are at most this many
  // more than the step has tokens.
  int64_t partial_capacity() const { return partial_capacity_; }
  // How many tasks of one block for each key head fill the GPU.
  int concurrent_tasks() const { return concurrent_tasks_; }

  // A shared task has at most this many tokens, and a step of `tokens` at most this many such
  // tasks.
  int shared_task_tokens() const { return shared_task_tokens_; }
  int64_t MostSharedTasks(int64_t tokens) const { return tokens / 2 + concurrent_tasks_; }

  void Plan(std::span<const PlannedToken> tokens);

  // The longest sequences come first, so that short ones fill the gaps at the end.
  std::span<const AttentionTask> single() const { return single_; }
  std::span<const AttentionTask> tiled() const { return tiled_; }
  std::span<const SharedTask> shared() const { return shared_; }
  std::span<const MergeTask> merges() const { return merges_; }

 private:
  // Adjacent tokens of one sequence.
  struct Run {
    int32_t first_token;
    int32_t tokens;
    int32_t spans;
  };

  // The runs of one kernel. Those with up to `longest_whole` spans are not worth splitting.
  struct Runs {
    std::vector<Run> runs;
    int32_t longest_whole = 0;
  };

  // Tokens that share their first `spans`, and fit in one task.
  struct Group {
    Range tokens;
    int32_t spans;
  };

  void FindGroups(std::span<const PlannedToken> tokens);
  // Returns false if there is no room for its partial results, or its tokens are faster apart.
  bool AssignGroup(const Group& group, std::span<const PlannedToken> tokens);
  // The spans that a block would get if all had the same.
  double FairShare(std::span<const Run> runs) const;
  // The finest cut of `run` that has a piece of at least `least_spans`.
  SpanCut CutOf(const Run& run, int32_t longest_whole, int32_t least_spans) const;
  int64_t CountPartials(const Runs& runs, int32_t least_spans) const;
  void Assign(Runs& runs, std::vector<AttentionTask>& tasks);

  bool deterministic_;
  int64_t heads_per_kv_;
  int concurrent_tasks_;
  int shared_task_tokens_;
  int64_t partial_capacity_;
  int32_t partials_ = 0;
  std::vector<Group> groups_;
  int64_t grouped_tokens_ = 0;
  Runs single_runs_;
  Runs tiled_runs_;
  std::vector<AttentionTask> single_;
  std::vector<AttentionTask> tiled_;
  std::vector<SharedTask> shared_;
  std::vector<MergeTask> merges_;
};

}  // namespace chorus::cuda
