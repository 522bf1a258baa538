#include "batch/job.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "batch/first_rows.h"
#include "batch/hub_upload.h"
#include "batch/identify.h"
#include "batch/implied_columns.h"
#include "batch/job_record.h"
#include "batch/job_rows.h"
#include "batch/job_trace.h"
#include "batch/journal/fingerprints.h"
#include "batch/kept_defaults.h"
#include "batch/summary.h"
#include "coordinator/membership.h"
#include "session/describe.h"
#include "session/loader.h"
#include "tasks/worker.h"
#include "util/status.h"
#include "util/stop_watcher.h"

namespace chorus {
namespace {

// How long a job that must end waits for a blocked input or output.
constexpr std::chrono::seconds kTimeToSaveRows(2);

// Takes every rank through the same stages. The ranks agree on each stage's status, so any rank's
// error stops all of them with one message. Once rows run, coordinator::Network spreads errors.
class Job {
 public:
  Job(const JobOptions& options, World& world, Console& console,
      const std::function<void()>& on_connected)
      : options_(options),
        world_(world),
        console_(console),
        on_connected_(on_connected),
        // A launcher gives its ranks a pseudo-terminal even if its own output is redirected.
        for_terminal_(IsScoring(options.kind) && options.output.path.empty() && !world.uses_mpi() &&
                      isatty(STDOUT_FILENO) == 1),
        loader_(options_, world, console),
        setup_(loader_.setup()),
        trace_(options_, world.all(), setup_, console),
        ranks_(options.coordinator, 60 * options.engine.timeout_minutes, world, console, Hooks()),
        network_(ranks_.network()) {
    if (for_terminal_) options_.scoring.per_token = true;
  }

  ExitCode Run() {
    try {
      const std::optional<ExitCode> early = RunStages();
      ExitCode mine = early ? *early : RunRows();
      if (!early) ranks_.AbortOnError(trace_.Finish());
      // The other ranks wait below during the upload. If they went on, Slurm would end the job
      // step: by srun --wait once one has exited, or after 300 s in MPI_Finalize's PMIx fence.
      if (is_root()) mine = UploadIfAsked(mine);
      return ranks_.Leave(mine);
    } catch (const std::exception& error) {  // from the standard library: out of memory or threads
      // If the exception escaped, the other ranks would see only a lost rank.
      ranks_.Fail(error.what());
    }
  }

 private:
  bool is_root() const { return world_.all().rank() == 0; }
  JobFacts facts() const { return {options_, setup_, kind_, for_terminal_}; }

  template <typename T>
  absl::StatusOr<T> FromRoot(T value) {
    RETURN_IF_ERROR(world_.all().Broadcast(BytesOfValue(value), 0));
    return value;
  }

  coordinator::Membership::Hooks Hooks() {
    return {.on_stop_request = [this](const std::string& cause) { Stop(cause); },
            .on_ending = [this](const wire::Ending& ending) { return EndEarly(ending); },
            .on_stop_overdue =
                [this] {
                  if (!trace_.gathering()) network_.ForceStop();
                }};
  }

  // Returns an exit code if the job ends here: a stage failed, or an earlier run finished it.
  std::optional<ExitCode> RunStages() {
    struct Stage {
      absl::Status (Job::*run)();
      ExitCode on_failure;
    };
    constexpr auto kStages = std::to_array<Stage>({
        {&Job::JoinNetwork, kExitUsage},
        {&Job::OpenDevice, kExitUsage},
        {&Job::OpenFiles, kExitUsage},
        {&Job::KeepBf16Products, kExitFailed},
        {&Job::ReadModel, kExitFailed},
        {&Job::SettleDefaults, kExitFailed},
        {&Job::CheckFlags, kExitUsage},
        {&Job::Fingerprint, kExitFailed},
        {&Job::MatchEarlierJob, kExitUsage},
        {&Job::SeeIfFinished, kExitFailed},
        {&Job::LoadWeights, kExitFailed},
        {&Job::AllocateCache, kExitUsage},
        {&Job::TakeSession, kExitFailed},
        {&Job::BeginOutput, kExitFailed},
        {&Job::StartTrace, kExitFailed},
    });
    for (const Stage& stage : kStages) {
      const absl::Status agreed = ranks_.Agree((this->*stage.run)());
      if (!agreed.ok()) {
        console_.Error(agreed.message());
        const std::lock_guard lock(output_mutex_);
        if (files_ && stage.on_failure == kExitFailed)
          files_->Leave({kExitFailed, std::string(agreed.message())});
        files_.reset();
        return stage.on_failure;
      }
      if (finished_) return is_root() ? ReportAlreadyFinished() : kExitComplete;
    }
    return std::nullopt;
  }

