// A stand-in for the executor, the engine and a model, which checks all that a scheduler plans.
#pragma once

#include <map>
#include <random>
#include <set>

#include "runtime/engine/scheduler.h"
#include "runtime/ops.h"
#include "tests/support/matchers.h"

namespace chorus {

inline constexpr int kVocabSize = 3;  // small, so that prefixes are often shared by chance

// Stands for a model: a hash of the whole history, which any wrong or stale slot changes.
inline uint64_t Digest(std::span<const TokenId> history, uint64_t stream) {
  for (const TokenId id : history) stream = MixKey(stream, id);
  return stream;
}

inline ScoredToken ResultAfter(std::span<const TokenId> history, TokenId target, uint64_t stream) {
  const uint64_t digest = Digest(history, stream);
  // Most rows mostly repeat themselves, as drafts need.
  const bool repeats = stream % 4 > 0 && history.size() >= 5 && (digest >> 8) % 8 > 0;
  const TokenId sample =
      repeats ? history[history.size() - 5] : static_cast<TokenId>(digest % kVocabSize);
  return {target == kSample ? sample : target, static_cast<float>(digest >> 44)};
}

inline ScoredToken ResultWith(bool long_factors, std::span<const TokenId> history, TokenId target,
                              uint64_t stream) {
  ScoredToken result = ResultAfter(history, target, stream);
  if (long_factors) result.logprob += 0.5F;
  return result;
}

// The simulation reads the jobs itself, so this only has to force tokens, some of them wrong.
class ForcingGuide final : public Guide {
 public:
  explicit ForcingGuide(Request request) : request_(std::move(request)) {}

  const std::vector<TokenId>& prompt() const { return request_.prompt; }

  std::optional<absl::Status> Prepare(std::chrono::milliseconds) override {
    return absl::OkStatus();
  }
  void MakeMasks(std::span<const TokenId>, std::span<const TokenId>, std::span<MaskWord>,
                 TakeMask) override {}
  std::vector<TokenId> ForcedTokens(std::span<const TokenId> generated) override {
    std::vector<TokenId> tokens = request_.prompt;
    tokens.insert(tokens.end(), generated.begin(), generated.end());
    const auto count = static_cast<int>(Digest(tokens, 1) % 6);
    for (int i = 0; i < count; ++i) {
      const bool wrong = Digest(tokens, 2) % 9 == 0;
      tokens.push_back((ResultAfter(tokens, kSample, request_.random_stream).id + (wrong ? 1 : 0)) %
                       kVocabSize);
    }
    return {tokens.end() - count, tokens.end()};
  }

 private:
  Request request_;
};

// Plays the executor and the engine. Plans run only when they are committed, so a block or seat
// that is reused too early shows.
class Simulation final : public Scheduler::Listener {
 public:
  Simulation(const SchedulerOptions& options, size_t depth)
      : options_(options), depth_(depth), scheduler_(options, *this) {}

  // The request is stopped after `results` results, if it has that many.
  void Add(const Request& request, size_t results = SIZE_MAX) {
    std::vector<TokenId> tokens = request.prompt;
    std::deque<ScoredToken>& expected = expected_[next_id_];
    const size_t end = tokens.size() + request.max_new_tokens;
    // LongRoPE goes by the tokens that a step has read, or by a given text's whole length.
    const size_t given =
        request.scores_as_sampled ? 0 : tokens.size() + (request.candidates.empty() ? 0 : 1);
    const auto expect = [&](size_t at, TokenId target) {
      const bool is_long = std::cmp_greater(std::max(at, given), options_.longest_short_sequence);
      expected.push_back(
          ResultWith(is_long, std::span(tokens).first(at), target, request.random_stream));
    };
    for (size_t at = tokens.size() - request.scored_prompt_tokens;
         at < end && expected.size() < results; ++at) {
      expect(at, at < tokens.size() ? tokens[at] : kSample);
      if (at == tokens.size()) tokens.push_back(expected.back().id);
    }
    for (const TokenId candidate : request.candidates) {
      if (expected.size() < results) expect(tokens.size(), candidate);
    }
    if (request.guide != nullptr) guided_.insert(request.random_stream);
    ASSERT_OK(scheduler_.Add(next_id_++, request));
  }

  void CancelOne(std::mt19937& random) {
    if (expected_.empty()) return;
    const auto victim = std::next(expected_.begin(), random() % expected_.size());
    scheduler_.Cancel(victim->first);
    started_.erase(victim->first);
    expected_.erase(victim);
  }

  void CancelAll() {
    scheduler_.CancelAll();
    started_.clear();
    expected_.clear();
  }

