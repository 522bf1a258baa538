// Sliding windows: how caches share memory, and what the scheduler saves and keeps.
#include "runtime/engine/cache_layout.h"
#include "tests/unit/runtime/scheduler_simulation.h"

namespace chorus {
namespace {

constexpr TableLimits kLongContext{.block_size = 16, .max_sequence_length = 131072, .seats = 512};

// Every `period`th layer is a full one.
std::vector<CacheNeed> Layers(Range layers, int period, CacheNeed windowed, int full_bytes) {
  std::vector<CacheNeed> needs;
  for (int64_t layer = layers.begin; layer < layers.end; ++layer)
    needs.push_back((layer + 1) % period == 0 ? CacheNeed{0, full_bytes} : windowed);
  return needs;
}

int64_t BytesWithoutWindows(std::span<const CacheNeed> needs, int64_t tokens) {
  int64_t bytes = 0;
  for (const CacheNeed& need : needs) bytes += need.slot_bytes * tokens;
  return bytes;
}

// Of what a sequence would take if every layer kept all its positions.
double ShareTaken(std::span<const CacheNeed> needs, const CacheTables& tables, int64_t tokens) {
  const int64_t slot = LayOutCaches(needs, tables, kLongContext.max_sequence_length).slot_bytes();
  return 1.0 * tables.BlocksFor(tokens, 16) * 16 * slot / BytesWithoutWindows(needs, tokens);
}

TEST(CacheLayout, GemmaTakesUnderAQuarterAt32kAndNoMoreForShortRows) {
  for (const int layers : {18, 26, 34, 48, 62}) {  // Gemma 3's sizes
    const std::vector<CacheNeed> needs = Layers({0, layers}, 6, {1024, 4096}, 4096);
    const CacheTables tables = ChooseTables({needs}, kLongContext);
    EXPECT_LT(ShareTaken(needs, tables, 32768), 0.25) << layers;
    EXPECT_EQ(ShareTaken(needs, tables, 512), 1) << layers;
  }
}

TEST(CacheLayout, LayersOfDifferentWidthsShareBlocks) {
  // 16 heads of 256 beside 4 of 512, in bf16 and in 8 bits with their scales.
  for (const auto& [windowed, full] : {std::pair{16384, 8192}, {8320, 4128}}) {
    const std::vector<CacheNeed> needs = Layers({0, 60}, 6, {1024, windowed}, full);
    const CacheTables tables = ChooseTables({needs}, kLongContext);
    EXPECT_LT(ShareTaken(needs, tables, 32768), 0.15);
    EXPECT_LT(ShareTaken(needs, tables, 512), 1.005);
  }
}

TEST(CacheLayout, StagesWithDifferentLayersTakeTheSameTables) {
  std::vector<std::vector<CacheNeed>> stages(4);
  for (int stage = 0; stage < 4; ++stage)
    stages[stage] = Layers(Share(62, stage, 4), 6, {1024, 4096}, 4096);
  const CacheTables tables = ChooseTables(stages, kLongContext);
  // The stages with 16 layers decide how much the cache holds.
  EXPECT_EQ(ShareTaken(stages[1], tables, 512), 1);
  for (const auto& needs : stages) EXPECT_LT(ShareTaken(needs, tables, 32768), 0.25);
}

TEST(CacheLayout, OneTableServesLayersThatAreAlikeOrCannotShare) {
  const auto windows_for = [](const std::vector<CacheNeed>& needs, const TableLimits& limits) {
    const CacheTables tables = ChooseTables({needs}, limits);
    return std::vector(tables.windows().begin(), tables.windows().end());
  };
  using ::testing::ElementsAre;
  EXPECT_THAT(windows_for({{0, 64}, {0, 256}}, kLongContext), ElementsAre(0));
  EXPECT_THAT(windows_for({{4096, 64}, {4096, 64}}, kLongContext), ElementsAre(4096));
  EXPECT_THAT(windows_for({{131072, 64}, {0, 64}}, kLongContext), ElementsAre(0));
  EXPECT_THAT(windows_for({{128, 64}, {0, 64, 16, false}}, kLongContext), ElementsAre(0));
  // Their ids could not be numbered.
  EXPECT_THAT(windows_for({{4096, 64}}, {16, 131072, /*seats=*/65536}), ElementsAre(0));
}

TEST(CacheLayout, NoTwoCachesOfATableOverlapAndEachKeepsItsWindow) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<std::vector<CacheNeed>> ranks(1 + random() % 3);
    for (std::vector<CacheNeed>& needs : ranks) {
      needs.resize(random() % 12);
      for (CacheNeed& need : needs)
        need = {static_cast<int>(random() % 4 * 100), static_cast<int>(4 << random() % 9) + 4};
    }
    const CacheTables tables = ChooseTables(ranks, kLongContext);
    for (const std::vector<CacheNeed>& needs : ranks) {
      const CacheLayout layout = LayOutCaches(needs, tables, kLongContext.max_sequence_length);
      std::set<std::tuple<int, int, int>> taken;
      for (size_t i = 0; i < needs.size(); ++i) {
        const auto [table, lane, offset] = layout.places[i];
        ASSERT_LT(table, tables.count);
        const int kept = tables.window_of[table];
        ASSERT_TRUE(kept == 0 || (needs[i].window > 0 && needs[i].window <= kept)) << trial;
        ASSERT_EQ(offset % 16, 0);
        ASSERT_LE(offset + needs[i].slot_bytes, layout.lane_bytes.at(lane));
        for (int at = offset; at < offset + needs[i].slot_bytes; at += 4)
          ASSERT_TRUE(taken.emplace(table, lane, at).second) << trial;
      }
    }
  }
}

