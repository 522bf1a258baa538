#include "session/session.h"

#include <map>
#include <numeric>

#include "tests/support/matchers.h"
#include "tests/unit/session/sample_models.h"

namespace chorus {
namespace {

using ::testing::ElementsAreArray;
using ::testing::IsEmpty;

constexpr int kContext = 64;

Request Sampled(TokenId first, int new_tokens) {
  std::vector<TokenId> prompt(5 + first % 7);
  std::iota(prompt.begin(), prompt.end(), first);
  return {.prompt = prompt,
          .max_new_tokens = new_tokens,
          .sampling = {.temperature = 1},
          .random_stream = static_cast<uint64_t>(first),
          .alternatives = 0};
}

// On the CPU one plan is in flight, and on a GPU two. A recurrent model also has a state to reset.
class SessionTest : public testing::TestWithParam<DeviceAndModel> {
 protected:
  struct Seen {
    std::vector<TokenId> streamed;
    std::vector<Completion> completions;
  };

  void SetUp() override { ASSERT_NO_FATAL_FAILURE(Open(/*cache_gb=*/0.001)); }

  void Open(double cache_gb) {
    const auto& [device, model] = GetParam();
    const SessionOptions options{
        .model = {.name = model},
        .engine = {.device = device == "cpu" ? DeviceKind::kCpu : DeviceKind::kCuda,
                   .deterministic = true,
                   .max_sequence_length = kContext,
                   .max_batch_size = 2,
                   .max_batch_tokens = 32,
                   .cache_gb = cache_gb}};
    session.reset();
    auto opened = Session::Open(
        options, [](const ModelConfig&) { return RequestLimits{2, 4}; }, *world, console);
    ASSERT_OK(opened);
    session = *std::move(opened);
  }

  static Session::Sink Into(Seen& seen) {
    return {[&seen](Completion done) { seen.completions.push_back(std::move(done)); },
            [&seen](TokenId token) {
              EXPECT_THAT(seen.completions, IsEmpty());
              seen.streamed.push_back(token);
            }};
  }

  RequestId Submit(Request request, Seen& seen) {
    return session->Submit(std::move(request), {}, Into(seen)).value();
  }

  void RunToEnd() {
    while (!session->idle()) ASSERT_OK(session->Step());
  }

  Completion RunAlone(Request request) {
    Seen seen;
    Submit(std::move(request), seen);
    RunToEnd();
    return seen.completions.at(0);
  }

