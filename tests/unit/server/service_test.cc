// Drives a Service with random requests and commands, against replicas whose messages are delayed.
#include "server/service.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "absl/strings/str_cat.h"
#include "tasks/results.h"

namespace chorus::server {
namespace {

struct Client final : http::Exchange {
  void Respond(int code, std::string_view /*type*/, std::string text) override {
    ++answers;
    status = code;
    body = std::move(text);
  }
  void SendEvent(std::string_view /*data*/) override { FAIL() << "no call streams"; }
  void EndEvents() override { FAIL() << "no call streams"; }
  void OnDisconnect(std::function<void()> callback) override {
    on_disconnect = std::move(callback);
  }

  int answers = 0;
  int status = 0;
  std::string body;
  std::function<void()> on_disconnect;
  bool gone = false;
};

// A fake replica answers with the version of its weights.
struct VersionCall final : Call {
  std::string Body(const Stamp& stamp, std::span<const wire::Result> results) const override {
    for (size_t choice = 0; choice < results.size(); ++choice) {
      const wire::Result& result = results[choice];
      EXPECT_EQ(result.sample(), choice % samples);
      if (ReasonOf(result) == FinishReason::kInterrupted) return "aborted";
      EXPECT_EQ(result.generation().answer(), stamp.weight_version);
    }
    return "whole";
  }
};

class Simulation {
 public:
  static constexpr int kReplicas = 3;
  static constexpr int kSeats = 2;
  static constexpr int kQueueLength = 60;

  explicit Simulation(unsigned seed)
      : random_(seed),
        service_({.leads = {0, 1, 2}, .max_queue_length = kQueueLength, .weight_version = "0"},
                 {.send =
                      [this](int rank, wire::Order order) {
                        replicas_[rank].inbox.push_back(std::move(order));
                      },
                  .start =
                      [this](const UpkeepRequest& request) {
                        EXPECT_FALSE(upkeep_.has_value());
                        upkeep_ = request.kind;
                      },
                  .on_ready = [] {}}) {
    for (int rank = 0; rank < kReplicas; ++rank) {
      Work(rank);
      Deliver(rank);
    }
  }

