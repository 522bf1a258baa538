#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "launch/commands.h"
#include "launch/generate/opening.h"
#include "launch/job/job_rows.h"
#include "launch/job/job_trace.h"
#include "launch/job/kept_defaults.h"
#include "launch/job/notices.h"
#include "launch/job/report.h"
#include "launch/job/row_loop.h"
#include "launch/journal/fingerprints.h"
#include "launch/journal/weights_digest.h"
#include "launch/output/hub_upload.h"
#include "launch/rank_watch.h"
#include "launch/scoring/opening.h"
#include "launch/scoring/score.h"
#include "launch/stop_watcher.h"
#include "launch/test_hooks.h"
#include "util/status.h"

namespace chorus {
namespace {

// How long a job that must end waits for a blocked input or output.
constexpr std::chrono::seconds kTimeToSaveRows(2);

// Takes every rank through the same stages. They agree on how each one ended, so any rank's error
// stops all of them with one message. Once rows run, the network does that.
class Job {
 public:
  Job(const Options& options, World& world, Console& console, RankWatch& watch)
      : options_(options),
        pinned_(options),
        world_(world),
        console_(console),
        watch_(watch),
        setup_console_([this](std::string_view notice) { NoteSetup(notice); }),
        replica_(options_, world, setup_console_),
        trace_(options_, world.all(), replica_, console),
        network_(world, NetworkOptions()) {
    // A launcher gives its ranks a terminal, wherever its own output goes.
    ScoringOptions& scoring = options_.scoring;
    scoring.for_terminal = IsScoring(options.command) && options.output.path.empty() &&
                           !world.uses_mpi() && isatty(STDOUT_FILENO) == 1;
    scoring.per_token = scoring.per_token || scoring.for_terminal;
  }

  ExitCode Run() {
    const absl::Cleanup stop_listening = [this] { console_.ListenToProgress(nullptr); };
    try {
      const std::optional<ExitCode> early = RunStages();
      ExitCode mine = early ? *early : RunRows();
      if (!early) AbortOnError(trace_.Finish());
      // The others wait below. If they went on, Slurm would end the step: by srun --wait once one
      // has exited, or after 300 s in the PMIx fence of MPI_Finalize.
      if (is_root()) mine = UploadIfAsked(mine);
      network_.ExpectClose();
      const auto codes = AllGatherValue(world_.all(), mine);
      AbortOnError(codes.status());
      return codes->front();
    } catch (const std::exception& error) {  // from the standard library: out of memory or threads
      // To leave by the exception would look like a lost rank.
      network_.Fail(is_root() ? error.what() : NamingRank(error.what()));
    }
  }

 private:
  bool is_root() const { return world_.all().rank() == 0; }
  int replicas() const { return replica_.mesh().Size(Axis::kData); }
  JobFacts facts() const { return {options_, folder_, config_, replica_}; }
  std::string NamingRank(std::string_view message) const {
    return absl::StrCat("rank ", world_.all().rank(), ": ", message);
  }

  template <typename T>
  absl::StatusOr<T> FromRoot(T value) {
    RETURN_IF_ERROR(world_.all().Broadcast(BytesOfValue(value), 0));
    return value;
  }

  coordinator::NetworkOptions NetworkOptions() {
    const CoordinatorOptions& flags = options_.coordinator;
    return {.always_tcp = flags.forced,
            .host = flags.host,
            .port = flags.port.value_or(0),
            .heartbeat_timeout_seconds = flags.heartbeat_timeout_seconds,
            .wait_timeout_seconds = 60 * options_.engine.timeout_minutes,
            .excuses_silence = TestHold::SuspendsDeadlines,
            .on_notice = [this](std::string_view text) { console_.Notice(text); },
            .on_stop_request = [this](const std::string& reason) { Stop(reason); },
            .on_ending = [this](const coordinator::Ending& ending) { return EndEarly(ending); }};
  }

