#include <algorithm>
#include <bitset>
#include <cmath>
#include <numeric>

#include "runtime/check/sample_problem.h"
#include "tests/unit/runtime/op_fixture.h"

namespace chorus::check {
namespace {

constexpr int kPromptLength = 6;
constexpr TokenId kUnwrittenToken = -1;

struct Distribution {
  std::vector<double> probabilities;
  std::vector<TokenId> order;  // likeliest first; ties go to the lowest id
};

// By sorting, in fp64.
Distribution ScalarTwin(const SampleRow& row, const SamplingParams& params, bool processed = true) {
  const std::vector<TokenId>& history = row.history;
  std::vector<double> scores(row.logits.begin(), row.logits.end());
  for (const auto [token, bias] : row.biases) scores[token] += processed ? bias : 0;
  for (TokenId id = 0; id < std::ssize(scores); ++id) {
    const auto uses = std::count(history.begin() + row.request.prompt_length, history.end(), id);
    if (std::ranges::count(history, id) == 0) continue;
    scores[id] *= scores[id] < 0 ? params.repetition_penalty : 1.0 / params.repetition_penalty;
    scores[id] -= (uses > 0 ? params.presence_penalty : 0) + 1.0 * uses * params.frequency_penalty;
  }
  for (int i = 0; i < row.request.bans && processed; ++i) scores[row.bans[i]] = -INFINITY;
  for (size_t id = 0; id < scores.size() && processed && !row.mask.empty(); ++id) {
    if (!std::bitset<32>(row.mask[id / 32])[id % 32]) scores[id] = -INFINITY;
  }
  const int size = params.no_repeat_ngram_size;
  for (auto run = history.begin(); size > 0 && history.end() - run >= size; ++run) {
    if (std::equal(run, run + size - 1, history.end() - (size - 1)))
      scores[run[size - 1]] = -INFINITY;
  }
  std::vector<TokenId> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](TokenId id) { return scores[id]; });

  std::vector<double> weights(scores.size());
  if (params.temperature == 0 || params.top_k == 1) {
    weights[order[0]] = 1;
    return {weights, order};
  }
  const auto total = [&] { return std::accumulate(weights.begin(), weights.end(), 0.0); };
  const bool cut = params.top_k > 0 && params.top_k < std::ssize(scores);
  for (const TokenId id : order) {
    if (cut && scores[id] < scores[order[params.top_k - 1]]) break;
    weights[id] = std::exp((scores[id] - scores[order[0]]) / params.temperature);
  }
  double missing = params.top_p < 1 ? params.top_p * total() : INFINITY;
  for (const TokenId id : order) {
    const double weight = weights[id];
    if (missing <= 0 || weight < params.min_p) weights[id] = 0;
    missing -= weight;
  }
  const double kept = total();
  for (double& weight : weights) weight /= kept;
  return {weights, order};
}

// The settings of the distribution whose log-probabilities are reported.
SamplingParams Reported(const LogitsRequest& request) {
  const LogprobsMode mode = request.logprobs_mode;
  if (mode == LogprobsMode::kProcessed) return request.sampling;
  const bool scaled = mode == LogprobsMode::kTemperature && request.sampling.temperature != 0;
  return {.temperature = scaled ? request.sampling.temperature : 1};
}

void ExpectChoice(const SampleRow& row, const SampleOutcome& outcome) {
  const TokenId id = outcome.token.id;
  if (row.request.target != kSample) {
    ASSERT_EQ(id, row.request.target);
    ASSERT_EQ(outcome.last_sampled, kUnwrittenToken);
    return;
  }
  ASSERT_TRUE(id >= 0 && id < std::ssize(row.logits)) << id;
  ASSERT_EQ(outcome.last_sampled, id);
  const std::vector<double> sampled = ScalarTwin(row, row.request.sampling).probabilities;
  const double point =
      RandomUniform(row.request.random_stream, static_cast<int>(row.history.size()) - 1);
  const double before = std::accumulate(sampled.begin(), sampled.begin() + id, 0.0);
  ASSERT_GT(sampled[id], 0);
  ASSERT_GT(point, before - 1e-6);
  ASSERT_LT(point, before + sampled[id] + 1e-6);
}

