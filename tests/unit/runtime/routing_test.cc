#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "runtime/check/routing_problems.h"
#include "tests/unit/runtime/op_fixture.h"

namespace chorus::check {
namespace {

constexpr double kRoutingTolerance = 1e-5;

// All indices, from the greatest key down.
std::vector<int> Ranking(std::span<const double> keys) {
  std::vector<int> indices(keys.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::stable_sort(indices, [&](int a, int b) { return keys[a] > keys[b]; });
  return indices;
}

void DropWorseGroups(const RoutingRule& rule, std::span<double> keys) {
  const size_t size = keys.size() / rule.groups;
  std::vector<double> sums;
  for (int group = 0; group < rule.groups; ++group) {
    const std::span<const double> members = keys.subspan(group * size, size);
    const std::vector<int> ranking = Ranking(members);
    sums.push_back(members[ranking[0]] + members[ranking[1]]);
  }
  const std::vector<int> groups = Ranking(sums);
  for (const int group : std::span(groups).subspan(rule.top_groups)) {
    std::ranges::fill(keys.subspan(group * size, size), -INFINITY);
  }
}

std::vector<double> ScoresOf(std::vector<double> logits, Scoring scoring) {
  double powers = 0;
  for (const double logit : logits) powers += std::exp(logit);
  for (double& x : logits) {
    x = scoring == Scoring::kSoftmax   ? std::exp(x) / powers
        : scoring == Scoring::kSigmoid ? Sigmoid(x)
                                       : std::sqrt(std::log1p(std::exp(x)));
  }
  return logits;
}

Expected ScalarTwin(const ChooseRoutesProblem& problem) {
  const auto& [tokens, experts, rule, biased, spare_routes, padding, logits_biased, scaled,
               by_token] = problem.shape;
  Expected expected;
  for (int token = 0; token < tokens - padding; ++token) {
    std::vector<double> logits(experts);
    for (int e = 0; e < experts; ++e)
      logits[e] =
          double{problem.logits[token * experts + e]} + (logits_biased ? problem.logit_bias[e] : 0);
    const std::vector<double> scores = ScoresOf(logits, rule.scoring);
    std::vector<double> keys = scores;
    for (int e = 0; biased && e < experts; ++e) keys[e] += problem.bias[e];
    if (rule.groups > 1) DropWorseGroups(rule, keys);
    std::vector<int> chosen = Ranking(keys);
    chosen.resize(rule.top_k);
    for (int i = 0; by_token && i < rule.top_k; ++i) {
      const double entry = problem.experts_by_token[i * ChooseRoutesProblem::kVocabSize +
                                                    ChooseRoutesProblem::IdOf(token)];
      chosen[i] = static_cast<int>(std::round(std::clamp(entry, 0.0, experts - 1.0)));
    }
    double total = 1e-20;
    for (const int e : chosen) total += scores[e];
    for (const int e : chosen) {
      expected.Add(e);
      expected.Add(scores[e] / (rule.normalize ? total : 1) * rule.scale *
                   (scaled ? problem.expert_scales[e] : 1));
    }
  }
  for (int spare = 0; spare < padding * rule.top_k + spare_routes; ++spare) {
    expected.Add(kNoExpert);
    expected.Add(0);
  }
  return expected;
}

Expected ScalarTwin(const SortRoutesProblem& problem) {
  Expected expected;
  std::vector<int> order;
  expected.Add(0);
  for (int64_t expert = problem.shape.held.begin; expert < problem.shape.held.end; ++expert) {
    for (int route = 0; route < std::ssize(problem.routes); ++route) {
      if (problem.routes[route].expert == expert) order.push_back(route);
    }
    expected.Add(static_cast<double>(order.size()));
  }
  for (const int route : order) expected.Add(route);
  return expected;
}

Expected ScalarTwin(const CombineExpertsProblem& problem, DType activations) {
  const RouteShape& shape = problem.shape;
  Expected expected;
  for (int token = 0; token < shape.tokens; ++token) {
    for (int i = 0; i < problem.columns; ++i) {
      const int at = token * problem.columns + i;
      double sum = shape.top_k == 0 ? problem.results[at] : 0;
      for (int route = token * shape.top_k; route < (token + 1) * shape.top_k; ++route) {
        if (!shape.held.contains(problem.routes[route].expert)) continue;
        sum += double{problem.routes[route].weight} * problem.results[route * problem.columns + i];
      }
      const double gate = problem.shared_gate.empty() ? 1 : Sigmoid(problem.shared_gate[token]);
      if (!problem.shared.empty()) sum += gate * problem.shared[at];
      expected.Add(sum, NarrowingError(activations) * std::abs(sum));
    }
  }
  return expected;
}

constexpr RoutingRule kGroupedRule{
    .top_k = 8, .scoring = Scoring::kSigmoid, .groups = 8, .top_groups = 4, .scale = 2.5F};

// These operations see no activations.
using RoutingTest = OpTest;
INSTANTIATE_OP_TEST(RoutingTest, DType::kBF16);

TEST_P(RoutingTest, ChoosesAsItsScalarTwinDoes) {
  int count = 0;
  for (const ChooseRoutesShape& shape : std::initializer_list<ChooseRoutesShape>{
           {.tokens = 5, .experts = 70, .rule = {.top_k = 40}, .spare_routes = 3, .padding = 2},
           {1, 1, {}},
           {19, 8, {.top_k = 2}, /*biased=*/false, /*spare_routes=*/301},
           {0, 8, {.top_k = 2}, /*biased=*/false, /*spare_routes=*/6},
           {0, 8, {.top_k = 2}},
           {9, 72, {.top_k = 10, .normalize = false, .scale = 0.5F}},
           {5, 37, {.top_k = 37, .scoring = Scoring::kSigmoid}, /*biased=*/true},
           {11, 256, kGroupedRule, /*biased=*/true},
           {7, 140, {.top_k = 5, .groups = 70, .top_groups = 3}, /*biased=*/true},
           {2, kMaxExperts, {.top_k = kMaxExpertsPerToken}}}) {
    ChooseRoutesProblem problem(shape);
    problem.layout = kLayouts[count++ % std::size(kLayouts)];
    CheckEverywhere(problem, ScalarTwin(problem), kRoutingTolerance);
  }
}

TEST_P(RoutingTest, TakesAnyMixOfScoringAndTables) {
  for (const Scoring scoring : {Scoring::kSoftmax, Scoring::kSigmoid, Scoring::kSqrtSoftplus}) {
    for (int mix = 0; mix < 8; ++mix) {
      ChooseRoutesProblem problem(
          {.tokens = 5,
           .experts = mix == 3 ? 512 : 37,
           .rule = {.top_k = 22, .scoring = scoring, .normalize = mix % 3 != 0, .scale = 1.5F},
           .biased = true,
           .padding = 1,
           .logits_biased = (mix & 1) != 0,
           .scaled = (mix & 2) != 0,
           .by_token = (mix & 4) != 0});
      problem.layout = kLayouts[mix % std::size(kLayouts)];
      CheckEverywhere(problem, ScalarTwin(problem), kRoutingTolerance);
    }
  }
}

TEST_P(RoutingTest, TheRootOfSoftplusIsRightForLargeAndSmallLogits) {
  ChooseRoutesProblem problem(
      {1, 6, {.top_k = 6, .scoring = Scoring::kSqrtSoftplus, .normalize = false, .scale = 1e6F}});
  problem.logits = {-30, -12, 0, 19, 21, 200};
  CheckEverywhere(problem, ScalarTwin(problem), kRoutingTolerance);
}

TEST_P(RoutingTest, ATokensEntryThatIsNoExpertCountsAsTheNearest) {
  ChooseRoutesProblem problem({.tokens = 11, .experts = 8, .rule = {}, .by_token = true});
  problem.experts_by_token = {-1, 8, 1e30F, -1e30F, INFINITY, -INFINITY, 2.4F, 2.6F, 6.9F, 0.2F, 7};
  CheckEverywhere(problem, ScalarTwin(problem), kRoutingTolerance);
}

TEST_P(RoutingTest, GivesTiesToTheLowestExpertAndGroup) {
  for (const RoutingRule& rule : {RoutingRule{.top_k = 8}, kGroupedRule}) {
    ChooseRoutesProblem problem({6, 96, rule});
    for (float& logit : problem.logits) logit = std::round(std::clamp(logit, -1.0F, 1.0F) * 0.6F);
    std::fill_n(problem.logits.begin(), 96, 0.5F);
    CheckEverywhere(problem, ScalarTwin(problem), kRoutingTolerance);
  }
}

TEST_P(RoutingTest, NeverChoosesFromADroppedGroupEvenIfAllKeysAreNegative) {
  ChooseRoutesProblem problem({4, 32, kGroupedRule, /*biased=*/true});
  for (float& bias : problem.bias) bias -= 2;
  CheckEverywhere(problem, ScalarTwin(problem), kRoutingTolerance);
}

TEST_P(RoutingTest, GivesValidExpertsForLogitsThatAreNotFinite) {
  constexpr int kExperts = 40;
  constexpr float kBad[] = {NAN, INFINITY, -INFINITY};
  for (const RoutingRule& rule : {RoutingRule{.top_k = 8}, kGroupedRule}) {
    ChooseRoutesProblem problem({6, kExperts, rule});
    for (int i = 0; i < 3; ++i) {
      problem.logits[i * kExperts + 33] = kBad[i];
      std::fill_n(&problem.logits[(3 + i) * kExperts], kExperts, kBad[i]);
    }
    ForEachBackend([&](Backend& backend) {
      const Values result = Solve(problem, backend);
      ASSERT_EQ(result.size(), 6 * 8 * 2);
      for (int token = 0; token < 6; ++token) {
        std::set<float> experts;
        for (int i = 0; i < 8; ++i) experts.insert(result[2 * (8 * token + i)]);
        EXPECT_THAT(experts, testing::SizeIs(8));
        EXPECT_THAT(experts, testing::Each(testing::AllOf(testing::Ge(0), testing::Lt(kExperts))));
      }
      EXPECT_TRUE(std::isnan(result[1])) << "a NaN must reach the logits, where it is reported";
    });
  }
}

TEST_P(RoutingTest, GivesATokenTheSameRoutesInAnyBatch) {
  const ChooseRoutesProblem batch({21, 72, {.top_k = 10}});
  ChooseRoutesProblem alone({1, 72, {.top_k = 10}});
  alone.logits.assign(batch.logits.end() - 72, batch.logits.end());
  const Values together = Solve(batch, backend());
  ASSERT_EQ(together.size(), 21 * 20);
  EXPECT_OK(Compare(Solve(alone, backend()), std::span(together).last(20), 0));
}

TEST_P(RoutingTest, SortsAsItsScalarTwinDoes) {
  for (const RouteShape& shape : std::initializer_list<RouteShape>{{0, 2, 8},
                                                                   {1, 8, 128},
                                                                   {33, 3, 7, {2, 5}},
                                                                   {5, 2, 8, {8, 12}},
                                                                   {40, 9, kMaxExperts},
                                                                   {2600, 8, 256, {31, 101}}}) {
    SortRoutesProblem problem(shape);
    for (size_t i = 4; i < problem.routes.size(); i += 9) problem.routes[i].expert = kNoExpert;
    CheckEverywhere(problem, ScalarTwin(problem), 0);
  }
}

TEST_P(RoutingTest, RealSizeChoosesAndSortsAFullStep) {
  const int tokens = RealOr(8192, 5);
  const ChooseRoutesProblem choice({tokens, 128, {.top_k = 8}});
  ExpectNear(Solve(choice, backend()), ScalarTwin(choice), kRoutingTolerance);
  const SortRoutesProblem sort({tokens, 8, 256});
  ExpectNear(Solve(sort, backend()), ScalarTwin(sort), 0);
}

TEST_P(RoutingTest, CopiesAndZeroesExactlyTheBytesGiven) {
  Workbench bench(backend());
  const Tensor tensor = bench.NewTensor(4, 2, DType::kF32).value();
  bench.Write(Values{1, 2, 3, 4, 5, 6, 7, 8}, tensor);
  backend().Copy(tensor.Rows({1, 2}).bytes(), tensor.Rows({3, 4}).data);
  backend().Zero(tensor.Rows({1, 2}).bytes());
  backend().Copy({}, tensor.data);
  backend().Zero({});
  EXPECT_THAT(bench.Read(tensor).value(), testing::ElementsAre(1, 2, 0, 0, 5, 6, 3, 4));
}

using CombineExpertsTest = OpTest;
INSTANTIATE_OP_TEST_IN_ALL_DTYPES(CombineExpertsTest);

TEST_P(CombineExpertsTest, RealSizeCombinesAFullStep) {
  const CombineExpertsProblem problem({RealOr(8192, 3), 8, 128}, RealOr(1024, 16),
                                      SharedExpert::kGated, formats());
  ExpectNear(Solve(problem, backend()), ScalarTwin(problem, formats().activations),
             kRoutingTolerance);
}

TEST_P(CombineExpertsTest, SumRowsAddsTheListedRows) {
  const std::vector<int32_t> lists = {2,      kNoRow, kNoRow, 3, 0, 3,
                                      kNoRow, kNoRow, kNoRow, 1, 2, kNoRow};
  for (const int columns : {1, 43, 2056}) {
    // Row r has 10 r + i % 7 in column i. The last row is never written, nor listed.
    Values input;
    for (int row = 0; row < 4; ++row) {
      for (int i = 0; i < columns; ++i) input.push_back(10 * row + i % 7);
    }
    Values expected;
    for (const auto& [tens, terms] : {std::pair{20, 1}, {60, 3}, {0, 0}, {30, 2}}) {
      for (int i = 0; i < columns; ++i) expected.push_back(tens + terms * (i % 7));
    }
    for (const Layout layout : kLayouts) {
      Workbench bench(backend());
      const Tensor from = bench.NewTensor(5, columns, formats().activations, layout).value();
      const Tensor to = bench.NewTensor(4, columns, formats().activations, layout).value();
      const std::span<int32_t> rows = bench.NewArray<int32_t>(std::ssize(lists)).value();
      bench.Write(input, from.FirstRows(4));
      backend().Upload(std::as_bytes(std::span(lists)), std::as_writable_bytes(rows).data());
      backend().SumRows({from, rows, to});
      backend().SumRows({from, {}, to.FirstRows(0)});
      EXPECT_EQ(bench.Read(to).value(), expected);
      EXPECT_OK(bench.CheckGaps());
    }
  }
}

TEST_P(CombineExpertsTest, MatchesItsScalarTwin) {
  int count = 0;
  for (const RouteShape& shape : std::initializer_list<RouteShape>{
           {0, 2, 4}, {1, 1, 1}, {9, 3, 8, {2, 5}}, {3, 0, 4}, {2, kMaxExpertsPerToken, 70}}) {
    for (const int columns : {1, 43, 1096}) {
      for (const SharedExpert shared :
           {SharedExpert::kNone, SharedExpert::kPlain, SharedExpert::kGated}) {
        CombineExpertsProblem problem(shape, columns, shared, formats());
        problem.layout = kLayouts[(count + count / 9) % std::size(kLayouts)];
        ++count;
        CheckEverywhere(problem, ScalarTwin(problem, formats().activations), kRoutingTolerance);
      }
    }
  }
}

}  // namespace
}  // namespace chorus::check
