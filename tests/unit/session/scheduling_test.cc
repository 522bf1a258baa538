// However a session orders, caches, preempts and drafts, each request gets the same tokens.
#include <algorithm>
#include <random>
#include <set>

#include "session/session.h"
#include "tests/support/matchers.h"
#include "tests/unit/session/sample_models.h"

namespace chorus {
namespace {

struct Outcome {
  std::vector<std::vector<TokenId>> tokens;
  std::vector<std::vector<float>> logprobs;
  Usage usage;
  WorkCounts counts;
};

class SchedulingTest : public testing::TestWithParam<DeviceAndModel> {
 protected:
  bool on_gpu() const { return std::get<0>(GetParam()) == "cuda"; }

  // With a cache of `cache_tokens`, if that is given.
  Outcome Run(const std::vector<Request>& requests, EngineOptions engine, int cache_tokens = 0) {
    engine.device = on_gpu() ? DeviceKind::kCuda : DeviceKind::kCpu;
    engine.deterministic = true;
    engine.threads = 1;
    engine.block_size = 16;
    engine.cache_gb = 0.01;
    if (cache_tokens > 0) {
      const auto roomy = Open(engine)->setup().sizes.scheduling;
      engine.cache_gb = 0.01 * (cache_tokens + 8) / (16.0 * roomy.blocks);
    }
    const std::unique_ptr<Session> session = Open(engine);
    Outcome outcome;
    outcome.tokens.resize(requests.size());
    outcome.logprobs.resize(requests.size());
    for (size_t i = 0; i < requests.size(); ++i) {
      Request request = requests[i];
      request.alternatives = 0;
      EXPECT_OK(session->Submit(std::move(request), {}, {[&, i](Completion done) {
                                  EXPECT_EQ(done.error, "");
                                  outcome.tokens[i] = std::move(done.tokens);
                                  outcome.logprobs[i] = std::move(done.scores.logprobs);
                                  outcome.usage += done.usage;
                                }}));
    }
    absl::Status status;
    while (status.ok() && !session->idle()) status = session->Step();
    EXPECT_OK(status);
    outcome.counts = session->engine().counts();
    return outcome;
  }

  std::vector<TokenId> RandomTokens(int count) {
    std::vector<TokenId> tokens(count);
    for (TokenId& token : tokens) token = static_cast<TokenId>(3 + random() % 250);
    return tokens;
  }

  std::mt19937 random{0};

 private:
  std::unique_ptr<Session> Open(const EngineOptions& engine) {
    const auto no_lists = [](const ModelConfig&) { return RequestLimits(); };
    return Session::Open({{.name = std::get<1>(GetParam())}, engine}, no_lists, *world_, console_)
        .value();
  }

  std::unique_ptr<World> world_ = *World::Join(60);
  Console console_;
};

void ExpectSame(const Outcome& one, const Outcome& other) {
  EXPECT_EQ(one.tokens, other.tokens);
  EXPECT_EQ(one.logprobs, other.logprobs);
}

TEST_P(SchedulingTest, ASmallCacheComputesEachDocumentOnce) {
  // On the CPU, more requests than four batches, so the order must reach beyond the next one.
  const int documents = on_gpu() ? 2 : 60;
  const int questions = on_gpu() ? 2 : 10;
  const int length = on_gpu() ? 32 : 96;
  std::vector<Request> requests;
  for (int document = 0; document < documents; ++document) {
    const std::vector<TokenId> text = RandomTokens(length);
    for (int question = 0; question < questions; ++question) {
      Request& request = requests.emplace_back(Request{.prompt = text, .max_new_tokens = 3});
      std::ranges::copy(RandomTokens(8), std::back_inserter(request.prompt));
    }
  }
  std::ranges::shuffle(requests, random);
  const Outcome apart = Run(requests, {.speculate = false, .scheduling = {.prefix_cache = false}});
  const Outcome shared = Run(requests, {.speculate = false}, /*cache_tokens=*/496);
  ExpectSame(shared, apart);
  const auto count = std::ssize(requests);
  EXPECT_EQ(apart.counts.computed_tokens, count * (length + 8 + 2));
  EXPECT_EQ(shared.counts.computed_tokens, documents * length + count * (8 + 2));
}

TEST_P(SchedulingTest, SamplesShareTheirPrompt) {
  std::vector requests(
      4, Request{.prompt = RandomTokens(33), .max_new_tokens = 4, .sampling = {.temperature = 1}});
  for (size_t i = 0; i < requests.size(); ++i) requests[i].random_stream = i;
  const Outcome outcome = Run(requests, {});
  EXPECT_EQ(outcome.usage.cached_prompt_tokens, 3 * 32);
  EXPECT_EQ(std::set(outcome.tokens.begin(), outcome.tokens.end()).size(), 4);
}

TEST_P(SchedulingTest, PreemptionChangesNoToken) {
  std::vector<Request> requests;
  for (const int length : {5, 9, 13})
    requests.push_back({.prompt = RandomTokens(length), .max_new_tokens = 28});
  const Outcome cramped = Run(requests, {}, /*cache_tokens=*/80);
  EXPECT_GT(cramped.counts.preemptions, 0);
  ExpectSame(cramped, Run(requests, {}));
}

TEST_P(SchedulingTest, DraftsChangeNoToken) {
  // A penalty below 1 makes a random model come back to its tokens, though not always. On a GPU, a
  // hybrid drafts only for a large gain, so its responses must repeat themselves more.
  const float penalty = std::get<1>(GetParam()) == kHybrid ? 0.01F : 0.2F;
  const std::vector<Request> requests = {
      {.prompt = RandomTokens(3), .max_new_tokens = 60, .sampling = {penalty}},
      {.prompt = RandomTokens(4),
       .max_new_tokens = 60,
       .sampling = {.repetition_penalty = penalty, .temperature = 0.8F, .top_k = 3}}};
  const Outcome drafted = Run(requests, {});
  EXPECT_GT(drafted.counts.accepted_tokens, 0);
  EXPECT_LT(drafted.counts.accepted_tokens, drafted.counts.drafted_tokens);
  ExpectSame(drafted, Run(requests, {.speculate = false}));
}

INSTANTIATE_TEST_SUITE_P(, SchedulingTest, AllDevicesAndModels(), NameOfCase);

}  // namespace
}  // namespace chorus
