#include "session/tuning/trial_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "util/file.h"
#include "util/own_files.h"
#include "util/spawn.h"
#include "util/status.h"
#include "util/stopwatch.h"
#include "util/test_hooks.h"
#include "util/utf8.h"

namespace chorus::tuning {
namespace {

using cuda::Kernel;

constexpr double kSecondsForCandidate = 20;
// The portable kernels' timeout. On a GPU newer than the build, the driver first JIT-compiles them.
constexpr double kSecondsForOurs = 600;

absl::StatusOr<File> Adopt(int descriptor, const char* name) {
  if (descriptor < 0) return ErrnoError("create", name);
  const absl::Cleanup close_it = [descriptor] { close(descriptor); };
  return File::Duplicate(descriptor, name);
}

template <typename T>
std::string_view BytesOf(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

// One worker process, which the destructor kills.
class WorkerProcess {
 public:
  WorkerProcess() = default;
  WorkerProcess(const WorkerProcess&) = delete;
  ~WorkerProcess() { End(); }

  absl::Status Start(const WorkerSetting& setting, std::span<const Trial> trials) {
    ASSIGN_OR_RETURN(File input, Adopt(memfd_create("trials", MFD_CLOEXEC), "the trials' input"));
    RETURN_IF_ERROR(input.Write(absl::StrCat(BytesOf(std::span(&setting, 1)), BytesOf(trials))));
    lseek(input.descriptor(), 0, SEEK_SET);
    ASSIGN_OR_RETURN(messages_, Adopt(memfd_create("messages", MFD_CLOEXEC), "the trials' log"));
    int ends[2] = {-1, -1};
    if (pipe2(ends, O_CLOEXEC) != 0) return ErrnoError("create", "a pipe");
    const absl::Cleanup close_theirs = [&] { close(ends[1]); };
    ASSIGN_OR_RETURN(events_, Adopt(ends[0], "the trials' events"));
    ASSIGN_OR_RETURN(id_, Spawn({.words = {CommandPath(), std::string(kWorkerArgument)},
                                 .descriptors = {{STDIN_FILENO, input.descriptor()},
                                                 {STDOUT_FILENO, ends[1]},
                                                 {STDERR_FILENO, messages_->descriptor()}}}));
    return absl::OkStatus();
  }

  // Returns kDeadlineExceeded if the worker hangs, and kDataLoss if it has crashed. Any other error
  // is not a kernel's fault.
  absl::StatusOr<Json> NextEvent(double seconds) {
    // Counted in slices, so that time in which the whole job is suspended does not count.
    constexpr int kSliceMilliseconds = 100;
    double waited = 0;
    while (unread_.find('\n') == std::string::npos) {
      pollfd watched{.fd = events_->descriptor(), .events = POLLIN};
      if (poll(&watched, 1, kSliceMilliseconds) <= 0) {
        waited += kSliceMilliseconds / 1e3;
        if (waited < seconds) continue;
        return absl::DeadlineExceededError(absl::StrCat("it hangs for over ", seconds, " s"));
      }
      char buffer[4096];
      ASSIGN_OR_RETURN(const size_t count, events_->ReadSome(buffer));
      if (count == 0) return ExplainEnd();
      unread_.append(buffer, count);
    }
    const std::string line = unread_.substr(0, unread_.find('\n'));
    unread_.erase(0, line.size() + 1);
    return ParseJson(line);
  }

 private:
  // Kills the worker, and returns its status from waitpid.
  int End() {
    int result = 0;
    if (id_ <= 0) return result;
    kill(id_, SIGKILL);  // harmless if it has exited: that status is kept
    while (waitpid(id_, &result, 0) < 0 && errno == EINTR) {
    }
    id_ = 0;
    return result;
  }

  std::string LastMessage() const {
    std::string text(std::min<uint64_t>(messages_->Size().value_or(0), 1 << 16), '\0');
    if (!messages_->ReadAt(0, std::as_writable_bytes(std::span(text))).ok()) return "";
    absl::StripTrailingAsciiWhitespace(&text);
    return text.empty() ? "" : ": " + Abbreviate(text.substr(text.rfind('\n') + 1), 200);
  }

  absl::Status ExplainEnd() {
    const int result = End();
    if (!WIFSIGNALED(result)) {
      return absl::DataLossError(
          absl::StrCat("it exits with code ", WEXITSTATUS(result), LastMessage()));
    }
    constexpr int kFaults[] = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGTRAP};
    const char* name = strsignal(WTERMSIG(result));
    return std::ranges::count(kFaults, WTERMSIG(result)) > 0
               ? absl::DataLossError(absl::StrCat("it crashes (", name, ")", LastMessage()))
               : absl::CancelledError(absl::StrCat("their process was stopped (", name, ")"));
  }

  pid_t id_ = 0;
  std::optional<File> events_;
  std::optional<File> messages_;
  std::string unread_;
};

class TrialSeries {
 public:
  TrialSeries(std::vector<Trial> trials, const TrialOptions& options, Results& results)
      : trials_(std::move(trials)), options_(options), results_(results) {}