void ExpectScore(ScoredToken token, const Distribution& reported) {
  const double probability = reported.probabilities[token.id];
  ASSERT_NEAR(std::exp(token.logprob), probability, 1e-6 * (1 + probability)) << token.id;
  if (probability == 0) {
    ASSERT_LT(token.logprob, -1e30) << token.id;
  } else {
    ASSERT_NEAR(token.logprob, std::log(probability), 1e-5) << token.id;
  }
}

void ExpectOutcome(const SampleRow& row, const SampleOutcome& outcome) {
  ASSERT_NO_FATAL_FAILURE(ExpectChoice(row, outcome));
  if (row.request.alternatives < 0) return;
  const Distribution reported =
      ScalarTwin(row, Reported(row.request), row.request.logprobs_mode == LogprobsMode::kProcessed);
  ExpectScore(outcome.token, reported);
  for (size_t i = 0; i < outcome.alternatives.size(); ++i) {
    const bool kept = i < reported.order.size() && reported.probabilities[reported.order[i]] > 0;
    ASSERT_EQ(outcome.alternatives[i].id, kept ? reported.order[i] : kNoToken) << "place " << i;
    if (!kept) break;
    ASSERT_NO_FATAL_FAILURE(ExpectScore(outcome.alternatives[i], reported));
  }
}

std::vector<SampleOutcome> Sample(const SampleProblem& problem, Backend& backend) {
  return problem.Outcomes(problem.Solve(backend).value());
}

class SamplerTest : public OpTest {
 protected:
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  // Lists every token that is kept, up to the most alternatives that a job may ask for.
  SampleRow RandomRow(int size, int history = 20) {
    SampleRow row{.logits = RandomValues(size, DType::kF32, random_, Pick({0.5F, 3.0F})),
                  .history = std::vector<TokenId>(history)};
    const bool ties = random_() % 3 == 0;
    for (float& logit : row.logits) logit = ties ? std::round(logit) : logit;
    for (TokenId& id : row.history) id = size - 1 - random_() % std::min(size, history * 3 / 5);
    row.request = {
        .random_stream = random_(),
        .prompt_length = kPromptLength,
        .alternatives = std::min(size, 1024),
        .logprobs_mode = LogprobsMode::kProcessed,
        .sampling = {ties ? 1 : Pick<float>({1, 1.3}), Pick<float>({0, 0.5}),
                     Pick<float>({0, -0.25}), Pick<float>({0.7, 1, 2}), Pick({0, 2, 40, 2000}),
                     Pick<float>({1, 0.93, 0.31, 1e-6}), Pick<float>({0, 0.07})}};
    return row;
  }

  void Check(std::vector<SampleRow> rows) {
    SampleProblem problem(std::move(rows));
    problem.layout = kLayouts[checks_++ % std::size(kLayouts)];
    ForEachBackend([&](Backend& backend) {
      const std::vector<SampleOutcome> outcomes = Sample(problem, backend);
      for (size_t i = 0; i < outcomes.size(); ++i) {
        const LogitsRequest& request = problem.rows[i].request;
        const SamplingParams& params = request.sampling;
        SCOPED_TRACE(absl::StrCat(
            problem.Describe(), ", row ", i, ": temperature ", params.temperature, ", top-k ",
            params.top_k, ", top-p ", params.top_p, ", min-p ", params.min_p, ", mode ",
            request.logprobs_mode, ", target ", request.target, ", alternatives ",
            request.alternatives, params.penalized() ? ", penalized" : ""));
        ExpectOutcome(problem.rows[i], outcomes[i]);
      }
    });
  }