  // Gives a code if there are no rows to run.
  std::optional<ExitCode> RunStages() {
    struct Stage {
      absl::Status (Job::*run)();
      ExitCode on_failure;
    };
    constexpr auto kStages = std::to_array<Stage>({
        {&Job::JoinNetwork, kExitUsage},
        {&Job::OpenFiles, kExitUsage},
        {&Job::KeepArithmetic, kExitFailed},
        {&Job::FindModelOnRoot, kExitFailed},
        {&Job::ReadModel, kExitFailed},
        {&Job::SettleDefaults, kExitFailed},
        {&Job::CheckFlags, kExitUsage},
        {&Job::Fingerprint, kExitFailed},
        {&Job::Identify, kExitUsage},
        {&Job::SeeIfFinished, kExitFailed},
        {&Job::ChooseKernels, kExitFailed},
        {&Job::Connect, kExitFailed},
        {&Job::LoadWeights, kExitFailed},
        {&Job::AllocateCache, kExitUsage},
        {&Job::MeasureMemory, kExitFailed},
        {&Job::RelayNotices, kExitFailed},
        {&Job::BeginOutput, kExitFailed},
        {&Job::StartTrace, kExitFailed},
    });
    for (const Stage& stage : kStages) {
      const absl::Status mine = AbortIfOutOfStep((this->*stage.run)());
      const absl::Status agreed = AbortIfOutOfStep(AgreeOnStatus(world_.all(), mine));
      if (!agreed.ok()) {
        console_.Error(agreed.message());
        const std::lock_guard lock(output_mutex_);
        if (files_ && stage.on_failure == kExitFailed)
          files_->Leave({kExitFailed, std::string(agreed.message())});
        files_.reset();
        return stage.on_failure;
      }
      if (finished_) return is_root() ? RepeatEnding() : kExitComplete;
    }
    return std::nullopt;
  }

  void AbortOnError(const absl::Status& status) {
    if (status.ok()) return;
    // Its lead may be failing for the same reason, and gets time to speak first.
    if (!is_root() && !leads_rows_) std::this_thread::sleep_for(std::chrono::seconds(5));
    network_.Fail(NamingRank(status.message()));
  }

  absl::Status AbortIfOutOfStep(absl::Status status) {
    if (absl::IsAborted(status) && world_.uses_mpi()) AbortOnError(status);
    return status;
  }

  absl::Status JoinNetwork() {
    const CoordinatorOptions& flags = options_.coordinator;
    if (world_.all().size() == 1) {
      if (!flags.forced && (flags.port || !flags.host.empty())) {
        console_.Notice(
            "--coordinator-host and --coordinator-port have no effect on one process without "
            "--use-coordinator");
      }
      if (flags.heartbeat_timeout_seconds != CoordinatorOptions().heartbeat_timeout_seconds) {
        console_.Notice("--heartbeat-timeout has no effect on one process");
      }
    }
    const absl::Status joined = network_.Join();
    watch_.Pause();
    RETURN_IF_ERROR(joined);
    // Ranks wait for a download, or for a large input or output, as long as it advances. But a
    // replica that is stuck in a step must time out, however well the others get on.
    console_.ListenToProgress([this] {
      if (!steps_run_) network_.ReportAdvance();
    });
    stop_watcher_.emplace(
        is_root() ? options_.output.time_limit : std::nullopt, world_.uses_mpi(),
        [this](const std::string& cause) {
          network_.RequestStop(is_root() ? cause
                                         : absl::StrCat(cause, " to rank ", world_.all().rank()));
        },
        [this] {
          if (!trace_.gathering()) network_.ForceStop();
        });
    return absl::OkStatus();
  }

  absl::Status OpenFiles() {
    RETURN_IF_ERROR(replica_.Start());
    RETURN_IF_ERROR(CheckModelName(options_.model));
    if (!is_root()) return absl::OkStatus();
    RETURN_IF_ERROR(trace_.CheckPath());
    // No lock is held meanwhile, so that a stop can end a download or a wait for a pipe.
    auto files = std::make_unique<JobFiles>(options_, console_);
    RETURN_IF_ERROR(files->Open());
    const std::lock_guard lock(output_mutex_);
    files_ = std::move(files);
    return absl::OkStatus();
  }

  // Null on other ranks, and for a new job.
  const journal::JobIdentity* earlier_job() const {
    return files_ && files_->resumable() != nullptr ? files_->resumable()->earlier() : nullptr;
  }

