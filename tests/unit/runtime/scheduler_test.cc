#include "runtime/engine/scheduler.h"

#include <map>
#include <random>
#include <set>

#include "runtime/engine/job_order.h"
#include "tests/support/matchers.h"

namespace chorus {
namespace {

constexpr int kVocabSize = 3;  // small, so that prefixes are often shared by chance

// Stands for a model: a hash of the whole history, which any wrong or stale slot changes.
uint64_t Digest(std::span<const TokenId> history, uint64_t stream) {
  for (const TokenId id : history) stream = MixKey(stream, id);
  return stream;
}

ScoredToken ResultAfter(std::span<const TokenId> history, TokenId target, uint64_t stream) {
  const uint64_t digest = Digest(history, stream);
  // Most rows mostly repeat themselves, as drafts need.
  const bool repeats = stream % 4 > 0 && history.size() >= 5 && (digest >> 8) % 8 > 0;
  const TokenId sample =
      repeats ? history[history.size() - 5] : static_cast<TokenId>(digest % kVocabSize);
  return {target == kSample ? sample : target, static_cast<float>(digest >> 44)};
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
    for (size_t at = tokens.size() - request.scored_prompt_tokens;
         at < end && expected.size() < results; ++at) {
      expected.push_back(ResultAfter(std::span(tokens).first(at),
                                     at < tokens.size() ? tokens[at] : kSample,
                                     request.random_stream));
      if (at == tokens.size()) tokens.push_back(expected.back().id);
    }
    for (const TokenId candidate : request.candidates) {
      if (expected.size() < results)
        expected.push_back(ResultAfter(tokens, candidate, request.random_stream));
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

  Record& OnStart(RequestId id, int32_t) override {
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
    for (const BlockUpdate& update : plan.block_updates) {
      EXPECT_LT(update.seat, options_.max_batch_size);
      EXPECT_LT(update.block, options_.blocks);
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
      cache_[token.cache_slot].key = Digest(history(token), 0);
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
      uint64_t key = 0;
      for (int at = 0; at <= token.position; ++at)
        EXPECT_EQ(cache_[slot(token.seat, at)].key, key = MixKey(key, ids[at]));
      results.push_back(ResultAfter(ids, request.target, request.random_stream));
      EXPECT_EQ(request.mask != kNoMask,
                request.target == kSample && guided_.contains(request.random_stream));
      // A sequence that has ended gets no mask, and its result is dropped.
      if (request.mask != kNoMask && made.at(request.mask) != ids) results.back().logprob = -1;
      masks += request.mask != kNoMask ? 1 : 0;
      if (request.target == kSample) last_sampled_[token.seat] = results.back().id;
    }
    return results;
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
      state = MixKey(token.position == 0 ? 0 : state, slot.id);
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
  std::map<int, Slot> cache_;
  std::map<int, TokenId> last_sampled_;
  std::map<int, uint64_t> states_;
  std::map<int, uint64_t> snapshots_;
};

Request RandomRequest(int longest_prompt, int most_tokens, int step_tokens, std::mt19937& random) {
  Request request{.random_stream = random(),
                  .will_be_continued = random() % 8 == 0,
                  .is_continuation = random() % 8 == 0};
  const int length = 1 + static_cast<int>(random() % longest_prompt);
  const int shared = static_cast<int>(random() % (length + 1));
  for (int at = 0; at < length; ++at)
    request.prompt.push_back((at < shared ? at : random()) % kVocabSize);
  request.scored_prompt_tokens = random() % 4 == 0 ? static_cast<int>(random() % length) : 0;
  if (random() % 5 == 0) {
    request.candidates.resize(1 + random() % step_tokens);
    for (TokenId& candidate : request.candidates) candidate = random() % kVocabSize;
    return request;
  }
  request.max_new_tokens = static_cast<int>(random() % (most_tokens + 2 - length));
  if (request.scored_prompt_tokens == 0)
    request.max_new_tokens = std::max(request.max_new_tokens, 1);
  if (request.random_stream % 7 < 2) request.guide = std::make_shared<ForcingGuide>(request);
  return request;
}

TEST(Scheduler, EveryRequestGetsTheResultsThatItWouldGetAlone) {
  WorkCounts counts;
  int64_t restores = 0;
  int64_t masks = 0;
  for (int seed = 0; seed < 1500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto upto = [&](int most) { return 1 + static_cast<int>(random() % most); };
    const SchedulerOptions options{.max_batch_size = upto(8),
                                   .max_batch_tokens = upto(40),
                                   .block_size = upto(6),
                                   .blocks = upto(30),
                                   .idle_block_allowance = upto(10),
                                   .static_batches = upto(4) == 1,
                                   .chunked_prefill = upto(4) > 1,
                                   .prefix_cache = upto(4) > 1 || seed % 5 >= 3,
                                   .micro_batches = seed % 2 == 0 ? 1 : upto(4),
                                   .snapshots = seed % 5 < 3 ? 0 : upto(4),
                                   .rollback_states = upto(3) - 1,
                                   .drafts = {.step_tokens = seed % 3 == 0 ? 0 : upto(20),
                                              .forced_step_tokens = seed % 3 == 0 ? 0 : seed % 31},
                                   .full_step_tokens = upto(10) - 1};
    Simulation simulation(options, upto(3));
    if (seed % 7 == 0) simulation.share = 1 + seed % 11;
    const int most_tokens = std::min<int>(40, simulation.scheduler().CacheTokens());
    const int longest_prompt =
        std::min(most_tokens, options.chunked_prefill ? 25 : options.max_batch_tokens);
    for (int event = 0; event < 80; ++event) {
      const int kind = upto(20);
      if (kind <= 6) {
        simulation.Add(RandomRequest(longest_prompt, most_tokens, options.max_batch_tokens, random),
                       upto(50));
      }
      if (kind == 7) simulation.CancelOne(random);
      if (kind == 8 && upto(10) == 1) simulation.CancelAll();
      if (kind > 7) simulation.Step();
    }
    simulation.Finish();
    counts += simulation.scheduler().counts();
    EXPECT_EQ(simulation.scheduler().counts().computed_tokens, simulation.computed_tokens);
    EXPECT_EQ(simulation.scheduler().waiting_tokens(), 0);
    restores += simulation.restores;
    masks += simulation.masks;
  }
  EXPECT_GT(counts.preemptions, 500);
  EXPECT_GT(counts.accepted_tokens, 5000);
  EXPECT_GT(counts.drafted_tokens - counts.accepted_tokens, 5000);
  EXPECT_GT(restores, 500);
  EXPECT_GT(masks, 5000);
}

constexpr SchedulerOptions kRoomy{.max_batch_size = 4,
                                  .max_batch_tokens = 50,
                                  .block_size = 4,
                                  .blocks = 500,
                                  .idle_block_allowance = 500};

TEST(Scheduler, ComputesAPrefixOnceThoughItIsStillInFlight) {
  Simulation simulation(kRoomy, 2);
  for (int i = 0; i < 9; ++i) {
    Request request{.prompt = std::vector<TokenId>(120, 1), .max_new_tokens = 1};
    request.prompt.push_back(10 + i);
    simulation.Add(request);
  }
  simulation.Finish();
  EXPECT_EQ(simulation.computed_tokens, 120 + 9);
}

Request QuestionAbout(int document, int question) {
  Request request{.prompt = std::vector<TokenId>(120, document), .max_new_tokens = 3};
  request.prompt.push_back(10 + question);
  return request;
}

TEST(Scheduler, ARecurrentModelComputesEachDocumentOnce) {
  for (const bool static_batches : {false, true}) {
    SchedulerOptions options = kRoomy;
    options.snapshots = 3;
    options.static_batches = static_batches;
    Simulation simulation(options, 2);
    for (int i = 0; i < 18; ++i) simulation.Add(QuestionAbout(i % 3, i));
    simulation.Finish();
    EXPECT_EQ(simulation.computed_tokens, 3 * 120 + 18 * 3);
  }
}

TEST(Scheduler, MoreDocumentsThanSnapshotsAreStillComputedOnce) {
  for (const int step_tokens : {50, 2000}) {
    SchedulerOptions options = kRoomy;
    options.snapshots = 2;
    options.max_batch_size = 12;
    options.max_batch_tokens = step_tokens;
    Simulation simulation(options, 2);
    for (int i = 0; i < 30; ++i) simulation.Add(QuestionAbout(i % 10, i));
    simulation.Finish();
    EXPECT_EQ(simulation.computed_tokens, 10 * 120 + 30 * 3);
  }
}

TEST(Scheduler, ARecurrentModelSharesAPromptAmongItsSamples) {
  SchedulerOptions options = kRoomy;
  options.snapshots = 1;
  Simulation simulation(options, 2);
  for (int i = 0; i < 4; ++i) simulation.Add(QuestionAbout(0, 0));
  simulation.Finish();
  EXPECT_EQ(simulation.computed_tokens, 120 + 4 * 3);
}

// Nothing says where to take a snapshot until a second row has come.
TEST(Scheduler, ARecurrentModelComputesADocumentTwiceIfItsRowsComeOneByOne) {
  SchedulerOptions options = kRoomy;
  options.snapshots = 1;
  Simulation simulation(options, 2);
  for (int i = 0; i < 5; ++i) {
    simulation.Add(QuestionAbout(0, i));
    simulation.Finish();
  }
  EXPECT_EQ(simulation.computed_tokens, 2 * 120 + 5 * 3);
}

TEST(Scheduler, ARecurrentModelKeepsAPromptThatWillBeContinued) {
  SchedulerOptions options = kRoomy;
  options.snapshots = 1;
  Simulation simulation(options, 2);
  simulation.Add(
      {.prompt = std::vector<TokenId>(120, 0), .max_new_tokens = 1, .will_be_continued = true});
  simulation.Finish();
  for (int i = 0; i < 5; ++i) simulation.Add(QuestionAbout(0, i));
  simulation.Finish();
  EXPECT_EQ(simulation.computed_tokens, 120 + 5 * 3);
}

TEST(Scheduler, AStaticBatchRunsToItsEndAndADynamicOneIsRefilled) {
  for (const bool static_batches : {true, false}) {
    SchedulerOptions options = kRoomy;
    options.static_batches = static_batches;
    Simulation simulation(options, 1);
    for (int i = 0; i < 6; ++i)
      simulation.Add({.prompt = std::vector<TokenId>(20, i), .max_new_tokens = 20 - 3 * i});
    simulation.Finish();
    const std::vector<size_t> fixed = {0, 1, 2, 3, 0, 1};
    const std::vector<size_t> refilled = {0, 1, 2, 3, 3, 3};
    EXPECT_EQ(simulation.running_at_start, static_batches ? fixed : refilled);
  }
}

TEST(Scheduler, SpreadsDecodingRowsEvenlyOverAPipeline) {
  SchedulerOptions options = kRoomy;
  options.max_batch_size = 12;
  options.micro_batches = 3;
  Simulation simulation(options, 3);
  // All twelve start in one plan.
  for (int i = 0; i < 12; ++i) simulation.Add({.prompt = {i, i}, .max_new_tokens = 20});
  for (int step = 0; step < 30; ++step) simulation.Step();
  EXPECT_EQ(simulation.plan_sizes.size(), 30 + 2);
  EXPECT_THAT(std::span(simulation.plan_sizes).subspan(1), ::testing::Each(4));
  simulation.Finish();
}

TEST(Scheduler, ComputesEachDocumentOnceInACacheThatHoldsOne) {
  SchedulerOptions options = kRoomy;
  options.blocks = 45;
  Simulation simulation(options, 2);
  for (int i = 0; i < 60; ++i) simulation.Add(QuestionAbout(i % 6, i));
  simulation.Finish();
  EXPECT_EQ(simulation.computed_tokens, 6 * 120 + 60 * 3);
}

TEST(Scheduler, StartsLongRowsFirstAndKeepsAPrefixTogether) {
  Simulation simulation(kRoomy, 1);
  for (const auto& [document, new_tokens] : {std::pair{0, 5}, {1, 2}, {2, 5}, {1, 9}, {3, 7}}) {
    simulation.Add({.prompt = std::vector<TokenId>(9, document), .max_new_tokens = new_tokens});
  }
  simulation.Finish();
  EXPECT_THAT(simulation.start_order, ::testing::ElementsAre(3, 1, 4, 0, 2));
}

TEST(Scheduler, AShortRowIsNotPassedOverForEver) {
  Simulation simulation(kRoomy, 1);
  simulation.Add({.prompt = {0}, .max_new_tokens = 1});
  for (int step = 0; step < 60; ++step) {
    while (simulation.scheduler().waiting() < 20)
      simulation.Add({.prompt = {1}, .max_new_tokens = 3});
    simulation.Step();
  }
  EXPECT_THAT(std::span(simulation.start_order).first(20), ::testing::Contains(0));
}

TEST(Scheduler, SpreadsPromptsOverTheStepsThatMustRunAnyway) {
  std::vector<size_t> sizes[2];
  for (const int full_step : {0, 1}) {
    SchedulerOptions options = kRoomy;
    options.max_batch_size = 20;
    options.full_step_tokens = full_step;
    Simulation simulation(options, 1);
    simulation.Add({.prompt = {0}, .max_new_tokens = 40});
    for (int i = 1; i < 20; ++i)
      simulation.Add({.prompt = std::vector<TokenId>(15, i), .max_new_tokens = 2});
    simulation.Finish();
    sizes[full_step] = simulation.plan_sizes;
  }
  EXPECT_EQ(sizes[0].size(), 40);
  EXPECT_EQ(sizes[1].size(), 40);
  EXPECT_GT(std::ranges::count(sizes[0], 1), 30);
  EXPECT_LT(std::ranges::count(sizes[1], 1), 5);
}

TEST(Scheduler, SaysWhichSpansNeighboursShare) {
  SchedulerOptions options = kRoomy;
  options.max_batch_tokens = 2000;
  Simulation simulation(options, 1);
  for (const int shared : {600, 600, 300, 0}) {
    Request request{.prompt = std::vector<TokenId>(shared, 1), .max_new_tokens = 3};
    request.prompt.resize(shared + 10, 2 + static_cast<TokenId>(simulation.scheduler().waiting()));
    simulation.Add(request);
  }
  simulation.Finish();
  EXPECT_EQ(simulation.shared_spans, 3 * (2 + 1));
}

TEST(Scheduler, DraftsSaveStepsOnEveryKindOfLayout) {
  for (const auto& [stages, depth] : {std::pair{1, 1}, {1, 2}, {3, 3}}) {
    for (const bool recurrent : {false, true}) {
      SchedulerOptions options = kRoomy;
      options.micro_batches = stages;
      options.recurrent = recurrent;
      options.rollback_states = 1;
      options.drafts = {.step_tokens = 6, .least_chance = 0.25F};
      Simulation simulation(options, depth);
      simulation.Add({.prompt = {3, 4, 5, 6, 7}, .max_new_tokens = 300, .random_stream = 1});
      simulation.Finish();
      EXPECT_LT(simulation.plan_sizes.size(), 230) << stages << depth << recurrent;
      EXPECT_LE(std::ranges::max(simulation.plan_sizes), 6);
    }
  }
}

TEST(Scheduler, DraftsThatWouldMissLeaveTheStepsOverlapped) {
  SchedulerOptions options = kRoomy;
  options.drafts = {.step_tokens = 6, .least_chance = 0.6F};
  Simulation simulation(options, 2);
  simulation.Add({.prompt = {0}, .max_new_tokens = 1000, .random_stream = 0});  // never repeats
  simulation.Finish();
  EXPECT_LT(simulation.scheduler().counts().drafted_tokens, 100);
  EXPECT_EQ(simulation.most_in_flight, 2);
}

TEST(Scheduler, AFullStepHasNoDrafts) {
  SchedulerOptions options = kRoomy;
  options.drafts = {.step_tokens = 4};
  Simulation simulation(options, 1);
  for (int i = 0; i < 4; ++i)
    simulation.Add({.prompt = {i}, .max_new_tokens = 50, .random_stream = 1});
  simulation.Finish();
  EXPECT_EQ(simulation.scheduler().counts().drafted_tokens, 0);
}

TEST(JobOrder, KeepsEveryPrefixTogetherAndStartsWithTheLongestRow) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<std::vector<Waypoint>> paths(1 + random() % 30);
    std::vector<RowToOrder> rows;
    for (std::vector<Waypoint>& path : paths) {
      std::vector<TokenId> tokens(random() % 6);
      for (TokenId& token : tokens) token = random() % 2;
      path = WaypointsOf(tokens, 1);
      rows.push_back({path, static_cast<int64_t>(random() % 5)});
    }
    const std::vector<int32_t> order = JobOrder(rows);
    ASSERT_EQ(std::set(order.begin(), order.end()).size(), rows.size());
    EXPECT_EQ(rows[order[0]].steps, std::ranges::max(rows, {}, &RowToOrder::steps).steps);
    std::map<Waypoint, size_t> last_seen;
    for (size_t place = 0; place < order.size(); ++place) {
      for (const Waypoint waypoint : paths[order[place]]) {
        const auto [seen, is_new] = last_seen.try_emplace(waypoint, place);
        ASSERT_TRUE(is_new || ++seen->second == place) << trial;
      }
    }
  }
}

TEST(Scheduler, RefusesPromptsThatCouldNeverRun) {
  SchedulerOptions options = kRoomy;
  options.chunked_prefill = false;
  Simulation simulation(options, 1);
  EXPECT_ERROR(simulation.scheduler().Add(0, {.prompt = std::vector<TokenId>(2001)}),
               "--kv-cache-buffer-size-gb");
  EXPECT_ERROR(simulation.scheduler().Add(1, {.prompt = std::vector<TokenId>(51)}),
               "--max-batch-tokens");
}

TEST(BlockPool, EvictsTheLongestIdleAndGrowsOnlyPastItsAllowance) {
  BlockPool pool(/*blocks=*/100, /*block_size=*/1, /*idle_allowance=*/3);
  for (TokenId token = 0; token < 50; ++token) {
    const BlockId block = pool.Allocate();
    EXPECT_LE(block, 3);
    pool.Publish(block, kEmptyPrefix, {&token, 1});
    pool.Release(block);
  }
  for (TokenId token = 0; token < 50; ++token)
    EXPECT_EQ(pool.Find(kEmptyPrefix, {&token, 1}).has_value(), token >= 46);
}

}  // namespace
}  // namespace chorus
