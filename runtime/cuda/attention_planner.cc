#include "runtime/cuda/attention_planner.h"

#include <algorithm>
#include <functional>
#include <ranges>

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

// The least length from 1 on that `fits`, or else `most`. Any longer one must fit too.
template <typename Predicate>
int32_t LeastLength(int32_t most, Predicate fits) {
  if (fits(1)) return 1;
  const auto lengths = std::views::iota(1, most);
  return 1 + static_cast<int32_t>(std::ranges::partition_point(lengths, std::not_fn(fits)) -
                                  lengths.begin());
}

}  // namespace

AttentionPlanner::AttentionPlanner(const WorkLimits& limits, int multiprocessors,
                                   bool deterministic)
    : deterministic_(deterministic),
      heads_per_kv_(CeilDiv(limits.heads, std::max<int64_t>(limits.kv_heads, 1))),
      concurrent_tasks_(static_cast<int>(CeilDiv(kBlocksPerMultiprocessor * multiprocessors,
                                                 std::max<int64_t>(limits.kv_heads, 1)))),
      shared_task_tokens_(static_cast<int>(kTaskTokens / std::max<int64_t>(heads_per_kv_, 1))),
      partial_capacity_(PartialCapacity(limits, multiprocessors) *
                        (deterministic ? kDeterministicRoom : 1)) {}

void AttentionPlanner::Plan(std::span<const PlannedToken> tokens) {
  partials_ = 0;
  merges_.clear();
  shared_.clear();
  single_.clear();
  tiled_.clear();
  single_runs_.runs.clear();
  tiled_runs_.runs.clear();
  FindGroups(tokens);
  auto group = groups_.begin();
  for (int32_t first = 0, end = 1; first < std::ssize(tokens); first = end++) {
    if (group != groups_.end() && group->tokens.begin == first) {
      const Group& mine = *group++;
      if (AssignGroup(mine, tokens)) {
        end = static_cast<int32_t>(mine.tokens.end);
        continue;
      }
    }
    while (end < std::ssize(tokens) && end - first < kTaskTokens &&
           Continues(tokens[end - 1], tokens[end])) {
      ++end;
    }
    const int32_t spans = SpansUpTo(tokens[end - 1].position);
    (end - first == 1 ? single_runs_ : tiled_runs_).runs.push_back({first, end - first, spans});
  }

  // One token's partial result is tiny beside its span of keys, and a tile's is not.
  single_runs_.longest_whole = std::max(static_cast<int32_t>(FairShare(single_runs_.runs) / 2), 1);
  tiled_runs_.longest_whole = std::max(static_cast<int32_t>(FairShare(tiled_runs_.runs) * 2), 4);
  // Single tokens need little room and gain the most from it, so they go first.
  Assign(single_runs_, single_);
  Assign(tiled_runs_, tiled_);
}

// Longer runs fill their tiles by themselves, and gain nothing.
void AttentionPlanner::FindGroups(std::span<const PlannedToken> tokens) {
  const int64_t count = std::ssize(tokens);
  const auto is_alone = [&](int64_t at) {
    return EndsRun(tokens, at) && (at == 0 || EndsRun(tokens, at - 1));
  };
  const auto link = [&](int64_t at) {
    return at < count && is_alone(at) && is_alone(at - 1) ? tokens[at].shared_spans : 0;
  };
  groups_.clear();
  grouped_tokens_ = 0;
  for (int64_t first = 0, end = 1; first < count; first = end++) {
    const int32_t spans = link(end);
    if (spans == 0) continue;
    // A token that shares more with the next one goes with that.
    while (end - first < shared_task_tokens_ && link(end) >= spans && link(end + 1) <= link(end))
      ++end;
    if (end - first == 1) continue;
    groups_.push_back({{first, end}, spans});
    grouped_tokens_ += end - first;
  }
}