  absl::Status JoinNetwork() { return ranks_.Join(options_.time_limit, on_connected_); }
  absl::Status OpenDevice() { return loader_.OpenDevice(); }

  absl::Status OpenFiles() {
    if (!is_root()) return absl::OkStatus();
    RETURN_IF_ERROR(trace_.CheckPath());
    // Opened without the mutex, so that a stop can interrupt a download or a wait for a pipe.
    auto files = std::make_unique<JobFiles>(options_, for_terminal_, console_);
    RETURN_IF_ERROR(files->Open());
    const std::lock_guard lock(output_mutex_);
    files_ = std::move(files);
    return absl::OkStatus();
  }

  // Null on other ranks, and for a new job.
  const journal::JobIdentity* earlier_job() const {
    return files_ ? files_->earlier_job() : nullptr;
  }

  // A resumed job keeps its --bf16-products setting by default, even if that is slower here.
  absl::Status KeepBf16Products() {
    if (options_.engine.bf16_products || options_.model.dtype != DType::kBF16)
      return absl::OkStatus();
    const bool by_default = setup_.device.bf16_products;
    const journal::JobIdentity* earlier = earlier_job();
    ASSIGN_OR_RETURN(const bool kept,
                     FromRoot(earlier != nullptr ? earlier->has_bf16_products() : by_default));
    if (kept != by_default && !setup_.device.is_gpu) {
      console_.Notice(absl::StrCat("the job keeps ", Bf16ProductsFlag(kept),
                                   ", with which it began, so that all its rows are alike"));
    }
    return loader_.SetBf16Products(kept);
  }

  // A resumed job uses the same model files, and the same date in templates, as its first run.
  absl::Status ReadModel() {
    ModelOptions wanted = options_.model;
    if (earlier_job() != nullptr)
      journal::ApplyPins(earlier_job()->pins, /*with_weights=*/files_->has_work_left(), wanted);
    return loader_.ReadModel(std::move(wanted));
  }

  // Settles the defaults that depend on what only rank 0 has seen: the earlier job and first rows.
  absl::Status SettleDefaults() {
    std::string earlier =
        earlier_job() != nullptr ? DumpJson(earlier_job()->fingerprint["settings"]) : "";
    RETURN_IF_ERROR(BroadcastString(world_.all(), earlier, 0));
    if (!earlier.empty())
      KeepEarlierDefaults(*ParseJson(earlier), options_, setup_.config, console_);
    const bool has_requests = is_root() && files_->reader().openai_batch();
    ASSIGN_OR_RETURN(kind_, FromRoot(has_requests ? wire::kOpenAi : options_.kind));
    if (IsScoring(kind_)) return absl::OkStatus();
    SamplingSettings& flags = options_.sampling;
    ASSIGN_OR_RETURN(
        const int asked,
        FromRoot(is_root() ? LogprobsAskedByRows(files_->reader().preview(), flags).value_or(-1)
                           : -1));
    if (asked >= 0) AllowLogprobs(asked, flags);
    ASSIGN_OR_RETURN(const ImpliedColumns implied,
                     FromRoot(is_root() ? ImplyColumns(facts(), files_->reader().preview(), earlier)
                                        : ImpliedColumns()));
    implied.AddTo(options_.response);
    return absl::OkStatus();
  }

  absl::Status CheckFlags() {
    RETURN_IF_ERROR(loader_.ChooseSizes(LimitsFor(kind_, options_, setup_.config)));
    if (!is_root()) return absl::OkStatus();
    tools_.emplace(options_, setup_, console_);
    ASSIGN_OR_RETURN(first_rows_, CheckFirstRows(facts(), *tools_, files_->reader().preview()));
    return absl::OkStatus();
  }