// With no model, as the simulation's is too slow for such lengths.
TEST(Windows, ARowOf32kRunsInUnderAQuarterOfTheCacheThatItWouldFill) {
  struct Counter final : Scheduler::Listener {
    Record& OnStart(RequestId /*id*/, int32_t /*cached*/) override { return record; }
    bool OnResult(Record&, bool, std::span<const ScoredToken>) override { return ++results > 0; }
    Record record{};
    int results = 0;
  } counter;
  constexpr int kLength = 32768;
  const CacheTables tables = ChooseTables({Layers({0, 48}, 6, {1024, 4096}, 4096)}, kLongContext);
  Scheduler scheduler({.max_batch_size = 1,
                       .max_batch_tokens = 8192,
                       .block_size = 16,
                       .blocks = tables.count * kLength / 16 / 5,
                       .tables = tables},
                      counter);
  ASSERT_OK(
      scheduler.Add(0, {.prompt = std::vector<TokenId>(kLength - 99), .max_new_tokens = 100}));
  StepPlan plan;
  for (scheduler.Plan(plan); !plan.tokens.empty(); scheduler.Plan(plan)) {
    std::vector<ScoredToken> results(plan.logits.size());
    scheduler.Commit({results, 1});
  }
  EXPECT_EQ(counter.results, 100);
  EXPECT_EQ(scheduler.counts().computed_tokens, kLength);
}

// Three tables with a window of 9, which reaches two blocks back, after a full one or not.
SchedulerOptions WindowedOptions(bool with_full, int64_t blocks) {
  SchedulerOptions options = kRoomy;
  options.tables = TablesWith(with_full ? std::vector{0, 9, 9, 9} : std::vector{9, 9, 9});
  options.blocks = blocks;
  options.id_blocks = 1000;
  return options;
}

TEST(Windows, LongRowsRunTogetherWhereOneWouldHaveFilledTheCache) {
  Simulation simulation(WindowedOptions(true, 4 * 50), 2);
  for (int i = 0; i < 4; ++i) simulation.Add({.prompt = {i}, .max_new_tokens = 160});
  simulation.Finish();
  EXPECT_EQ(simulation.most_running, 4);
  EXPECT_EQ(simulation.scheduler().counts().preemptions, 0);
  EXPECT_EQ(simulation.most_blocks_in_use, 4 * (40 + 3 * 3));
}

TEST(Windows, ShortRowsRunAsTheyDoWithoutWindows) {
  std::vector<size_t> sizes[2];
  for (const int windowed : {0, 1}) {
    SchedulerOptions options = WindowedOptions(true, 4 * 11);
    options.max_batch_size = 20;
    if (windowed == 0) {
      options.tables = {};
      options.blocks = 11;
    }
    Simulation simulation(options, 1);
    for (int i = 0; i < 30; ++i)
      simulation.Add({.prompt = std::vector<TokenId>(1 + i % 5, i), .max_new_tokens = 1 + i % 7});
    simulation.Finish();
    sizes[windowed] = simulation.plan_sizes;
  }
  EXPECT_EQ(sizes[1], sizes[0]);
}

TEST(Windows, ARowWithOnlyWindowsMayBeLongerThanTheCache) {
  Simulation simulation(WindowedOptions(false, 3 * 3), 2);
  simulation.Add({.prompt = std::vector<TokenId>(200, 1), .max_new_tokens = 200});
  simulation.Finish();
  EXPECT_EQ(simulation.computed_tokens, 399);
}

// One row runs at a time, far past the branch, through a cache with little to spare.
TEST(Windows, TheWindowBeforeABranchOutlastsTheRowsThatPassIt) {
  for (const bool with_full : {false, true}) {
    SchedulerOptions options = WindowedOptions(with_full, (with_full ? 46 : 0) + 3 * 7);
    options.max_batch_size = 1;
    Simulation simulation(options, 2);
    for (int i = 0; i < 12; ++i) {
      Request request = QuestionAbout(i % 3, i);
      request.max_new_tokens = 60;
      simulation.Add(request);
    }
    simulation.Finish();
    EXPECT_EQ(simulation.computed_tokens, 3 * 120 + 12 * 60) << with_full;
  }
}

TEST(Windows, ALaterTurnGoesOnFromTheLastOrFromAnyPointBeforeIt) {
  for (const int shared : {120, 60}) {
    Simulation simulation(WindowedOptions(true, 500), 2);
    simulation.Add(QuestionAbout(0, 0));
    simulation.Finish();
    Request later{.prompt = std::vector<TokenId>(shared, 0), .max_new_tokens = 1};
    later.prompt.resize(140, 2);
    simulation.Add(later);
    simulation.Finish();
    EXPECT_EQ(simulation.cached_tokens, shared);
  }
}

}  // namespace
}  // namespace chorus