bool AttentionPlanner::AssignGroup(const Group& group, std::span<const PlannedToken> tokens) {
  const auto first_token = static_cast<int32_t>(group.tokens.begin);
  const auto count = static_cast<int32_t>(group.tokens.size());
  const int spans = SpansUpTo(
      std::ranges::max(tokens.subspan(first_token, count), {}, &PlannedToken::position).position);
  // Few groups would leave most of the GPU idle, so their shared spans are split too.
  const bool splits_shared = 2 * std::ssize(groups_) < concurrent_tasks_;
  // A piece must end where the shared spans do.
  const auto cut_for = [&](int32_t length) -> SpanCut {
    if (!splits_shared) return {group.spans, deterministic_ ? 1 : length};
    if (deterministic_) return {std::min(length, group.spans), 1};
    return {(group.spans - 1) % length + 1, length};
  };
  const int64_t room = partial_capacity_ / 2;  // the rest is kept for contexts outside groups
  const int64_t most_tasks = MostSharedTasks(std::ssize(tokens)) / std::ssize(groups_);
  const SpanCut cut = cut_for(LeastLength(spans, [&](int32_t length) {
    return cut_for(length).PiecesIn(group.spans) <= most_tasks &&
           cut_for(length).PiecesIn(spans) * grouped_tokens_ <= room;
  }));
  const int32_t pieces = cut.PiecesIn(spans);
  if (partials_ + int64_t{count} * pieces > room) return false;
  // One long piece can take longer than it would for every token to read the spans by itself.
  const int64_t share_if_apart = grouped_tokens_ * group.spans / concurrent_tasks_;
  if (splits_shared && cut.first_length > std::max<int64_t>(share_if_apart, 1)) return false;

  const int32_t shared_pieces = cut.PiecesIn(group.spans);
  for (int32_t piece = 0; piece < shared_pieces; ++piece) {
    shared_.push_back(
        {{first_token, count, cut.Begin(piece), cut.End(piece), partials_ + piece, pieces}});
  }
  for (int32_t token = first_token; token < first_token + count; ++token, partials_ += pieces) {
    const int32_t own_pieces = cut.PiecesIn(SpansUpTo(tokens[token].position));
    for (int32_t piece = shared_pieces; piece < own_pieces; ++piece) {
      single_.push_back({token, 1, cut.Begin(piece), cut.End(piece), partials_ + piece, pieces});
    }
    merges_.push_back({token, partials_, cut});
  }
  return true;
}

double AttentionPlanner::FairShare(std::span<const Run> runs) const {
  int64_t spans = 0;
  for (const Run& run : runs) spans += run.spans * CeilDiv(run.tokens * heads_per_kv_, kTaskTokens);
  return static_cast<double>(spans) / concurrent_tasks_;
}

SpanCut AttentionPlanner::CutOf(const Run& run, int32_t longest_whole, int32_t least_spans) const {
  const int32_t length = std::max(longest_whole, least_spans);
  if (run.spans <= length) return {run.spans, 1};
  return deterministic_ ? SpanCut{least_spans, 1} : SpanCut{length, length};
}

int64_t AttentionPlanner::CountPartials(const Runs& runs, int32_t least_spans) const {
  int64_t partials = 0;
  for (const Run& run : runs.runs) {
    const int64_t pieces = CutOf(run, runs.longest_whole, least_spans).PiecesIn(run.spans);
    if (pieces > 1) partials += run.tokens * pieces;
  }
  return partials;
}

void AttentionPlanner::Assign(Runs& runs, std::vector<AttentionTask>& tasks) {
  if (runs.runs.empty()) return;
  std::ranges::sort(runs.runs, std::greater(), &Run::spans);
  // Where room is short, every context gets longer pieces. To leave a few whole instead would make
  // the step wait for those.
  const int32_t least_spans = LeastLength(runs.runs.front().spans, [&](int32_t spans) {
    return partials_ + CountPartials(runs, spans) <= partial_capacity_;
  });
  for (const Run& run : runs.runs) {
    const SpanCut cut = CutOf(run, runs.longest_whole, least_spans);
    const int32_t pieces = cut.PiecesIn(run.spans);
    if (pieces == 1) {
      tasks.push_back({run.first_token, run.tokens, 0, run.spans, kNoPartial, 0});
      continue;
    }
    for (int32_t piece = 0; piece < pieces; ++piece) {
      tasks.push_back({run.first_token, run.tokens, cut.Begin(piece), cut.End(piece),
                       partials_ + piece, pieces});
    }
    for (int token = 0; token < run.tokens; ++token, partials_ += pieces) {
      merges_.push_back({run.first_token + token, partials_, cut});
    }
  }
}

}  // namespace chorus::cuda
