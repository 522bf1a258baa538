#include <algorithm>
#include <numeric>

#include "tests/unit/runtime/op_fixture.h"

namespace chorus {
namespace {

constexpr int kPromptLength = 6;

// The distribution that is sampled, by sorting, in fp64.
std::vector<double> ScalarTwin(const Values& logits, const SamplingParams& params,
                               const std::vector<TokenId>& history) {
  std::vector<double> scores(logits.begin(), logits.end());
  for (TokenId id = 0; id < std::ssize(scores); ++id) {
    const auto uses = std::count(history.begin() + kPromptLength, history.end(), id);
    if (std::ranges::count(history, id) == 0) continue;
    scores[id] *= scores[id] < 0 ? params.repetition_penalty : 1.0 / params.repetition_penalty;
    scores[id] -= (uses > 0 ? params.presence_penalty : 0) + 1.0 * uses * params.frequency_penalty;
  }
  std::vector<int> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int id) { return scores[id]; });

  std::vector<double> weights(scores.size());
  const auto total = [&] { return std::accumulate(weights.begin(), weights.end(), 0.0); };
  const bool cut = params.top_k > 0 && params.top_k < std::ssize(scores);
  for (const int id : order) {
    if (cut && scores[id] < scores[order[params.top_k - 1]]) break;
    weights[id] = std::exp((scores[id] - scores[order[0]]) / params.temperature);
  }
  double missing = params.top_p < 1 ? params.top_p * total() : INFINITY;
  for (const int id : order) {
    const double weight = weights[id];
    if (missing <= 0 || weight < params.min_p) weights[id] = 0;
    missing -= weight;
  }
  const double kept = total();
  for (double& weight : weights) weight /= kept;
  return weights;
}

std::vector<ScoredToken> Sample(Backend& backend, Values logits, const LogitsRequest& request,
                                std::vector<TokenId> history = {0}) {
  PlannedToken token{history.back(), static_cast<int32_t>(history.size()) - 1, 0, 0};
  int32_t block = 0;
  TokenId last_sampled = 0;
  const Batch batch{{&token, 1}, {&block, 1}, {&last_sampled, 1}, history, 1, 1024};
  std::vector<ScoredToken> result(1 + std::max(request.alternatives, 0));
  backend.Sample(batch, {View(logits, 1), {&request, 1}, {result, result.size()}});
  return result;
}

TEST(Sampler, KeepsWeighsAndDrawsAsItsScalarTwin) {
  std::mt19937 random(7);
  const auto pick = [&](std::initializer_list<float> choices) {
    return choices.begin()[random() % choices.size()];
  };
  for (const std::string& instruction_set : cpu::InstructionSets()) {
    for (int trial = 0; trial < 300; ++trial) {
      const int size = static_cast<int>(pick({5, 100, 521, 1000}));
      Values logits = RandomValues(size, random, pick({0.5, 3}));
      const bool ties = trial % 3 == 0;
      for (float& logit : logits) logit = ties ? std::round(logit) : logit;
      std::vector<TokenId> history(20);
      for (TokenId& id : history) id = static_cast<TokenId>(random() % std::min(size, 12));
      const SamplingParams params{ties ? 1 : pick({1, 1.3}),
                                  pick({0, 0.5}),
                                  pick({0, -0.25}),
                                  pick({0.7, 1, 2}),
                                  static_cast<int>(pick({0, 2, 40, 2000})),
                                  pick({1, 0.93, 0.31, 1e-6}),
                                  pick({0, 0.07})};
      const LogitsRequest request{.random_stream = random(),
                                  .prompt_length = kPromptLength,
                                  .alternatives = size,
                                  .logprobs_mode = LogprobsMode::kProcessed,
                                  .sampling = params};
      const auto result = Sample(*MakeBackend({.instruction_set = instruction_set}, size), logits,
                                 request, history);

      const std::vector<double> expected = ScalarTwin(logits, params, history);
      Values actual(size);
      for (size_t i = 1; i < result.size() && result[i].id != kNoToken; ++i)
        actual[result[i].id] = std::exp(result[i].logprob);
      SCOPED_TRACE(trial);
      ExpectNear(actual, expected, 1e-6);
      const double point = RandomUniform(request.random_stream, 19);
      const double before = std::accumulate(expected.begin(), expected.begin() + result[0].id, 0.0);
      ASSERT_GT(point, before - 1e-6);
      ASSERT_LT(point, before + expected[result[0].id] + 1e-6);
    }
  }
}

TEST(Sampler, TiesGoToTheLowestId) {
  const auto result = Sample(*MakeBackend({}, 5), {1, 3, 0, 3, 3}, {.alternatives = 2});
  EXPECT_EQ(result[0].id, 1);
  EXPECT_EQ(result[1].id, 1);
  EXPECT_EQ(result[2].id, 3);
  EXPECT_NEAR(result[0].logprob, 3 - std::log(3 * std::exp(3) + std::exp(1) + 1), 1e-6);
}

TEST(Sampler, ReportsAnyNonFiniteLogit) {
  for (const std::string& instruction_set : cpu::InstructionSets()) {
    const auto backend = MakeBackend({.instruction_set = instruction_set}, 37);
    for (const float bad : {NAN, INFINITY, -INFINITY}) {
      for (int at = 0; at < 37; ++at) {
        Values logits(37);
        logits[at] = bad;
        ASSERT_EQ(Sample(*backend, logits, {})[0].id, kNoToken);
      }
    }
  }
}

TEST(Sampler, AVanishingTemperatureIsGreedyAndFinite) {
  const LogitsRequest request{.alternatives = 3,
                              .logprobs_mode = LogprobsMode::kTemperature,
                              .sampling = {.temperature = 1e-44F}};
  const auto result = Sample(*MakeBackend({}, 3), {-1e30F, 2, 1.999F}, request);
  EXPECT_EQ(result[0].id, 1);
  for (const ScoredToken& token : result) EXPECT_TRUE(std::isfinite(token.logprob));
}

}  // namespace
}  // namespace chorus
