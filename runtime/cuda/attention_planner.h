// Cuts a step's attention into tasks that keep the whole GPU busy.
//
// A long context is split into pieces, whose partial results a second kernel merges. Rounding
// depends on the order of merging, so a deterministic planner keeps it from left to right, one span
// at a time: only a context's first piece may have several spans.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "runtime/backend.h"
#include "runtime/cuda/kernels/attention_work.h"
#include "runtime/cuda/step_runs.h"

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

  // A light step is recorded with a launch for each task that it could have. So its tiled tasks are
  // small enough to leave no block idle, and a step of `tokens` has at most this many.
  int64_t MostLightTasks(int64_t tokens) const;

  // How many blocks, for each key head, share out the single tasks of a step that is recorded.
  int64_t SingleTaskBlocks(int64_t tokens) const;

  void Plan(std::span<const TokenRun> runs, bool light = false);

  // Each list has the tasks of single runs, then of short ones, then of long ones. Among those the
  // longest sequences come first, so that short ones fill the gaps at the end.
  std::span<const AttentionTask> single() const { return single_; }
  std::span<const AttentionTask> tiled() const { return tiled_; }
  std::span<const SharedTask> shared() const { return shared_; }
  std::span<const MergeTask> merges() const { return merges_; }
  int tiled_task_tokens() const { return tiled_task_tokens_; }

  // The lists' sizes before the tasks of each kind of run, and after the last.
  struct Sizes {
    int32_t single;
    int32_t tiled;
    int32_t shared;
    int32_t merges;
  };
  const std::array<Sizes, kRunKinds + 1>& bounds() const { return bounds_; }

 private:
  // As much of a run as one task takes.
  struct Tile {
    int32_t first_token;
    int32_t tokens;
    int32_t spans;
  };

  // Such a step gets only enough pieces to keep the memory busy: one block has to merge all of a
  // token's, and idle blocks would delay the next kernel. A deterministic cut needs one for each
  // span.
  bool HasFewTokens(int64_t tokens) const { return tokens <= kFewTokens && !deterministic_; }
  void PlanKind(std::span<const TokenRun> runs, RunKind kind);
  // Returns false if there is no room for its partial results, or its runs are faster apart.
  bool AssignGroup(const SharingGroup& group, std::vector<AttentionTask>& own_tasks);
  // The spans that a block would get if all had the same.
  double FairShare(std::span<const Tile> tiles) const;
  // The finest cut of `tile` that has a piece of at least `least_spans`. One with up to
  // `longest_whole` spans is not worth splitting.
  SpanCut CutOf(const Tile& tile, int32_t longest_whole, int32_t least_spans) const;
  void AssignTiles(int32_t longest_whole, int64_t spare_tasks, std::vector<AttentionTask>& tasks);
  void AddTile(Tile tile, SpanCut cut, int32_t first_piece, int32_t pieces,
               std::vector<AttentionTask>& tasks);

  bool deterministic_;
  int64_t heads_per_kv_;
  int concurrent_tasks_;
  int spare_tasks_of_few_;
  int shared_task_tokens_;
  int64_t partial_capacity_;

  // Of the step.
  int64_t tokens_ = 0;
  int tiled_task_tokens_ = kTaskTokens;
  int32_t partials_ = 0;
  int64_t spare_tiled_tasks_ = 0;  // how many more splitting may add
  std::vector<SharingGroup> groups_;
  int64_t grouped_tokens_ = 0;
  int64_t grouped_runs_ = 0;
  std::vector<Tile> tiles_;  // of one kind of run
  std::vector<AttentionTask> single_;
  std::vector<AttentionTask> tiled_;
  std::vector<SharedTask> shared_;
  std::vector<MergeTask> merges_;
  std::array<Sizes, kRunKinds + 1> bounds_{};
};

}  // namespace chorus::cuda