  void CheckVocabulary(int size) {
    std::vector<SampleRow> rows(6);
    for (SampleRow& row : rows) row = RandomRow(size);
    rows[0].request = {};
    rows[1].request.logprobs_mode = LogprobsMode::kRaw;
    rows[2].request.sampling = {.temperature = 1};
    rows[3].request.sampling = {.temperature = 0.8F, .top_p = 0.9F};
    rows[4].request.sampling = {.repetition_penalty = 2, .temperature = 1, .top_k = 30000};
    Check(rows);
  }

  SampleOutcome SampleOne(Values logits, const LogitsRequest& request) {
    return Sample(SampleProblem({{std::move(logits), request}}), backend())[0];
  }

  std::mt19937 random_{7};

 private:
  int checks_ = 0;
};
INSTANTIATE_OP_TEST(SamplerTest, DType::kBF16);  // logits are fp32 with any

TEST_P(SamplerTest, KeepsWeighsAndDrawsAsItsScalarTwin) {
  for (const int size : {5, 100, 521, 1000}) {
    std::vector<SampleRow> rows(75);
    for (SampleRow& row : rows) row = RandomRow(size);
    Check(rows);
  }
}

TEST_P(SamplerTest, ReportsInEachModeForSamplesGreedyChoicesAndTargets) {
  for (const int size : {1, 2, 33, 1025}) {
    std::vector<SampleRow> rows;
    for (const LogprobsMode mode :
         {LogprobsMode::kRaw, LogprobsMode::kTemperature, LogprobsMode::kProcessed}) {
      for (int kind = 0; kind < 8; ++kind) {
        LogitsRequest& request = rows.emplace_back(RandomRow(size)).request;
        request.logprobs_mode = mode;
        request.alternatives = Pick({-1, 0, 1, 5, 40});
        if (kind % 4 == 1) request.sampling.temperature = 0;
        if (kind % 4 == 2) request.sampling.top_k = 1;
        if (kind >= 4) request.target = random_() % size;
      }
    }
    Check(rows);
  }
}

TEST_P(SamplerTest, HandlesARealVocabulary) { CheckVocabulary(50257); }

TEST_P(SamplerTest, RealSizeVocabularyOf262144) { CheckVocabulary(RealOr(262144, 512)); }

TEST_P(SamplerTest, PenalizesAHistoryOfAnyLength) {
  std::vector<SampleRow> rows = {RandomRow(700, 7), RandomRow(700, 2500), RandomRow(700, 300)};
  rows[0].request.prompt_length = 7;
  rows[2].request.prompt_length = 0;
  for (SampleRow& row : rows) row.request.sampling = {2, 0.5F, 0.125F, /*temperature=*/1};
  Check(rows);
}

TEST_P(SamplerTest, BansTokensAndRepeatedRuns) {
  std::vector<SampleRow> rows;
  for (int i = 0; i < 12; ++i) {
    SampleRow& row = rows.emplace_back(RandomRow(40, i < 2 ? 6 : 200));
    for (TokenId& id : row.history) id %= 4;
    for (int ban = 0; ban < 2 * i; ++ban) row.bans.push_back(random_() % 40);
    row.request.bans = i;
    row.request.sampling.no_repeat_ngram_size = std::array{7, 6, 0, 1, 2, 4}[i % 6];
    if (i % 4 == 3) row.request.sampling.temperature = 0;
    if (i == 10) row.request.logprobs_mode = LogprobsMode::kRaw;
  }
  Check(rows);
}