  absl::Status Fingerprint() {
    ASSIGN_OR_RETURN(identity_, IdentifyJob(facts(), files_.get(), world_));
    return absl::OkStatus();
  }

  absl::Status MatchEarlierJob() {
    return is_root() ? files_->Identify(std::move(identity_)) : absl::OkStatus();
  }

  absl::Status SeeIfFinished() {
    const bool has_record =
        is_root() && files_->resumable() != nullptr && files_->resumable()->finished() != nullptr;
    ASSIGN_OR_RETURN(finished_, FromRoot(has_record));
    return absl::OkStatus();
  }

  ExitCode ReportAlreadyFinished() {
    const std::lock_guard lock(output_mutex_);
    const ExitCode code = files_->ReportAlreadyFinished();
    trace_.NoteUnused();
    files_.reset();
    return code;
  }

  absl::Status BeginOutput() {
    const std::lock_guard lock(output_mutex_);
    return is_root() ? files_->Begin(DescribeRun(facts(), first_rows_.max_new_tokens))
                     : absl::OkStatus();
  }

  absl::Status LoadWeights() { return loader_.LoadWeights(/*observed=*/trace_.wanted()); }
  absl::Status AllocateCache() { return loader_.AllocateCache(); }
  absl::Status StartTrace() { return trace_.Start(); }

  absl::Status TakeSession() {
    ASSIGN_OR_RETURN(session_, loader_.Finish());
    return absl::OkStatus();
  }

  // Only rank 0's exit code is used.
  ExitCode RunRows() {
    if (!setup_.leads()) {
      ranks_.AbortOnError(session_->Follow());
      return kExitComplete;
    }
    ranks_.Lead([this] {
      if (options_.warm_up) RETURN_IF_ERROR(session_->WarmUp());
      if (is_root()) StartCoordinator();
      const ResultFormatter formatter({options_, options_.output, setup_.text.tokenizer.get(),
                                       ServedModelName(options_.model)});
      const auto render = [&](wire::Result& result) { formatter.RenderIfCostly(kind_, result); };
      return Worker(options_, tools_ ? tools_->replies : nullptr, *session_, network_, render)
          .Run();
    });
    const ExitCode code = is_root() ? Conclude(coordinator_->Wait()) : kExitComplete;
    if (world_.all().size() > 1) ranks_.AbortOnError(session_->Dismiss());
    return code;
  }

  ExitCode UploadIfAsked(ExitCode code) {
    const bool whole = code == kExitComplete || code == kExitTooManyErrors;
    if (!whole || options_.output.push_to_hub.empty()) return code;
    uploading_ = true;
    const ExitCode upload = Upload(options_, console_, [this] {
      network_.ReportAdvance();
      // Ctrl-C also reaches `hf`, which may exit before StopWatcher has seen the signal.
      const char* signal = StopWatcher::PendingSignal();
      const std::lock_guard lock(stop_mutex_);
      return signal != nullptr ? std::string(signal) : stop_cause_;
    });
    return upload == kExitComplete ? code : upload;
  }

  void StartCoordinator() {
    const double load_seconds = stopwatch_.seconds();
    PrintLoaded(setup_, load_seconds, console_);
    const std::lock_guard lock(output_mutex_);
    PrintResumed(files_->kept().totals, files_->kept().partial.size(), console_);
    rows_.emplace(facts(), *tools_, *files_, first_rows_, load_seconds);
    const std::lock_guard stop_lock(stop_mutex_);
    coordinator_.emplace(
        coordinator::Coordinator::Options{.leads = setup_.mesh->Group(Axis::kData, 0),
                                          .journal = files_->resumable() != nullptr,
                                          .window_rows = WindowRows(setup_.sizes.scheduling)},
        *rows_, network_.reports(),
        [this](int rank, wire::Order order) { network_.SendOrder(rank, std::move(order)); });
  }

