#include "server/serve.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <exception>

#include "coordinator/membership.h"
#include "server/front_end.h"
#include "session/describe.h"
#include "session/loader.h"
#include "session/upkeep.h"
#include "tasks/generate/reply_tools.h"
#include "tasks/worker.h"
#include "util/status.h"
#include "util/ticker.h"

namespace chorus::server {
namespace {

// Takes every rank through loading. Then they alternate between running requests, as in a job, and
// carrying out upkeep together, such as to reload the weights.
class ServerRank {
 public:
  ServerRank(const ServerSettings& settings, World& world, Console& console,
             const std::function<void()>& on_connected)
      : settings_(settings),
        world_(world),
        console_(console),
        on_connected_(on_connected),
        loader_(settings.session, world, console),
        setup_(loader_.setup()),
        ranks_(
            settings.coordinator, wait_timeout_seconds(), world, console,
            {.on_stop_request = [this](const std::string& cause) { Stop(cause); },
             .on_ending = [this](const wire::Ending& ending) { return EndEarly(ending); },
             .on_report =
                 [this](coordinator::RankReport report) { front_->OnReport(std::move(report)); }}) {
  }

  ExitCode Run() {
    try {
      const ExitCode code = Load();
      if (code == kExitComplete) ServeUntilStopped();
      return ranks_.Leave(code);
    } catch (const std::exception& error) {  // from the standard library: out of memory or threads
      ranks_.Fail(error.what());
    }
  }

 private:
  double wait_timeout_seconds() const { return 60 * settings_.session.engine.timeout_minutes; }

  // How long an idle rank 0 or lead stays silent. Those that wait for it poll at first, and then
  // sleep, so a long rest keeps an idle server off the processor.
  std::chrono::milliseconds rest() const {
    constexpr double kLongestSeconds = 10;
    return std::chrono::milliseconds(
        static_cast<int64_t>(1000 * std::min(kLongestSeconds, wait_timeout_seconds() / 8)));
  }

  ExitCode Load() {
    struct Stage {
      ExitCode on_failure;
      std::function<absl::Status()> run;
    };
    const auto stages = std::to_array<Stage>({
        {kExitUsage, [&] { return ranks_.Join(/*time_limit=*/std::nullopt, on_connected_); }},
        {kExitUsage, [&] { return Listen(); }},
        {kExitUsage, [&] { return loader_.OpenDevice(); }},
        {kExitFailed, [&] { return loader_.ReadModel(settings_.session.model); }},
        {kExitUsage, [&] { return CheckFlags(); }},
        {kExitFailed, [&] { return loader_.LoadWeights(); }},
        {kExitUsage, [&] { return loader_.AllocateCache(); }},
        {kExitFailed, [&] { return Open(); }},
    });
    for (const Stage& stage : stages) {
      const absl::Status agreed = ranks_.Agree(stage.run());
      if (agreed.ok()) continue;
      console_.Error(agreed.message());
      return stage.on_failure;
    }
    return kExitComplete;
  }

  absl::Status Listen() {
    if (!ranks_.is_root()) return absl::OkStatus();
    ASSIGN_OR_RETURN(front_, FrontEnd::Listen(settings_.serve, console_));
    return absl::OkStatus();
  }

  absl::Status CheckFlags() {
    RETURN_IF_ERROR(loader_.ChooseSizes(LimitsFor(wire::kOpenAi, settings_.tasks, setup_.config)));
    if (!setup_.leads()) return absl::OkStatus();
    tools_.emplace(settings_.tasks, setup_, console_);
    tools_->replies->constraints().FailOnlyRequests();
    if (!ranks_.is_root()) return absl::OkStatus();
    RETURN_IF_ERROR(tools_->prompts.CheckFlags({}));
    RETURN_IF_ERROR(RowPreparer(*tools_).CheckFlags({}));
    PrintOpening(settings_.session, setup_, console_);
    return absl::OkStatus();
  }

  absl::Status Open() {
    ASSIGN_OR_RETURN(session_, loader_.Finish());
    if (!ranks_.is_root()) return absl::OkStatus();
    PrintLoaded(setup_, stopwatch_.seconds(), console_);
    front_->Open(settings_.session.model, setup_, *tools_, ranks_.network(),
                 [this](UpkeepRequest request) { upkeep_.Put(std::move(request)); });
    open_ = true;
    return absl::OkStatus();
  }