  std::unique_ptr<World> world = *World::Join(60);
  Console console;
  std::unique_ptr<Session> session;
};

TEST_P(SessionTest, StreamsEachTokenBeforeTheRequestEnds) {
  std::array<Seen, 3> seen;  // one more than it runs at once
  for (int i = 0; i < 3; ++i) Submit(Sampled(10 + i, 6 + i), seen[i]);
  while (seen[0].streamed.empty()) ASSERT_OK(session->Step());
  EXPECT_THAT(seen[0].completions, IsEmpty());
  RunToEnd();
  for (int i = 0; i < 3; ++i) {
    ASSERT_EQ(seen[i].completions.size(), 1);
    const Completion& done = seen[i].completions[0];
    EXPECT_EQ(done.reason, FinishReason::kLength);
    EXPECT_EQ(seen[i].streamed, done.tokens);
    EXPECT_EQ(done.usage.generated_tokens, 6 + i);
    EXPECT_EQ(done.usage.prompt_tokens, Sampled(10 + i, 0).prompt.size());
  }
}

TEST_P(SessionTest, CancellingOneRequestChangesNoOther) {
  const Completion cancelled_alone = RunAlone(Sampled(20, 12));
  const Completion other_alone = RunAlone(Sampled(21, 12));
  const Completion next_alone = RunAlone(Sampled(22, 4));

  Seen cancelled, other, never_started, next;
  const RequestId running = Submit(Sampled(20, 12), cancelled);
  Submit(Sampled(21, 12), other);
  while (cancelled.streamed.size() < 3) ASSERT_OK(session->Step());
  const RequestId waiting = Submit(Sampled(23, 4), never_started);
  Submit(Sampled(22, 4), next);  // takes the cancelled one's seat
  EXPECT_TRUE(session->Cancel(waiting));
  EXPECT_TRUE(session->Cancel(running));
  EXPECT_FALSE(session->Cancel(running));
  ASSERT_EQ(cancelled.completions.size(), 1);
  RunToEnd();

  ASSERT_EQ(cancelled.completions.size(), 1);
  const Completion& cut = cancelled.completions[0];
  EXPECT_EQ(cut.reason, FinishReason::kInterrupted);
  EXPECT_EQ(cut.tokens, cancelled.streamed);
  ASSERT_LT(cut.tokens.size(), 12);
  EXPECT_THAT(cut.tokens, ElementsAreArray(cancelled_alone.tokens.data(), cut.tokens.size()));
  EXPECT_EQ(never_started.completions.at(0).reason, FinishReason::kInterrupted);
  EXPECT_THAT(never_started.streamed, IsEmpty());
  EXPECT_EQ(other.completions.at(0).scores.logprobs, other_alone.scores.logprobs);
  EXPECT_EQ(next.completions.at(0).scores.logprobs, next_alone.scores.logprobs);
}

TEST_P(SessionTest, ASinkMayCancelAndSubmit) {
  Seen second;
  RequestId first = 0;
  std::optional<Completion> cut;
  first = *session->Submit(Sampled(30, 20), {},
                           {[&](Completion done) {
                              cut = std::move(done);
                              Submit(Sampled(31, 3), second);
                            },
                            [&](TokenId) { session->Cancel(first); }});
  RunToEnd();
  EXPECT_EQ(cut.value().reason, FinishReason::kInterrupted);
  EXPECT_EQ(second.completions.at(0).tokens, RunAlone(Sampled(31, 3)).tokens);
}

TEST_P(SessionTest, ARefusedRequestLeavesItUsable) {
  const Completion expected = RunAlone(Sampled(40, 5));
  Seen good, refused;
  Submit(Sampled(40, 5), good);
  ASSERT_OK(session->Step());
  const auto submit = [&](Request request) {
    return session->Submit(std::move(request), {}, Into(refused));
  };
  EXPECT_ERROR(submit({.max_new_tokens = 1}), "the prompt is empty");
  EXPECT_ERROR(submit({.prompt = {1, -1}}), "token id -1 is outside the vocabulary");
  EXPECT_ERROR(submit({.prompt = {1}, .candidates = {1 << 20}}), "outside the vocabulary");
  EXPECT_ERROR(submit({.prompt = {1}, .scored_prompt_tokens = 1}), "after a prompt of 1");
  EXPECT_ERROR(submit({.prompt = {1, 2}, .max_new_tokens = kContext}), "the context is 64");
  EXPECT_ERROR(submit({.prompt = {1}, .alternatives = 3}), "the limit is 2");
  EXPECT_ERROR(submit({.prompt = {1}, .bans = {{1, 2, 3, 4, 5}}}), "the limit is 4");
  RunToEnd();
  EXPECT_THAT(refused.completions, IsEmpty());
  EXPECT_EQ(good.completions.at(0).scores.logprobs, expected.scores.logprobs);
}

TEST_P(SessionTest, ARequestThatOutgrowsTheCacheFailsAlone) {
  const Completion expected = RunAlone(Sampled(50, 3));
  const SchedulerOptions sizes = session->setup().sizes.scheduling;
  ASSERT_NO_FATAL_FAILURE(Open(0.001 * 1.5 / sizes.blocks));  // one block
  const int room = session->setup().sizes.scheduling.block_size;
  ASSERT_LT(room + 10, kContext);
  const Completion failed = RunAlone(Sampled(51, room + 1));
  EXPECT_EQ(failed.reason, FinishReason::kError);
  EXPECT_THAT(failed.error, testing::HasSubstr("outgrown the whole cache"));
  EXPECT_EQ(RunAlone(Sampled(50, 3)).tokens, expected.tokens);
}

TEST_P(SessionTest, GoesOnAfterItsRanksWereDismissed) {
  const Completion expected = RunAlone(Sampled(60, 8));
  Seen seen;
  Submit(Sampled(60, 8), seen);
  for (int step = 0; step < 3; ++step) ASSERT_OK(session->Step());
  ASSERT_OK(session->Dismiss());
  RunToEnd();
  EXPECT_EQ(seen.streamed, expected.tokens);
}

INSTANTIATE_TEST_SUITE_P(, SessionTest, AllDevicesAndModels(), NameOfCase);

TEST(SessionOpen, ReturnsWhyItCannot) {
  const std::unique_ptr<World> world = *World::Join(60);
  Console console;
  const auto open = [&](const std::string& model, EngineOptions engine) {
    engine.device = DeviceKind::kCpu;
    return Session::Open(
        {{.name = model}, engine}, [](const ModelConfig&) { return RequestLimits(); }, *world,
        console);
  };
  const ScratchFolder no_weights;
  for (const char* name : {"config.json", "tokenizer.json"})
    std::filesystem::copy(std::filesystem::path(kLlama) / name, no_weights.path());
  EXPECT_ERROR(open("/no/such/model", {}), "no such folder");
  EXPECT_ERROR(open(no_weights.path(), {}), "safetensors");
  EXPECT_ERROR(open(kLlama, {.parallel = {.tensor = 2}}), "mpirun -n 2");
  EXPECT_ERROR(open(kLlama, {.cache_gb = 1e-9}), "holds no block");
  EXPECT_OK(open(kLlama, {}));
}

}  // namespace
}  // namespace chorus
