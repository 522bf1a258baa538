#include "runtime/engine/scheduler.h"

#include <map>
#include <random>
#include <set>

#include "runtime/engine/job_order.h"
#include "tests/support/matchers.h"
#include "tests/unit/runtime/scheduler_simulation.h"

namespace chorus {
namespace {

Request RandomRequest(int longest_prompt, int most_tokens, int step_tokens, std::mt19937& random) {
  Request request{.random_stream = random(),
                  .will_be_continued = random() % 8 == 0,
                  .is_continuation = random() % 8 == 0};
  const int length = 1 + static_cast<int>(random() % longest_prompt);
  const int shared = static_cast<int>(random() % (length + 1));
  for (int at = 0; at < length; ++at)
    request.prompt.push_back((at < shared ? at : random()) % kVocabSize);
  request.scored_prompt_tokens = random() % 4 == 0 ? static_cast<int>(random() % length) : 0;
  request.scores_as_sampled = request.random_stream % 3 == 0;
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

// Up to four tables, with or without a full one, and room for at least a token.
void AddWindows(SchedulerOptions& options, std::mt19937& random) {
  std::vector<int> windows(1 + random() % 4);
  for (int& window : windows) window = 1 + static_cast<int>(random() % 4 * (random() % 12));
  std::ranges::sort(windows, std::greater());
  std::fill_n(windows.begin(), random() % windows.size(), 0);
  options.tables = TablesWith(windows);
  options.blocks = std::max<int64_t>(options.blocks * options.tables.count * 2 / 3, windows.size());
  options.id_blocks = options.max_batch_size * CeilDiv(41, options.block_size);
}

struct Keys {
  bool windows;
  bool long_rope;
};

class RandomJobs : public ::testing::TestWithParam<Keys> {};

TEST_P(RandomJobs, EveryRequestGetsTheResultsThatItWouldGetAlone) {
  WorkCounts counts;
  int64_t restores = 0;
  int64_t masks = 0;
  int64_t cached_tokens = 0;
  for (int seed = 0; seed < 1500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto upto = [&](int most) { return 1 + static_cast<int>(random() % most); };
    SchedulerOptions options{.max_batch_size = upto(8),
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
    if (GetParam().windows) AddWindows(options, random);
    if (GetParam().long_rope) options.longest_short_sequence = upto(25);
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
    cached_tokens += simulation.cached_tokens;
  }
  EXPECT_GT(counts.preemptions, GetParam().windows ? 300 : 500);  // windows stop growing
  EXPECT_GT(counts.accepted_tokens, 5000);
  EXPECT_GT(counts.drafted_tokens - counts.accepted_tokens, 5000);
  EXPECT_GT(restores, 500);
  EXPECT_GT(masks, 5000);
  EXPECT_GT(cached_tokens, 5000);
}

INSTANTIATE_TEST_SUITE_P(Scheduler, RandomJobs,
                         ::testing::Values(Keys{false, false}, Keys{true, false}, Keys{false, true},
                                           Keys{true, true}),
                         [](const auto& test) {
                           return std::string(test.param.windows ? "Windows" : "Full") +
                                  (test.param.long_rope ? "LongRope" : "");
                         });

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

TEST(Scheduler, LongRopeComputesARowAgainWhenItPassesTheLimit) {
  SchedulerOptions options = kRoomy;
  options.longest_short_sequence = 20;
  // The last token is never read, so the first of these stays short.
  for (const auto& [new_tokens, computed] : {std::pair{11, 20}, {12, 20 + 21}, {30, 20 + 39}}) {
    Simulation simulation(options, 2);
    simulation.Add({.prompt = std::vector<TokenId>(10, 1), .max_new_tokens = new_tokens});
    simulation.Finish();
    EXPECT_EQ(simulation.computed_tokens, computed);
    EXPECT_EQ(simulation.scheduler().counts().preemptions, 0);
  }
}

TEST(Scheduler, LongRopeSharesPrefixesOnlyWithinEachKind) {
  SchedulerOptions options = kRoomy;
  options.longest_short_sequence = 130;
  Simulation simulation(options, 2);
  for (int i = 0; i < 6; ++i) {
    Request request = QuestionAbout(0, i);
    if (i % 2 == 1) request.prompt.resize(141, 2);
    simulation.Add(request);
  }
  simulation.Finish();
  EXPECT_EQ(simulation.computed_tokens, 2 * 120 + 3 * 3 + 3 * 23);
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