  // Unless a flag says otherwise, a job goes on as it began, whatever is fastest on this machine.
  absl::Status KeepArithmetic() {
    if (options_.engine.bf16_products || options_.model.dtype != DType::kBF16)
      return absl::OkStatus();
    const bool by_default = replica_.device().bf16_products;
    const journal::JobIdentity* earlier = earlier_job();
    ASSIGN_OR_RETURN(const bool kept,
                     FromRoot(earlier != nullptr ? earlier->has_bf16_products() : by_default));
    if (kept != by_default && !replica_.device().is_gpu) {
      console_.Notice(absl::StrCat("the job keeps ", Bf16ProductsFlag(kept),
                                   ", with which it began, so that all its rows are alike"));
    }
    return replica_.SetBf16Products(kept);
  }

  absl::Status FindModelOnRoot() {
    if (!is_root()) return absl::OkStatus();
    // A bad SOURCE_DATE_EPOCH is for the template to report.
    pinned_.prompt.template_time = ChatTemplate::WallTime().value_or(0);
    if (earlier_job() != nullptr)
      journal::ApplyPins(earlier_job()->pins, /*with_weights=*/files_->has_work_left(), pinned_);
    ASSIGN_OR_RETURN(folder_, FindModel(pinned_.model, /*with_weights=*/true, console_));
    return absl::OkStatus();
  }

  absl::Status ReadModel() {
    ASSIGN_OR_RETURN(options_.input.openai_batch,
                     FromRoot(is_root() && files_->reader().openai_batch()));
    ASSIGN_OR_RETURN(
        options_.scoring.first_row_has_choices,
        FromRoot(is_root() && StartsWithChoices(files_->reader().preview(), options_.scoring)));
    // The others take rank 0's commit, from the cache if they share it.
    std::string pin = PinOf(folder_);
    RETURN_IF_ERROR(BroadcastString(world_.all(), pin, 0));
    RETURN_IF_ERROR(BroadcastString(world_.all(), pinned_.model.tokenizer_revision, 0));
    ASSIGN_OR_RETURN(pinned_.prompt.template_time,
                     FromRoot(pinned_.prompt.template_time.value_or(0)));
    options_.prompt.template_time = pinned_.prompt.template_time;
    if (!is_root()) {
      ASSIGN_OR_RETURN(folder_,
                       FindModel(Pinned(pinned_.model, pin), /*with_weights=*/true, console_));
    }
    ASSIGN_OR_RETURN(config_, ReadConfig(folder_, options_.model));
    if (!replica_.leads()) return absl::OkStatus();

    ASSIGN_OR_RETURN(text_, LoadTextTools(pinned_, folder_.path, console_));
    std::vector<TokenId>& ends = config_.end_tokens;
    if (text_.end_token) ends.push_back(*text_.end_token);
    std::ranges::sort(ends);
    ends.erase(std::ranges::unique(ends).begin(), ends.end());
    if (text_.chat_template.ok() && text_.chat_template->has_value()) {
      const std::optional<TokenId> end = FindTurnEnd(**text_.chat_template, *text_.tokenizer);
      if (end && std::ranges::count(ends, *end) == 0) config_.turn_end = end;
    }
    return absl::OkStatus();
  }

  // Those that depend on what only rank 0 has seen: the earlier job, and the first rows.
  absl::Status SettleDefaults() {
    if (!options_.model.generation_config) config_.sampling = {};
    std::string earlier =
        earlier_job() != nullptr ? DumpJson(earlier_job()->fingerprint["settings"]) : "";
    RETURN_IF_ERROR(BroadcastString(world_.all(), earlier, 0));
    if (!earlier.empty()) KeepEarlierDefaults(*ParseJson(earlier), options_, config_, console_);
    if (IsScoring(options_.command)) return absl::OkStatus();
    SamplingSettings& flags = options_.sampling;
    ASSIGN_OR_RETURN(
        const int asked,
        FromRoot(is_root() ? LogprobsAskedByRows(files_->reader().preview(), flags).value_or(-1)
                           : -1));
    if (asked >= 0) AllowLogprobs(asked, flags);
    return absl::OkStatus();
  }