  void Step() {
    while (queue_.size() < depth_) {
      StepPlan plan;
      scheduler_.Plan(plan, share);
      if (plan.tokens.empty()) break;
      ASSERT_LE(plan.tokens.size(), options_.max_batch_tokens);
      ASSERT_LE(plan.logits.size(), options_.max_batch_tokens);
      computed_tokens += std::ssize(plan.tokens);
      plan_sizes.push_back(plan.tokens.size());
      most_blocks_in_use = std::max(most_blocks_in_use, scheduler_.blocks_in_use());
      most_running = std::max(most_running, scheduler_.running());
      restores += std::ssize(plan.restores);
      most_in_flight = std::max(most_in_flight, queue_.size() + 1);
      for (const PlannedToken& token : plan.tokens) shared_spans += token.shared_spans;
      queue_.push_back(std::move(plan));
      const bool awaits_results = scheduler_.masks_await_results();
      while (awaits_results && queue_.size() > 1) CommitOldest();
      MakeMasks();
      if (awaits_results) return;
    }
    ASSERT_TRUE(!queue_.empty() || expected_.empty()) << "the scheduler is stuck";
    if (!queue_.empty()) CommitOldest();
  }

  void Finish() {
    while ((!expected_.empty() || !queue_.empty()) && !::testing::Test::HasFailure()) Step();
    EXPECT_EQ(scheduler_.blocks_in_use(), 0);
  }

  Scheduler& scheduler() { return scheduler_; }

  int32_t share = INT32_MAX;  // of a cohort's step
  int64_t computed_tokens = 0;
  int64_t restores = 0;
  int64_t shared_spans = 0;
  int64_t masks = 0;
  int64_t cached_tokens = 0;
  int64_t most_blocks_in_use = 0;
  size_t most_running = 0;
  size_t most_in_flight = 0;
  std::vector<RequestId> start_order;
  std::vector<size_t> plan_sizes;
  std::vector<size_t> running_at_start;  // for each request, how many others were running

 private:
  void CommitOldest() {
    std::vector<ScoredToken> results = Execute(queue_.front(), masks_.front());
    queue_.pop_front();
    masks_.pop_front();
    scheduler_.Commit({results, 1});
  }

  // In place of a mask, the tokens that it would follow.
  void MakeMasks() {
    std::vector<std::vector<TokenId>>& made = masks_.emplace_back(scheduler_.masks());
    for (const MaskJob& job : scheduler_.MaskJobs()) {
      std::vector<TokenId> tokens = static_cast<ForcingGuide*>(job.guide)->prompt();
      tokens.insert(tokens.end(), job.generated.begin(), job.generated.end());
      for (size_t drafted = 0;; tokens.push_back(job.draft[drafted++])) {
        made.at(job.first_mask + drafted) = tokens;
        if (drafted == job.draft.size()) break;
      }
    }
  }

  Record& OnStart(RequestId id, int32_t cached) override {
    cached_tokens += cached;
    start_order.push_back(id);
    running_at_start.push_back(started_.size());
    const auto [entry, is_new] = started_.emplace(id, Record{id});
    EXPECT_TRUE(is_new);
    return entry->second;
  }

  bool OnResult(Record& record, bool, std::span<const ScoredToken> result) override {
    const RequestId id = record.id;
    std::deque<ScoredToken>& expected = expected_.at(id);
    EXPECT_EQ(result[0].id, expected.front().id);
    EXPECT_EQ(result[0].logprob, expected.front().logprob);
    expected.pop_front();
    if (!expected.empty()) return true;
    expected_.erase(id);
    started_.erase(id);
    return false;
  }

  std::vector<ScoredToken> Execute(const StepPlan& plan,
                                   const std::vector<std::vector<TokenId>>& made) {
    const int block_size = options_.block_size;
    std::set<std::pair<int, int>> updated;
    for (const BlockUpdate& update : plan.block_updates) {
      const int table = update.seat / (options_.max_batch_size + 1);
      EXPECT_LT(table, options_.tables.device_tables());
      EXPECT_LT(update.seat % (options_.max_batch_size + 1), options_.max_batch_size);
      EXPECT_LT(update.block,
                table < options_.tables.DeviceTable(0) ? options_.id_blocks : options_.blocks);
      EXPECT_TRUE(updated.emplace(update.seat, update.index).second);
      tables_[{update.seat, update.index}] = update.block;
    }
    const auto slot = [&](int seat, int position) {
      return tables_.at({seat, position / block_size}) * block_size + position % block_size;
    };
    for (const PlannedToken& token : plan.tokens) {
      EXPECT_EQ(token.cache_slot, slot(token.seat, token.position));
      EXPECT_TRUE(token.id != kLastSampled || options_.micro_batches == 1);
      cache_[token.cache_slot].id =
          token.id == kLastSampled ? last_sampled_.at(token.seat) : token.id;
    }
    const auto history = [&](const PlannedToken& token) {
      std::vector<TokenId> ids;
      for (int at = 0; at <= token.position; ++at)
        ids.push_back(cache_.at(slot(token.seat, at)).id);
      return ids;
    };
    // Keys depend on all that came before them.
    for (const PlannedToken& token : plan.tokens)
      cache_[token.cache_slot].key = Digest(history(token), IsLong(token));
    if (options_.tables.windows().back() > 0) RunWindows(plan);
    for (size_t i = 0; i < plan.tokens.size(); ++i) {
      for (int at = 0; at < plan.tokens[i].shared_spans * kAttentionSpan; ++at) {
        EXPECT_EQ(cache_.at(slot(plan.tokens[i].seat, at)).key,
                  cache_.at(slot(plan.tokens.at(i - 1).seat, at)).key);
      }
    }
    if (options_.recurrent) RunRecurrence(plan);
    std::vector<ScoredToken> results;
    for (const LogitsRequest& request : plan.logits) {
      const PlannedToken& token = plan.tokens[request.token_index];
      const std::vector<TokenId> ids = history(token);
      uint64_t key = IsLong(token);
      for (int at = 0; at <= token.position; ++at)
        EXPECT_EQ(cache_[slot(token.seat, at)].key, key = MixKey(key, ids[at]));
      results.push_back(ResultWith(IsLong(token) > 0, ids, request.target, request.random_stream));
      EXPECT_EQ(request.mask != kNoMask,
                request.target == kSample && guided_.contains(request.random_stream));
      // A sequence that has ended gets no mask, and its result is dropped.
      if (request.mask != kNoMask && made.at(request.mask) != ids) results.back().logprob = -1;
      masks += request.mask != kNoMask ? 1 : 0;
      if (request.target == kSample) last_sampled_[token.seat] = results.back().id;
    }
    return results;
  }