  void Run() {
    for (int event = 0; event < 1500; ++event) Below(4) == 0 ? Command() : Progress();
    service_.Stop();
    for (int event = 0; event < 100'000 && !exited_; ++event) Progress();
    ASSERT_TRUE(exited_);
    EXPECT_EQ(unanswered_commands_, 0);
    for (const auto& client : clients_) EXPECT_EQ(client->answers, client->gone ? 0 : 1);
  }

  int64_t Count(std::string_view body) const {
    return std::ranges::count(clients_, body, [](const auto& client) { return client->body; });
  }
  int recalled() const { return recalled_; }

 private:
  struct Replica {
    std::deque<wire::Order> inbox;
    std::deque<wire::Report> outbox;
    std::deque<wire::Task> tasks;
    int64_t received = 0;
    bool paused = false;
    bool steps = true;  // else it waits for upkeep
  };

  int Below(int count) { return static_cast<int>(random_() % count); }

  void Command() {
    const int kind = Below(40);
    if (kind < 24) return Submit();
    if (kind < 30) return Disconnect();
    if (kind < 32) return service_.Abort("even");
    if (kind < 36) return service_.Continue();
    if (kind == 36) return service_.AbortRunning();
    ++unanswered_commands_;
    if (kind == 37) return service_.Pause([this] { --unanswered_commands_; });
    using enum UpkeepRequest::Kind;
    const std::array kinds = {kReloadWeights, kReloadWeights, kReleaseMemory, kResumeMemory,
                              kResumeMemory};
    service_.RequestUpkeep({.kind = kinds[Below(kinds.size())]}, std::nullopt,
                           [this](const absl::Status&) { --unanswered_commands_; });
  }

  void Submit() {
    auto call = std::make_unique<VersionCall>();
    call->samples = 1 + Below(4);
    call->name = clients_.size() % 2 == 0 ? "even" : "odd";
    for (int count = 1 + Below(2); count > 0; --count)
      call->prompts.push_back({.prefix_keys = {static_cast<uint64_t>(Below(3))}});
    service_.Submit(std::move(call), clients_.emplace_back(std::make_shared<Client>()));
  }

  void Disconnect() {
    if (clients_.empty()) return;
    Client& client = *clients_[clients_.size() - 1 - Below(std::min<int>(clients_.size(), 5))];
    if (client.answers == 0 && !std::exchange(client.gone, true)) client.on_disconnect();
  }

  void Progress() {
    const int rank = Below(kReplicas);
    Below(2) == 0 ? Work(rank) : Deliver(rank);
    if (upkeep_ && std::ranges::none_of(replicas_, &Replica::steps)) CarryOut();
  }

  void Deliver(int rank) {
    for (wire::Report& report : std::exchange(replicas_[rank].outbox, {}))
      service_.OnReport({rank, std::move(report)});
  }

  void Obey(const wire::Order& order, Replica& replica, wire::Report& report) {
    replica.tasks.insert(replica.tasks.end(), order.tasks().begin(), order.tasks().end());
    replica.received += order.tasks_size();
    std::erase_if(replica.tasks, [&](const wire::Task& task) {
      if (std::ranges::count(order.cancel(), task.place()) == 0) return false;
      *report.add_results() = UnstartedResult(task.place(), task.sample());
      return true;
    });
    if (order.has_paused()) replica.paused = order.paused();
    if (order.paused()) report.set_answered_pauses(report.answered_pauses() + 1);
    if (order.recall() > 0) report.set_answers_recall(true);
    for (int i = 0; i < order.recall() && replica.tasks.size() > kSeats; ++i, ++recalled_) {
      report.add_returned(replica.tasks.back().place());
      replica.tasks.pop_back();
    }
    if (order.finish()) replica.steps = false;
  }

  void Work(int rank) {
    Replica& replica = replicas_[rank];
    if (!replica.steps) return;
    wire::Report& report = replica.outbox.emplace_back();
    for (const wire::Order& order : std::exchange(replica.inbox, {})) Obey(order, replica, report);
    // The first replica is slow, so that the others take tasks from it.
    if (!replica.paused && !replica.tasks.empty() && (rank > 0 || Below(3) == 0)) {
      wire::Result& result = *report.add_results();
      result.set_place(replica.tasks[0].place());
      result.set_sample(replica.tasks[0].sample());
      result.set_reason(
          static_cast<uint32_t>(Below(50) == 0 ? FinishReason::kError : FinishReason::kEos));
      result.mutable_generation()->set_answer(absl::StrCat(version_));
      replica.tasks.pop_front();
    }
    report.set_seats(kSeats);
    report.set_received(replica.received);
    report.set_waiting(std::max(static_cast<int>(replica.tasks.size()) - kSeats, 0));
  }

  void CarryOut() {
    using enum UpkeepRequest::Kind;
    const UpkeepRequest::Kind kind = *std::exchange(upkeep_, std::nullopt);
    for (const Replica& replica : replicas_) EXPECT_TRUE(replica.tasks.empty());
    exited_ = kind == kExit;
    if (exited_) return;
    const bool fails = kind == kReloadWeights && Below(3) == 0;
    if (kind == kReloadWeights) has_weights_ = !fails || (has_weights_ && Below(4) > 0);
    if (kind == kReloadWeights && !fails) ++version_;
    if (kind != kReloadWeights) released_ = kind == kReleaseMemory;
    const bool can_run = has_weights_ && !released_;
    for (Replica& replica : replicas_) replica.steps = can_run;
    service_.OnOutcome(
        {fails ? absl::DataLossError("bad") : absl::OkStatus(), can_run, has_weights_});
  }

  std::mt19937 random_;
  std::array<Replica, kReplicas> replicas_;
  std::optional<UpkeepRequest::Kind> upkeep_;
  int version_ = 0;
  bool has_weights_ = true;
  bool released_ = false;
  bool exited_ = false;
  int unanswered_commands_ = 0;
  int recalled_ = 0;
  std::vector<std::shared_ptr<Client>> clients_;
  Service service_;
};

TEST(Service, AnswersEachCallOnceAndWithOneVersionOfTheWeights) {
  int64_t whole = 0;
  int64_t aborted = 0;
  int recalled = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Simulation simulation(seed);
    ASSERT_NO_FATAL_FAILURE(simulation.Run());
    whole += simulation.Count("whole");
    aborted += simulation.Count("aborted");
    recalled += simulation.recalled();
  }
  // The simulation has reached each case often.
  EXPECT_GT(whole, 1000);
  EXPECT_GT(aborted, 1000);
  EXPECT_GT(recalled, 100);
}

}  // namespace
}  // namespace chorus::server
