// The executor and the engine among other ranks, whose part is played from a script.
#include "runtime/engine/executor.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "runtime/engine/engine.h"
#include "tests/support/idle_backend.h"
#include "tests/support/matchers.h"

namespace chorus {
namespace {

using ::testing::ElementsAre;

// Notes its steps' sizes.
class EmptyModel final : public Model {
 public:
  std::vector<KvCacheView> CacheSpecs() const override { return {}; }
  int64_t StateFloats() const override { return 0; }
  std::span<std::byte> HiddenStates(int64_t) const override { return {}; }
  absl::Status Forward(const ModelStep& step) override {
    sizes.push_back(std::ssize(step.batch.tokens));
    events += "queue ";
    return absl::OkStatus();
  }
  bool waits_within_steps() const override { return waits; }
  int64_t logits_rows() const override { return 64; }
  absl::StatusOr<Tensor> Logits(const Batch&, Range) override { return Tensor(); }

  bool waits = false;
  std::vector<int64_t> sizes;
  std::string events;
};

// The second rank of two. A test overrides the calls that it expects.
class SecondRank : public Communicator {
 public:
  using Bytes = std::span<std::byte>;
  using ConstBytes = std::span<const std::byte>;

  int rank() const override { return 1; }
  int size() const override { return 2; }
  absl::Status Broadcast(Bytes, int) override { return Unexpected(); }
  absl::Status AllGather(ConstBytes, Bytes) override { return Unexpected(); }
  absl::Status AllReduceSum(Bytes, DType) override { return Unexpected(); }
  absl::Status ReduceScatterSum(ConstBytes, Bytes, DType) override { return Unexpected(); }
  absl::Status AllToAll(ConstBytes, Bytes) override { return Unexpected(); }
  absl::Status Send(ConstBytes, int) override { return Unexpected(); }
  absl::Status Receive(Bytes, int) override { return Unexpected(); }
  absl::StatusOr<std::unique_ptr<Communicator>> Split(int) override { return Unexpected(); }

 private:
  static absl::Status Unexpected() { return absl::InternalError("an unexpected call"); }
};

// The last stage's view of a lead that sends a plan only while fewer than `depth` lack results.
class ScriptedLead final : public SecondRank {
 public:
  ScriptedLead(int plans, int depth, std::string& events)
      : plans_(plans), depth_(depth), events_(events) {
    StepPlan plan;
    plan.tokens.resize(2);
    plan.cohort.tokens = 2;
    plan.Serialize(plan_);
  }

  absl::Status Receive(Bytes data, int) override {
    if (std::exchange(plan_follows_, false)) {
      std::ranges::copy(std::as_bytes(std::span(plan_)), data.begin());
      return absl::OkStatus();
    }
    if (!HasMessage()) return absl::AbortedError("deadlock: the lead waits for results");
    plan_follows_ = sent_ < plans_;
    sent_ += plan_follows_ ? 1 : 0;
    int64_t order = plan_follows_ ? std::ssize(plan_) : 0;
    std::ranges::copy(BytesOfValue(order), data.begin());
    return absl::OkStatus();
  }

  absl::Status Post(ConstBytes, int) override {
    ++answered_;
    events_ += "answer ";
    return absl::OkStatus();
  }

  absl::StatusOr<bool> AwaitMessage(int, absl::FunctionRef<bool()> give_up) override {
    while (!give_up()) {
      if (HasMessage()) return true;
    }
    return false;
  }

 private:
  bool HasMessage() const { return sent_ - answered_ < (sent_ < plans_ ? depth_ : 1); }

  int plans_;
  int depth_;
  std::string& events_;
  std::string plan_;
  bool plan_follows_ = false;
  int sent_ = 0;
  int answered_ = 0;
};

// A step is done once the host has asked about it `polls` times in vain.
class SlowBackend final : public IdleBackend {
 public:
  explicit SlowBackend(Fence polls) : polls_(polls) {}
  Fence RecordFence() override {
    asked_.push_back(0);
    return asked_.size() - 1;
  }
  bool HasReached(Fence fence) override { return asked_[fence]++ >= polls_; }