  absl::Status CheckFlags() {
    RETURN_IF_ERROR(replica_.Fit(config_));
    if (!is_root()) return absl::OkStatus();
    prompts_.emplace(options_, text_, config_.decoder.vocab_size, replica_.max_sequence_length(),
                     console_);
    const RowTools tools{options_,
                         config_,
                         text_,
                         *prompts_,
                         console_,
                         replica_.max_sequence_length(),
                         replica_.scheduling().max_batch_tokens};
    const auto open = IsScoring(options_.command) ? OpenScoring : OpenGeneration;
    ASSIGN_OR_RETURN(first_rows_, open(facts(), tools, files_->reader().preview()));
    return absl::OkStatus();
  }

  absl::Status Fingerprint() {
    const bool journaled = is_root() && files_->resumable() != nullptr;
    const journal::JobIdentity* earlier = earlier_job();
    std::string& stamp = identity_.weights_stamp;
    const bool has_weights = !options_.model.random_weights;
    if (journaled && has_weights) stamp = journal::StampWeights(folder_);
    const bool untouched = earlier != nullptr && !stamp.empty() && stamp == earlier->weights_stamp;
    ASSIGN_OR_RETURN(const bool reads_weights, FromRoot(journaled && has_weights && !untouched));
    Json weights = untouched ? earlier->fingerprint["weights"] : Json("random");
    if (reads_weights) {
      ASSIGN_OR_RETURN(weights, journal::DigestWeights(folder_, config_, world_));
    }
    if (!journaled) return absl::OkStatus();
    ASSIGN_OR_RETURN(identity_.fingerprint, journal::FingerprintModel(options_, folder_, text_));
    identity_.fingerprint["weights"] = std::move(weights);
    identity_.fingerprint["settings"] = SettingsFingerprint(facts());
    identity_.pins = journal::PinsOf(options_, folder_, text_);
    identity_.pins.template_time = *pinned_.prompt.template_time;
    return absl::OkStatus();
  }

  absl::Status Identify() {
    return is_root() ? files_->Identify(std::move(identity_)) : absl::OkStatus();
  }

  absl::Status SeeIfFinished() {
    const bool has_record =
        is_root() && files_->resumable() != nullptr && files_->resumable()->finished() != nullptr;
    ASSIGN_OR_RETURN(finished_, FromRoot(has_record));
    return absl::OkStatus();
  }

  ExitCode RepeatEnding() {
    const std::lock_guard lock(output_mutex_);
    const ExitCode code = files_->RepeatEnding();
    trace_.NoteUnused();
    files_.reset();
    return code;
  }

  absl::Status BeginOutput() {
    const std::lock_guard lock(output_mutex_);
    return is_root() ? files_->Begin(DescribeRun(facts(), text_, first_rows_.max_new_tokens))
                     : absl::OkStatus();
  }

  absl::Status ChooseKernels() { return replica_.ChooseKernels(config_, console_); }
  absl::Status Connect() { return replica_.Connect(config_); }
  absl::Status LoadWeights() { return replica_.LoadWeights(config_, folder_); }
  absl::Status AllocateCache() { return replica_.AllocateCache(); }
  absl::Status MeasureMemory() { return replica_.MeasureMemory(); }
  absl::Status StartTrace() { return trace_.Start(); }

  void NoteSetup(std::string_view notice) {
    setup_notices_.emplace_back(notice);
    console_.Notice(notice);
  }

  absl::Status RelayNotices() { return RelayToRoot(world_.all(), setup_notices_, console_); }

  // Only rank 0's code counts.
  ExitCode RunRows() {
    if (!replica_.leads()) {
      AbortOnError(replica_.executor().Follow());
      return kExitComplete;
    }
    leads_rows_ = true;
    steps_run_ = true;
    if (options_.engine.warm_up) AbortOnError(replica_.WarmUp());
    if (is_root()) StartCoordinator();
    const absl::Status status = RowLoop(options_, config_, text_, replica_, network_).Run();
    if (!status.ok()) {
      if (!is_root() || (absl::IsAborted(status) && world_.uses_mpi())) AbortOnError(status);
      network_.Fail(std::string(status.message()));
    }
    steps_run_ = false;
    const ExitCode code = is_root() ? Conclude(coordinator_->Wait()) : kExitComplete;
    if (world_.all().size() > 1) AbortOnError(replica_.executor().Dismiss());
    return code;
  }