  void ServeUntilStopped() {
    std::optional<Worker> worker;
    if (setup_.leads()) {
      if (settings_.warm_up) ranks_.Lead([&] { return session_->WarmUp(); });
      worker.emplace(settings_.tasks, tools_->replies, *session_, ranks_.network(), nullptr);
    }
    for (;;) {
      if (session_->can_run()) RunRequests(worker);
      const absl::StatusOr<UpkeepRequest> request = ShareUpkeep();
      ranks_.AbortOnError(request.status());
      if (request->kind == UpkeepRequest::Kind::kExit) break;
      if (request->kind == UpkeepRequest::Kind::kNothing) continue;
      const absl::Status mine = CarryOut(*request);
      if (absl::IsAborted(mine)) ranks_.AbortOnError(mine);
      const absl::Status status = ranks_.Agree(mine);
      if (front_) front_->OnOutcome({status, session_->can_run(), session_->has_weights()});
    }
    if (front_) front_->Drain();
  }

  // Returns when rank 0 asks for upkeep.
  void RunRequests(std::optional<Worker>& worker) {
    if (!worker) return ranks_.AbortOnError(session_->Follow());
    ranks_.Lead([&] {
      RETURN_IF_ERROR(worker->Run(rest()));
      return session_->Dismiss();
    });
  }

  absl::StatusOr<UpkeepRequest> ShareUpkeep() {
    UpkeepRequest request;
    if (ranks_.is_root()) {
      // The service starts one at a time.
      if (std::vector<UpkeepRequest> taken = upkeep_.Take(rest()); !taken.empty())
        request = taken[0];
    }
    Communicator& all = world_.all();
    RETURN_IF_ERROR(all.Broadcast(BytesOfValue(request.kind), 0));
    for (bool* part : {&request.weights, &request.cache})
      RETURN_IF_ERROR(all.Broadcast(BytesOfValue(*part), 0));
    for (std::string* path : {&request.folder, &request.root})
      RETURN_IF_ERROR(BroadcastString(all, *path, 0));
    return request;
  }

  absl::Status CarryOut(const UpkeepRequest& request) {
    const MemoryParts parts{.weights = request.weights, .cache = request.cache};
    switch (request.kind) {
      case UpkeepRequest::Kind::kReloadWeights:
        return ReloadWeights(*session_, world_, request.folder, request.root);
      case UpkeepRequest::Kind::kReleaseMemory:
        return ReleaseMemory(*session_, world_, parts);
      case UpkeepRequest::Kind::kResumeMemory:
        return ResumeMemory(*session_, world_, parts);
      default:
        session_->ClearPrefixCache();
        return absl::OkStatus();
    }
  }

  // Runs on any thread of rank 0.
  void Stop(const std::string& cause) {
    // Someone who presses Ctrl-C doesn't want to wait for long responses.
    const bool aborts = cause.starts_with("SIGINT");
    if (open_ && aborts) front_->AbortAll();
    if (stopping_.exchange(true)) return;
    if (!open_) return ranks_.network().ForceStop();
    console_.Line(
        absl::StrCat("stopping  by ", cause, aborts ? "" : ", once the open requests have ended"));
    front_->Stop();
    // A rank reports only its first signal, and Ctrl-C may follow that.
    ctrl_c_watcher_ = StartTicker(std::chrono::milliseconds(50), [this] {
      if (absl::NullSafeStringView(StopWatcher::PendingSignal()) == "SIGINT") front_->AbortAll();
    });
  }

  // Runs on any thread, just before the process exits.
  int EndEarly(const wire::Ending& ending) {
    const std::string& message = ending.message();
    if (!message.empty()) console_.Alarm(message);
    if (open_) front_->Fail(message.empty() ? "a rank has ended" : message);
    if (ending.cause() == wire::Ending::kStop) return kExitComplete;
    return ending.cause() == wire::Ending::kLostRank ? kExitStopped : kExitFailed;
  }

  const ServerSettings& settings_;
  World& world_;
  Console& console_;
  const std::function<void()>& on_connected_;
  Stopwatch stopwatch_;
  SessionLoader loader_;
  SessionSetup& setup_;
  std::unique_ptr<Session> session_;
  std::optional<TaskTools> tools_;  // only on a lead

  // Only on rank 0.
  coordinator::Mailbox<UpkeepRequest> upkeep_;
  std::unique_ptr<FrontEnd> front_;
  std::atomic<bool> open_ = false;
  std::atomic<bool> stopping_ = false;
  std::jthread ctrl_c_watcher_;

  coordinator::Membership ranks_;  // declared last: calls its hooks until it is destroyed
};

}  // namespace
}  // namespace chorus::server

namespace chorus {

ExitCode Serve(const ServerSettings& settings, World& world, Console& console,
               const std::function<void()>& on_connected) {
  return server::ServerRank(settings, world, console, on_connected).Run();
}

}  // namespace chorus