  uint64_t IsLong(const PlannedToken& token) const {
    return FrequencyRow(token, options_.longest_short_sequence, /*rows=*/2);
  }

  // All tables write into one memory. Each token must then find in it all that it sees.
  void RunWindows(const StepPlan& plan) {
    const CacheTables& tables = options_.tables;
    const auto slot = [&](int device_table, int seat, int position) {
      const int row = TableRow(device_table, seat, options_.max_batch_size);
      const int size = options_.block_size;
      return tables_.at({row, position / size}) * size + position % size;
    };
    for (const PlannedToken& token : plan.tokens) {
      for (int table = 0; table < tables.count; ++table) {
        memory_[slot(tables.DeviceTable(table), token.seat, token.position)] =
            MixKey(cache_.at(token.cache_slot).key, table);
      }
    }
    for (size_t last = 0, first = 0; last < plan.tokens.size(); ++last) {
      if (!EndsRun(plan.tokens, last)) continue;
      const int start = plan.tokens[std::exchange(first, last + 1)].position;
      const PlannedToken& token = plan.tokens[last];
      for (int table = 0; table < tables.count; ++table) {
        const int window = tables.window_of[table];
        for (int at = window > 0 ? std::max(start + 1 - window, 0) : 0; at <= token.position;
             ++at) {
          ASSERT_EQ(memory_.at(slot(tables.DeviceTable(table), token.seat, at)),
                    MixKey(cache_.at(slot(0, token.seat, at)).key, table));
        }
      }
    }
  }

  // A seat's state is a digest of the tokens that it has seen, so it must equal the latest's key.
  void RunRecurrence(const StepPlan& plan) {
    for (const StateCopy copy : plan.restores) states_[copy.seat] = snapshots_.at(copy.snapshot);
    for (const StateCopy copy : plan.rollback_saves) {
      EXPECT_TRUE(Range(0, options_.rollback_states).contains(copy.snapshot - options_.snapshots));
      snapshots_[copy.snapshot] = states_.at(copy.seat);
    }
    for (const PlannedToken& token : plan.tokens) {
      const Slot& slot = cache_[token.cache_slot];
      uint64_t& state = states_[token.seat];
      state = MixKey(token.position == 0 ? IsLong(token) : state, slot.id);
      EXPECT_EQ(state, slot.key);
    }
    for (const StateCopy copy : plan.saves) {
      EXPECT_LT(copy.snapshot, options_.snapshots);
      snapshots_[copy.snapshot] = states_.at(copy.seat);
    }
  }

  struct Slot {
    TokenId id;
    uint64_t key;
  };

  SchedulerOptions options_;
  size_t depth_;
  Scheduler scheduler_;
  RequestId next_id_ = 0;
  std::map<RequestId, std::deque<ScoredToken>> expected_;
  std::map<RequestId, Record> started_;
  std::deque<StepPlan> queue_;
  std::deque<std::vector<std::vector<TokenId>>> masks_;  // for each of those
  std::set<uint64_t> guided_;  // the random streams of requests with a guide
  std::map<std::pair<int, int>, int> tables_;
  std::map<int, Slot> cache_;  // by the first table
  std::map<int, uint64_t> memory_;
  std::map<int, TokenId> last_sampled_;
  std::map<int, uint64_t> states_;
  std::map<int, uint64_t> snapshots_;
};

inline constexpr SchedulerOptions kRoomy{.max_batch_size = 4,
                                         .max_batch_tokens = 50,
                                         .block_size = 4,
                                         .blocks = 500,
                                         .idle_block_allowance = 500};

inline Request QuestionAbout(int document, int question) {
  Request request{.prompt = std::vector<TokenId>(120, document), .max_new_tokens = 3};
  request.prompt.push_back(10 + question);
  return request;
}

inline CacheTables TablesWith(const std::vector<int>& windows) {
  CacheTables tables{.count = static_cast<int>(windows.size())};
  std::ranges::copy(windows, tables.window_of.begin());
  return tables;
}

}  // namespace chorus
