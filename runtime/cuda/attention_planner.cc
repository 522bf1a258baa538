#include "runtime/cuda/attention_planner.h"

#include <algorithm>
#include <functional>

#include "runtime/cuda/least_length.h"

namespace chorus::cuda {
namespace {

constexpr int kBlocksPerMultiprocessor = 3;  // as their shared memory allows on an H100
constexpr int kPartialsPerMultiprocessor = 32;
// Latent attention's many wide heads would take far more, and fill the GPU with few tasks anyway.
constexpr int64_t kMostPartialFloats = int64_t{64} << 20;
// A deterministic cut needs a partial result for each span. This much more room holds one for every
// span that an H100 can cache of Qwen3-4B, Llama-70B or DeepSeek-V3.
constexpr int kDeterministicRoom = 4;

int64_t PartialCapacity(const WorkLimits& limits, int multiprocessors) {
  const int64_t floats = std::max<int64_t>(limits.heads, 1) * PartialFloats(limits.head_dim);
  return std::min<int64_t>(kPartialsPerMultiprocessor * multiprocessors,
                           kMostPartialFloats / floats);
}

}  // namespace

AttentionPlanner::AttentionPlanner(const WorkLimits& limits, int multiprocessors,
                                   bool deterministic)
    : deterministic_(deterministic),
      heads_per_kv_(CeilDiv(limits.heads, std::max<int64_t>(limits.kv_heads, 1))),
      concurrent_tasks_(static_cast<int>(CeilDiv(kBlocksPerMultiprocessor * multiprocessors,
                                                 std::max<int64_t>(limits.kv_heads, 1)))),
      spare_tasks_of_few_(std::max(concurrent_tasks_ / kBlocksPerMultiprocessor - 1, 1)),
      shared_task_tokens_(static_cast<int>(kTaskTokens / std::max<int64_t>(heads_per_kv_, 1))),
      partial_capacity_(PartialCapacity(limits, multiprocessors) *
                        (deterministic ? kDeterministicRoom : 1)) {}

int64_t AttentionPlanner::MostLightTasks(int64_t tokens) const {
  return std::min<int64_t>(tokens / 2, kMostLightRuns) + tokens / std::max(shared_task_tokens_, 1) +
         concurrent_tasks_;
}

int64_t AttentionPlanner::SingleTaskBlocks(int64_t tokens) const {
  return tokens + (HasFewTokens(tokens) ? spare_tasks_of_few_ : concurrent_tasks_);
}

void AttentionPlanner::Plan(std::span<const TokenRun> runs, bool light) {
  tokens_ = runs.empty() ? 0 : runs.back().end_token();
  tiled_task_tokens_ = light ? std::max(shared_task_tokens_, 1) : kTaskTokens;
  spare_tiled_tasks_ = light ? concurrent_tasks_ : INT32_MAX;
  partials_ = 0;
  merges_.clear();
  shared_.clear();
  single_.clear();
  tiled_.clear();
  FindSharingGroups(runs, shared_task_tokens_, groups_);
  grouped_tokens_ = grouped_runs_ = 0;
  for (const SharingGroup& group : groups_) {
    grouped_tokens_ += group.tokens();
    grouped_runs_ += std::ssize(group.runs);
  }
  // Single tokens need little room for partial results and gain the most from it, so they go first.
  const auto size = [](const auto& list) { return static_cast<int32_t>(list.size()); };
  for (int kind = 0; kind < kRunKinds; ++kind) {
    PlanKind(runs, static_cast<RunKind>(kind));
    bounds_[kind + 1] = {size(single_), size(tiled_), size(shared_), size(merges_)};
  }
}

void AttentionPlanner::PlanKind(std::span<const TokenRun> runs, RunKind kind) {
  const bool single = kind == RunKind::kSingle;
  std::vector<AttentionTask>& tasks = single ? single_ : tiled_;
  tiles_.clear();
  auto next_group = groups_.begin();
  for (size_t index = 0; index < runs.size(); ++index) {
    const TokenRun& run = runs[index];
    if (next_group != groups_.end() && next_group->first_token() == run.first_token) {
      const SharingGroup& group = *next_group++;
      if (run.kind() == kind && AssignGroup(group, tasks)) {
        index += group.runs.size() - 1;
        continue;
      }
    }
    if (run.kind() != kind) continue;
    for (int32_t done = 0; done < run.tokens; done += tiled_task_tokens_) {
      const int32_t count = std::min(run.tokens - done, tiled_task_tokens_);
      const int32_t last_position = run.keys - run.tokens + done + count - 1;
      tiles_.push_back({run.first_token + done, count, SpansUpTo(last_position)});
    }
  }
  if (tiles_.empty()) return;
  if (single && HasFewTokens(tokens_)) {
    AssignTiles(1, spare_tasks_of_few_, tasks);
    return;
  }
  // One token's partial result is tiny beside its span of keys, and a tile's is not.
  if (single) {
    AssignTiles(std::max(static_cast<int32_t>(FairShare(tiles_) / 2), 1), INT32_MAX, tasks);
    return;
  }
  const int64_t tasks_if_whole = std::ssize(tasks) + std::ssize(tiles_);
  AssignTiles(std::max(static_cast<int32_t>(FairShare(tiles_) * 2), 4), spare_tiled_tasks_, tasks);
  spare_tiled_tasks_ -= std::ssize(tasks) - tasks_if_whole;
}

bool AttentionPlanner::AssignGroup(const SharingGroup& group,
                                   std::vector<AttentionTask>& own_tasks) {
  const auto spans_of = [](const TokenRun& run) { return SpansUpTo(run.keys - 1); };
  const int spans = spans_of(std::ranges::max(group.runs, {}, &TokenRun::keys));
  // Few groups would leave most of the GPU idle, so their shared spans are split too.
  const bool splits_shared = 2 * std::ssize(groups_) < concurrent_tasks_;
  // A piece must end where the shared spans do.
  const auto cut_for = [&](int32_t length) -> SpanCut {
    if (!splits_shared) return {group.spans, deterministic_ ? 1 : length};
    if (deterministic_) return {std::min(length, group.spans), 1};
    return {(group.spans - 1) % length + 1, length};
  };
  const int64_t room = partial_capacity_ / 2;  // the rest is kept for contexts outside groups
  const int64_t most_tasks = MostSharedTasks(tokens_) / std::ssize(groups_);
  const SpanCut cut = cut_for(LeastLength(spans, [&](int32_t length) {
    return cut_for(length).PiecesIn(group.spans) <= most_tasks &&
           cut_for(length).PiecesIn(spans) * grouped_tokens_ <= room;
  }));
  const int32_t pieces = cut.PiecesIn(spans);
  if (partials_ + int64_t{group.tokens()} * pieces > room) return false;
  // One long piece can take longer than it would for every run to read the spans by itself.
  const int64_t share_if_apart = grouped_runs_ * group.spans / concurrent_tasks_;
  if (splits_shared && cut.first_length > std::max<int64_t>(share_if_apart, 1)) return false;

  const int32_t shared_pieces = cut.PiecesIn(group.spans);
  if (group.runs.front().kind() != RunKind::kSingle) {
    const int64_t further_tasks = std::ssize(group.runs) * (pieces - shared_pieces - 1);
    if (further_tasks > spare_tiled_tasks_) return false;
    spare_tiled_tasks_ -= further_tasks;
  }
  for (int32_t piece = 0; piece < shared_pieces; ++piece) {
    shared_.push_back({{group.first_token(), group.tokens(), cut.Begin(piece), cut.End(piece),
                        partials_ + piece, pieces}});
  }
  for (const TokenRun& run : group.runs) {
    AddTile({run.first_token, run.tokens, spans_of(run)}, cut, shared_pieces, pieces, own_tasks);
  }
  return true;
}

double AttentionPlanner::FairShare(std::span<const Tile> tiles) const {
  int64_t spans = 0;
  for (const Tile& tile : tiles)
    spans += tile.spans * CeilDiv(tile.tokens * heads_per_kv_, kTaskTokens);
  return static_cast<double>(spans) / concurrent_tasks_;
}

SpanCut AttentionPlanner::CutOf(const Tile& tile, int32_t longest_whole,
                                int32_t least_spans) const {
  const int32_t length = std::max(longest_whole, least_spans);
  if (tile.spans <= length) return {tile.spans, 1};
  return deterministic_ ? SpanCut{least_spans, 1} : SpanCut{length, length};
}

void AttentionPlanner::AssignTiles(int32_t longest_whole, int64_t spare_tasks,
                                   std::vector<AttentionTask>& tasks) {
  std::ranges::sort(tiles_, std::greater(), &Tile::spans);
  // Where room is short, every context gets longer pieces. To leave a few whole instead would make
  // the step wait for those.
  const int32_t least_spans = LeastLength(tiles_.front().spans, [&](int32_t spans) {
    int64_t partials = partials_;
    int64_t further_tasks = 0;
    for (const Tile& tile : tiles_) {
      const int64_t pieces = CutOf(tile, longest_whole, spans).PiecesIn(tile.spans);
      if (pieces > 1) partials += tile.tokens * pieces;
      further_tasks += pieces - 1;
    }
    return partials <= partial_capacity_ && further_tasks <= spare_tasks;
  });
  for (const Tile& tile : tiles_) {
    const SpanCut cut = CutOf(tile, longest_whole, least_spans);
    if (const int32_t pieces = cut.PiecesIn(tile.spans); pieces > 1) {
      AddTile(tile, cut, 0, pieces, tasks);
    } else {
      tasks.push_back({tile.first_token, tile.tokens, 0, tile.spans, kNoPartial, 0});
    }
  }
}

// Gives each token room for `pieces` partial results, and the tile a task for each of its own from
// `first_piece` on.
void AttentionPlanner::AddTile(Tile tile, SpanCut cut, int32_t first_piece, int32_t pieces,
                               std::vector<AttentionTask>& tasks) {
  for (int32_t piece = first_piece; piece < cut.PiecesIn(tile.spans); ++piece) {
    tasks.push_back({tile.first_token, tile.tokens, cut.Begin(piece), cut.End(piece),
                     partials_ + piece, pieces});
  }
  for (int token = 0; token < tile.tokens; ++token, partials_ += pieces) {
    merges_.push_back({tile.first_token + token, partials_, cut});
  }
}

}  // namespace chorus::cuda