  // Runs on any thread of rank 0. Before rows run there is nothing to save, so it stops at once.
  void Stop(const std::string& cause) {
    const std::lock_guard lock(stop_mutex_);
    if (stop_cause_.empty()) stop_cause_ = cause;
    if (uploading_) return;  // the upload polls stop_cause_
    if (coordinator_) return coordinator_->Interrupt();
    network_.ForceStop();
  }

  journal::RunEnding AnnounceStop() {
    const std::lock_guard lock(stop_mutex_);
    console_.Line("stopped   by " + stop_cause_);
    return {kExitStopped, stop_cause_};
  }

  ExitCode Conclude(absl::Status status) {
    const std::lock_guard lock(output_mutex_);
    const absl::Cleanup close = [this] { files_.reset(); };
    const Totals& totals = rows_->Finish();
    ExitCode code = ExitCodeFor(totals.succeeded(), totals.count(FinishReason::kError),
                                options_.output.max_errors);
    const bool interrupted = status.ok() && coordinator_->interrupted();
    if (!status.ok() && files_->resumable() != nullptr) files_->resumable()->KeepFirstRows();
    if (status.ok() && !interrupted)
      status = files_->Complete(
          MakeRunRecord(facts(), files_->reader().files(), first_rows_.column, totals, code));
    PrintSummary(options_, totals, console_);

    if (interrupted) {
      files_->Leave(AnnounceStop());
      code = kExitStopped;
    } else if (!status.ok()) {
      files_->Leave({kExitFailed, std::string(status.message())});
      console_.Error(status.message());
      code = kExitFailed;
    } else if (totals.succeeded() == 0) {
      console_.Error("no row succeeded");
    }
    return code;
  }

  // Runs on any thread, just before the process exits.
  int EndEarly(const wire::Ending& ending) {
    const ExitCode code = ending.cause() == wire::Ending::kError ? kExitFailed : kExitStopped;
    if (uploading_) Stop("the end of the job");  // or `hf` would outlive the job
    // Never unlocked, so that the main thread leaves the output alone from here on.
    const bool locked = output_mutex_.try_lock_for(kTimeToSaveRows);
    const bool can_save =
        locked && files_ && (!coordinator_ || coordinator_->Stop(kTimeToSaveRows));
    if (can_save && coordinator_) {
      const absl::Status saved = coordinator_->Wait();
      if (!saved.ok() && !absl::IsCancelled(saved)) console_.Error(saved.message());
      PrintSummary(options_, rows_->Finish(), console_);
    }
    const journal::RunEnding why = ending.cause() == wire::Ending::kStop
                                       ? AnnounceStop()
                                       : journal::RunEnding{code, ending.message()};
    if (can_save) files_->Leave(why);
    console_.ClearProgress();
    if (!ending.message().empty()) console_.Alarm(ending.message());
    trace_.SaveRankZero();
    return code;
  }

  JobOptions options_;  // with the defaults that an earlier run or the first rows have settled
  World& world_;
  Console& console_;
  const std::function<void()>& on_connected_;
  const bool for_terminal_;
  TaskKind kind_ = wire::kGenerate;  // see JobFacts::kind
  Stopwatch stopwatch_;
  SessionLoader loader_;
  SessionSetup& setup_;
  std::unique_ptr<Session> session_;
  JobTrace trace_;
  bool finished_ = false;  // an earlier run completed the job
  std::atomic<bool> uploading_ = false;

  // Only on rank 0.
  journal::JobIdentity identity_;
  std::optional<TaskTools> tools_;
  FirstRows first_rows_;
  std::timed_mutex output_mutex_;  // guards the next three against EndEarly
  std::unique_ptr<JobFiles> files_;
  std::optional<JobRows> rows_;
  std::optional<coordinator::Coordinator> coordinator_;
  std::mutex stop_mutex_;  // guards stop_cause_, and coordinator_'s creation against Stop
  std::string stop_cause_;

  coordinator::Membership ranks_;  // declared late: may call EndEarly until it is destroyed
  coordinator::Network& network_;
};

}  // namespace

ExitCode RunJob(const JobOptions& options, World& world, Console& console,
                const std::function<void()>& on_connected) {
  return Job(options, world, console, on_connected).Run();
}

}  // namespace chorus