  absl::Status Run() {
    while (next_ < trials_.size()) {
      for (Trial& trial : std::span(trials_).subspan(next_)) {
        for (const auto& [kernel, why] : ResultsOf(trial).rejections)
          trial.candidates.reset(BitOf(kernel));
      }
      RETURN_IF_ERROR(RunOneWorker());
      RETURN_IF_ERROR(CheckTime());
    }
    return absl::OkStatus();
  }

 private:
  OpResults& ResultsOf(const Trial& trial) {
    OpResults& results = results_[ResultsKey(trial.shape, options_.setting.block_size)];
    results.unit = cuda::UnitOf(trial.shape);
    return results;
  }

  // Also returns OK if a candidate has killed the worker, so that Run starts another.
  absl::Status RunOneWorker() {
    WorkerProcess worker;
    RETURN_IF_ERROR(worker.Start(options_.setting, std::span(trials_).subspan(next_)));
    Kernel kernel = Kernel::kPortable;
    KernelTimes times;
    while (next_ < trials_.size()) {
      const Trial& trial = trials_[next_];
      const bool ours = kernel == Kernel::kPortable;
      const absl::StatusOr<Json> event = worker.NextEvent(
          ours ? kSecondsForOurs : TrialSecondsForTests().value_or(kSecondsForCandidate));
      if (!event.ok()) {
        if (absl::IsCancelled(event.status())) return event.status();
        if (ours) return absl::InternalError(Annotate(event.status(), "their process").message());
        // Retry after a first timeout: the library may only have been loading from a slow disk.
        const bool may_be_slow = absl::IsDeadlineExceeded(event.status()) && !slow_[BitOf(kernel)];
        if (may_be_slow) {
          slow_.set(BitOf(kernel));
        } else {
          Ban(kernel, event.status().message());
        }
        return absl::OkStatus();
      }
      if (const Json* name = FindMember(*event, "kernel")) {
        kernel = cuda::FindKernel(name->get<std::string>()).value_or(Kernel::kPortable);
      } else if (const Json* why = FindMember(*event, "error")) {
        return absl::InternalError(why->get<std::string>());
      } else if (const Json* why = FindMember(*event, "failed")) {
        Ban(kernel, why->get<std::string>());
        return absl::OkStatus();
      } else if (const Json* why = FindMember(*event, "wrong")) {
        ResultsOf(trial).rejections.emplace(kernel, AtSize(why->get<std::string>(), trial));
      } else if (const Json* seconds = FindMember(*event, "seconds")) {
        times[kernel] = *seconds;
      } else if (const Json* whole = FindMember(*event, "ended")) {
        if (*whole == true) ResultsOf(trial).by_size[trial.size] = times;
        times.clear();
        kernel = Kernel::kPortable;
        RETURN_IF_ERROR(Advance());
      }
    }
    return absl::OkStatus();
  }

  absl::Status Advance() {
    ++next_;
    if (options_.on_progress) options_.on_progress(1.0 * next_ / trials_.size());
    return CheckTime();
  }

  absl::Status CheckTime() const {
    if (next_ == trials_.size() || stopwatch_.seconds() < options_.seconds) return absl::OkStatus();
    return absl::DeadlineExceededError(absl::StrCat("their ", options_.seconds, " s are up"));
  }

  static std::string AtSize(std::string_view why, const Trial& trial) {
    return absl::StrCat("at ", trial.size, " ", cuda::UnitOf(trial.shape), " ", why);
  }

  // Rejects the kernel for all shapes, since each further crash or hang would cost seconds.
  void Ban(Kernel kernel, std::string_view why) {
    const Trial& culprit = trials_[next_];
    ResultsOf(culprit).rejections.emplace(kernel, AtSize(why, culprit));
    for (const Trial& trial : trials_) {
      if (!trial.candidates[BitOf(kernel)]) continue;
      ResultsOf(trial).rejections.emplace(kernel, absl::StrCat("for another shape ", why));
    }
  }

  std::vector<Trial> trials_;
  const TrialOptions& options_;
  Results& results_;
  size_t next_ = 0;
  KernelSet slow_;  // the kernels that have timed out once
  Stopwatch stopwatch_;
};

}  // namespace

KernelSet CandidatesFor(const cuda::OpShape& shape, int64_t size, const cuda::Gpu& gpu) {
  KernelSet set;
  for (const cuda::Candidate& candidate : cuda::AllKernels().subspan(1)) {
    set[BitOf(candidate.kernel)] =
        candidate.supports(shape, size) && cuda::CheckSource(candidate.source, gpu).ok();
  }
  return set;
}

absl::Status RunTrials(std::vector<Trial> trials, const TrialOptions& options, Results& results) {
  return TrialSeries(std::move(trials), options, results).Run();
}

}  // namespace chorus::tuning