  ExitCode UploadIfAsked(ExitCode code) {
    const bool whole = code == kExitComplete || code == kExitTooManyErrors;
    if (!whole || options_.output.push_to_hub.empty()) return code;
    uploading_ = true;
    const ExitCode upload = Upload(options_, console_, [this] {
      network_.ReportAdvance();
      // Ctrl-C reaches hf too, which may end before the watcher has looked.
      const char* signal = StopWatcher::PendingSignal();
      const std::lock_guard lock(stop_mutex_);
      return signal != nullptr ? std::string(signal) : stop_cause_;
    });
    return upload == kExitComplete ? code : upload;
  }

  void StartCoordinator() {
    const double load_seconds = stopwatch_.seconds();
    PrintLoaded(facts(), load_seconds, console_);
    const std::lock_guard lock(output_mutex_);
    PrintResumed(files_->kept().totals, files_->kept().partial.size(), console_);
    rows_.emplace(options_, *files_, replicas(), load_seconds, first_rows_.max_new_tokens,
                  *prompts_, console_);
    const std::lock_guard stop_lock(stop_mutex_);
    coordinator_.emplace(
        coordinator::Coordinator::Options{.leads = replica_.mesh().Group(Axis::kData, 0),
                                          .journal = files_->resumable() != nullptr,
                                          .window_rows = WindowRows(replica_.scheduling())},
        *rows_, network_.reports(),
        [this](int rank, coordinator::Order order) { network_.SendOrder(rank, std::move(order)); });
  }

  // Runs on any thread of rank 0. Until rows run there is nothing to wait for.
  void Stop(const std::string& cause) {
    const std::lock_guard lock(stop_mutex_);
    if (stop_cause_.empty()) stop_cause_ = cause;
    if (uploading_) return;  // which looks at the cause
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
  int EndEarly(const coordinator::Ending& ending) {
    using Cause = coordinator::Ending::Cause;
    const ExitCode code = ending.cause == Cause::kError ? kExitFailed : kExitStopped;
    if (uploading_) Stop("the end of the job");  // or hf would outlive it
    // Never unlocked, so that the main thread leaves the output alone from here on.
    const bool locked = output_mutex_.try_lock_for(kTimeToSaveRows);
    const bool can_save =
        locked && files_ && (!coordinator_ || coordinator_->Stop(kTimeToSaveRows));
    if (can_save && coordinator_) {
      const absl::Status saved = coordinator_->Wait();
      if (!saved.ok() && !absl::IsCancelled(saved)) console_.Error(saved.message());
      PrintSummary(options_, rows_->Finish(), console_);
    }
    const journal::RunEnding why =
        ending.cause == Cause::kStop ? AnnounceStop() : journal::RunEnding{code, ending.message};
    if (can_save) files_->Leave(why);
    console_.ClearProgress();
    if (!ending.message.empty()) Console(/*speaks=*/true).Error(ending.message);
    trace_.SaveRankZero();
    return code;
  }

  Options options_;  // with what the input turns out to be
  Options pinned_;   // names the very files, and the date, that the job first started with
  World& world_;
  Console& console_;
  RankWatch& watch_;
  std::vector<std::string> setup_notices_;
  Console setup_console_;
  Stopwatch stopwatch_;
  Replica replica_;
  JobTrace trace_;
  ModelFolder folder_;
  ModelConfig config_;
  TextTools text_;         // only on a replica's lead
  bool finished_ = false;  // by an earlier run
  bool leads_rows_ = false;
  std::atomic<bool> steps_run_ = false;
  std::atomic<bool> uploading_ = false;

  // Only on rank 0.
  journal::JobIdentity identity_;
  std::optional<PromptBuilder> prompts_;
  FirstRows first_rows_;
  std::timed_mutex output_mutex_;  // guards the next three against EndEarly
  std::unique_ptr<JobFiles> files_;
  std::optional<JobRows> rows_;
  std::optional<coordinator::Coordinator> coordinator_;
  std::mutex stop_mutex_;  // guards the cause, and the coordinator's start against Stop
  std::string stop_cause_;

  coordinator::Network network_;  // after those, as it may call EndEarly until it is destroyed
  std::optional<StopWatcher> stop_watcher_;
};

}  // namespace

ExitCode RunJob(const Options& options, World& world, Console& console, RankWatch& watch) {
  return Job(options, world, console, watch).Run();
}

}  // namespace chorus