TEST_P(SamplerTest, AppliesBiasesAndMasks) {
  for (const int size : {33, 64, 1003}) {
    std::vector<SampleRow> rows;
    for (int i = 0; i < 16; ++i) {
      SampleRow& row = rows.emplace_back(RandomRow(size));
      // The history's tokens are among the last, so some are penalized after their bias.
      for (int bias = 0; bias < i % 4 * 5; ++bias)
        row.biases.push_back({size - 1 - 2 * bias, Pick({-2.5F, 0.25F, 3.0F})});
      row.bans = {0, 1};
      row.request.bans = i % 3;
      if (i % 5 == 4) row.request.sampling.temperature = 0;
      if (i % 7 == 6) row.request.logprobs_mode = LogprobsMode::kRaw;
      if (i == 3) continue;
      // Dense, or sparse. The bits past the vocabulary mean nothing.
      row.mask.resize(MaskWordsFor(size));
      for (MaskWord& word : row.mask)
        word = i % 2 == 0 ? random_() : random_() & random_() & random_();
      row.mask[0] |= 1U << 5;
    }
    Check(rows);
  }
}

TEST_P(SamplerTest, AMaskOutranksBans) {
  for (const float temperature : {0.0F, 1e-6F, 1.0F, 1e6F}) {
    const SampleRow row{.logits = {9, 8, 1, 7},
                        .request = {.sampling = {.temperature = temperature}, .bans = 1},
                        .bans = {2},
                        .mask = {0b0100}};
    EXPECT_EQ(Sample(SampleProblem({row}), backend())[0].token.id, 2);
  }
}

TEST_P(SamplerTest, CutsThroughEqualLogitsInOrderOfId) {
  std::vector<SampleRow> rows(3, {.logits = Values(3000, -2.5F)});
  for (SampleRow& row : rows) {
    row.request = {.random_stream = random_(),
                   .alternatives = 1024,
                   .logprobs_mode = LogprobsMode::kProcessed,
                   .sampling = {.temperature = 1}};
  }
  rows[1].request.sampling.top_k = 5;
  rows[2].request.sampling.top_p = 0.2345F;
  Check(rows);
}

TEST_P(SamplerTest, TiesGoToTheLowestId) {
  const SampleOutcome outcome = SampleOne({1, 3, 0, 3, 3}, {.alternatives = 2});
  EXPECT_EQ(outcome.token.id, 1);
  EXPECT_EQ(outcome.alternatives[0].id, 1);
  EXPECT_EQ(outcome.alternatives[1].id, 3);
  EXPECT_NEAR(outcome.token.logprob, 3 - std::log(3 * std::exp(3) + std::exp(1) + 1), 1e-6);
  for (const Values& zeros : {Values{-1, -0.0F, 0.0F}, Values{-1, 0.0F, -0.0F}}) {
    const SampleOutcome signless = SampleOne(zeros, {.alternatives = 1});
    EXPECT_EQ(signless.token.id, 1);
    EXPECT_EQ(signless.alternatives[0].id, 1);
  }
}

TEST_P(SamplerTest, ReportsAnyNonFiniteLogit) {
  std::vector<SampleRow> rows;
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    for (int at = 0; at < 37; ++at) {
      rows.push_back(
          {.logits = Values(37), .request = {.sampling = {.temperature = at % 5 * 1.0F}}});
      rows.back().logits[at] = bad;
    }
  }
  ForEachBackend([&](Backend& backend) {
    for (const SampleOutcome& outcome : Sample(SampleProblem(rows), backend)) {
      ASSERT_EQ(outcome.token.id, kNoToken);
      ASSERT_EQ(outcome.last_sampled, 0);  // a plan in flight still needs a valid id
    }
  });
}

TEST_P(SamplerTest, AVanishingTemperatureIsGreedyAndFinite) {
  const SampleOutcome outcome =
      SampleOne({-1e30F, 2, 1.999F}, {.alternatives = 3,
                                      .logprobs_mode = LogprobsMode::kTemperature,
                                      .sampling = {.temperature = 1e-44F}});
  EXPECT_EQ(outcome.token.id, 1);
  EXPECT_TRUE(std::isfinite(outcome.token.logprob));
  for (const ScoredToken& token : outcome.alternatives) EXPECT_TRUE(std::isfinite(token.logprob));
}

}  // namespace
}  // namespace chorus::check