 private:
  Fence polls_;
  std::vector<Fence> asked_;
};

constexpr ExecutorOptions kExecutorOptions{.seats = 8,
                                           .max_batch_tokens = 400,
                                           .max_sequence_length = 1000,
                                           .block_size = 10,
                                           .blocks = 200,
                                           .plans_in_flight = 2};

struct StageCase {
  int lead_depth = 2;
  int device_polls = 10;
  bool queue_ahead = true;
  bool model_waits = false;
};

std::string RunLastStage(StageCase stage) {
  SlowBackend backend(stage.device_polls);
  EmptyModel model;
  model.waits = stage.model_waits;
  ScriptedLead lead(3, stage.lead_depth, model.events);
  const auto solo = MakeSoloCommunicator();
  ExecutorOptions options = kExecutorOptions;
  options.later_stages_queue_ahead = stage.queue_ahead;
  EXPECT_OK((*Executor::Create(options, backend, model, {*solo, lead, lead}))->Follow());
  return model.events;
}

constexpr std::string_view kOneByOne = "queue answer queue answer queue answer ";

TEST(LaterStage, QueuesTheNextPlanWhileItsDeviceIsBusy) {
  EXPECT_EQ(RunLastStage({}), "queue queue answer queue answer answer ");
}

TEST(LaterStage, TakesNoMorePlansThanItHasRoomFor) {
  EXPECT_EQ(RunLastStage({.lead_depth = 3}), "queue queue answer queue answer answer ");
}

TEST(LaterStage, AnswersALeadThatHasNothingMoreToSend) {
  EXPECT_EQ(RunLastStage({.lead_depth = 1}), kOneByOne);
}

TEST(LaterStage, NeverSitsOnResults) {
  EXPECT_EQ(RunLastStage({.device_polls = 0}), kOneByOne);
  EXPECT_EQ(RunLastStage({.model_waits = true}), kOneByOne);
}

TEST(LaterStage, CanBeKeptFromQueueingAhead) {
  EXPECT_EQ(RunLastStage({.queue_ahead = false}), kOneByOne);
}

// The other lead of a cohort repeats the first offer that is made through this.
class SteadyLead final : public SecondRank {
 public:
  absl::Status AllGather(ConstBytes mine, Bytes all) override {
    if (offer_.empty()) offer_.assign(mine.begin(), mine.end());
    std::ranges::copy(mine, std::ranges::copy(offer_, all.begin()).out);
    return absl::OkStatus();
  }

 private:
  std::vector<std::byte> offer_;
};

// The steps in which a replica reads a prompt of 700 tokens, while the other could always take
// `wanted_by_other`.
std::vector<int64_t> StepsOfAPrompt(int32_t wanted_by_other, bool static_batches = false) {
  SteadyLead leads;
  Cohort other(&leads);
  other.Want(wanted_by_other);
  EXPECT_OK(other.Agree({}, /*plans_in_flight=*/false, /*leaving=*/false));

  const ScratchFolder folder;
  const auto tokenizer = *Tokenizer::Load(folder.Write(
      "tokenizer.json", R"({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}})"));
  IdleBackend backend;
  EmptyModel model;
  const auto solo = MakeSoloCommunicator();
  const auto executor =
      *Executor::Create(kExecutorOptions, backend, model, {*solo, *solo, *solo, &leads});
  Engine engine({.max_batch_size = 8,
                 .max_batch_tokens = 400,
                 .block_size = 10,
                 .blocks = 200,
                 .static_batches = static_batches,
                 .full_step_tokens = 150},
                *executor, *tokenizer, [](RequestId, const Completion&) {});
  EXPECT_OK(engine.Step());  // hears from the other lead
  engine.Add(0, {.prompt = std::vector<TokenId>(700), .max_new_tokens = 1}, {});
  while (!engine.idle()) EXPECT_OK(engine.Step());
  return model.sizes;
}

TEST(Cohort, SpreadsAPromptWhileAnotherReplicaDecodes) {
  // The mean of 20 and of what is left, up to 400; and never less than a full step.
  EXPECT_THAT(StepsOfAPrompt(20), ElementsAre(210, 210, 150, 130));
}

TEST(Cohort, TakesWholeStepsIfTheOthersDoOrHaveNoWork) {
  EXPECT_THAT(StepsOfAPrompt(400), ElementsAre(400, 300));
  EXPECT_THAT(StepsOfAPrompt(0), ElementsAre(400, 300));
}

TEST(Cohort, DoesNotSpreadStaticBatches) {
  EXPECT_THAT(StepsOfAPrompt(20, /*static_batches=*/true), ElementsAre(400, 300));
}

}  // namespace
}  // namespace chorus
