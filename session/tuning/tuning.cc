#include "session/tuning/tuning.h"

#include <algorithm>

#include "session/tuning/job_trials.h"
#include "session/tuning/trial_process.h"
#include "util/display.h"
#include "util/status.h"
#include "util/stopwatch.h"
#include "util/test_hooks.h"

namespace chorus::tuning {
namespace {

using bench::HeavyOp;
using cuda::Kernel;

// Trials that don't fit in this time are run at the next start.
constexpr double kSecondsForTrials = 55;
constexpr double kSecondsBetweenSaves = 3;  // in case the job is stopped during trials

struct Choice {
  HeavyOp op;
  Kernel kernel;
};

// What rank 0 tells the others.
struct Verdict {
  std::vector<Choice> choices;
  bool trusts_blas = true;
  bool trusts_fp8_blas = true;
  Json record = {{"chosen", Json::object()}, {"rejected", Json::object()}};

  void Add(const HeavyOp& op, Kernel kernel) {
    choices.push_back({op, kernel});
    record["chosen"][cuda::Describe(op.shape)][std::to_string(op.size)] =
        cuda::CandidateOf(kernel).name;
  }
};

absl::StatusOr<std::vector<HeavyOp>> GatherOps(std::vector<HeavyOp> mine, Communicator& ranks) {
  ASSIGN_OR_RETURN(const std::vector<size_t> counts, AllGatherValue(ranks, mine.size()));
  mine.resize(std::ranges::max(counts), {.size = 0});
  std::vector<HeavyOp> all(mine.size() * ranks.size());
  RETURN_IF_ERROR(
      ranks.AllGather(std::as_bytes(std::span(mine)), std::as_writable_bytes(std::span(all))));
  std::erase_if(all, [](const HeavyOp& op) { return op.size == 0; });
  return all;
}

absl::Status Spread(Verdict& verdict, Communicator& ranks) {
  size_t count = verdict.choices.size();
  RETURN_IF_ERROR(ranks.Broadcast(BytesOfValue(count), 0));
  verdict.choices.resize(count);
  RETURN_IF_ERROR(ranks.Broadcast(std::as_writable_bytes(std::span(verdict.choices)), 0));
  RETURN_IF_ERROR(ranks.Broadcast(BytesOfValue(verdict.trusts_fp8_blas), 0));
  return ranks.Broadcast(BytesOfValue(verdict.trusts_blas), 0);
}

Verdict ForceKernels(std::span<const HeavyOp> ops, const cuda::Gpu& gpu, UntriedKernel which) {
  Verdict verdict;
  for (const HeavyOp& op : ops) {
    const KernelSet candidates = CandidatesFor(op.shape, op.size, gpu);
    Kernel chosen = Kernel::kPortable;
    for (const cuda::Candidate& candidate : cuda::AllKernels()) {
      const bool replaces = chosen == Kernel::kPortable || which == UntriedKernel::kLast;
      if (candidates[BitOf(candidate.kernel)] && replaces) chosen = candidate.kernel;
    }
    if (candidates.any()) verdict.Add(op, chosen);
  }
  return verdict;
}

class Tuner {
 public:
  Tuner(const CudaOptions& gpu, int block_size, const std::string& identity, Console& console)
      : gpu_(gpu), block_size_(block_size), file_(ResultsFile(identity)), console_(console) {
    if (file_.ok()) results_ = ReadResults(*file_);
  }

  Verdict Judge(std::span<const HeavyOp> ops) {
    RunMissingTrials(ops);
    Verdict verdict;
    bool fp8_pays = false;  // in some trial that cuBLASLt's FP8 products have passed
    for (const HeavyOp& op : ops) {
      const auto found = results_.find(ResultsKey(op.shape, block_size_));
      if (found == results_.end()) continue;
      const auto& [shape, results] = *found;
      if (const auto times = results.by_size.find(op.size); times != results.by_size.end()) {
        const Kernel winner = results.WinnerAt(op.size);
        verdict.Add(op, winner);
        fp8_pays |=
            cuda::CandidateOf(winner).source == cuda::KernelSource::kCublasLtFp8 ||
            (winner == Kernel::kFp8WarpGroups && times->second.contains(Kernel::kFirstFp8Blas));
      }
      for (const auto& [kernel, why] : results.rejections) {
        verdict.record["rejected"][shape][cuda::CandidateOf(kernel).name] = why;
        rejections_.try_emplace(kernel, absl::StrCat(shape, ": ", why));
      }
    }
    verdict.trusts_blas = !rejections_.contains(Kernel::kFirstBlas);
    // The GPU's self-check has no FP8 products, so only a trial vouches for them.
    verdict.trusts_fp8_blas = fp8_pays && !rejections_.contains(Kernel::kFirstFp8Blas);
    for (const auto& [kernel, example] : rejections_) {
      console_.Notice(absl::StrCat("the kernel ", cuda::CandidateOf(kernel).name,
                                   " is rejected for ", example, "; chorus doctor lists all",
                                   file_.ok() ? "; to try again, delete " + file_->string() : ""));
    }
    return verdict;
  }

 private:
  void RunMissingTrials(std::span<const HeavyOp> ops) {
    std::vector<Trial> trials;
    for (const HeavyOp& op : ops) {
      const auto found = results_.find(ResultsKey(op.shape, block_size_));
      if (found != results_.end() && found->second.by_size.contains(op.size)) continue;
      const KernelSet candidates = CandidatesFor(op.shape, op.size, gpu_.share.gpu);
      if (candidates.any()) trials.push_back({op.shape, op.size, candidates});
    }
    if (trials.empty()) return;

    const Stopwatch stopwatch;
    TrialOptions options{.setting = {gpu_.share.gpu.index, gpu_.dtype, block_size_}};
    if (!TrialSecondsForTests()) options.seconds = kSecondsForTrials;
    double next_save = kSecondsBetweenSaves;
    options.on_progress = [&](double fraction) {
      if (file_.ok() && stopwatch.seconds() >= next_save) {
        SaveResults(results_, *file_).IgnoreError();  // the final save reports errors
        next_save = stopwatch.seconds() + kSecondsBetweenSaves;
      }
      console_.Progress(fraction, [] { return "trying kernels for this GPU and model"; });
    };
    const absl::Status status = RunTrials(std::move(trials), options, results_);
    console_.ClearProgress();
    if (status.ok()) {
      console_.Line("kernels   chosen in " + FormatDuration(stopwatch.seconds()));
    } else {
      console_.Notice(absl::StrCat("some trials of kernels were not run (", status.message(),
                                   "), so the job may be slower; the next start runs them"));
    }
    const absl::Status saved = file_.ok() ? SaveResults(results_, *file_) : file_.status();
    if (saved.ok()) return;
    console_.Notice(absl::StrCat("the choice of kernels is not kept for the next job (",
                                 saved.message(), "); set XDG_CACHE_HOME to a writable folder"));
  }

  const CudaOptions& gpu_;
  int block_size_;
  absl::StatusOr<std::filesystem::path> file_;
  Console& console_;
  Results results_;
  std::map<Kernel, std::string> rejections_;  // one example for each kernel
};

}  // namespace

void NoteMissingVendorKernels(const cuda::Gpu& gpu, Console& console) {
  if (gpu.capability != cuda::kVendorCapability) return;
  const absl::Status status = cuda::DescribeVendorKernels().status();
  if (status.ok()) return;
  console.Notice(absl::StrCat("attention and experts are slower without FlashInfer and CUTLASS (",
                              status.message(),
                              "); use the package, or build with CHORUS_CUDA=ON"));
}

absl::StatusOr<Json> ChooseKernels(const JobToTune& job, Communicator& ranks, Device& device,
                                   Console& console) {
  const CudaOptions& options = *device.gpu;
  if (!options.takes_candidates()) return Json{{"mode", "portable"}};
  const cuda::Gpu& gpu = options.share.gpu;
  NoteMissingVendorKernels(gpu, console);
  const absl::StatusOr<std::string> identity = IdentifyMachine(gpu);
  const absl::StatusOr<std::vector<HeavyOp>> mine =
      identity.ok() ? FindHeavyOps(job.model, job.most_rows, device) : identity.status();
  RETURN_IF_ERROR(AgreeOnStatus(ranks, mine.status()));
  ASSIGN_OR_RETURN(const std::vector<HeavyOp> all, GatherOps(*mine, ranks));

  Verdict verdict;
  const std::optional<UntriedKernel> forced = ForcedKernel();
  if (ranks.rank() == 0) {
    const std::vector<HeavyOp> ops = SizesToTry(all);
    verdict = forced ? ForceKernels(ops, gpu, *forced)
                     : Tuner(options, job.block_size, *identity, console).Judge(ops);
  }
  RETURN_IF_ERROR(Spread(verdict, ranks));
  std::string root_identity = *identity;
  RETURN_IF_ERROR(BroadcastString(ranks, root_identity, 0));

  cuda::KernelChoices& choices = *device.choices;
  choices.trusts_blas = verdict.trusts_blas;
  choices.trusts_fp8_blas = verdict.trusts_fp8_blas;
  choices.insists = forced.has_value();
  if (root_identity == *identity) {
    for (const auto& [op, kernel] : verdict.choices) {
      if (std::ranges::count(*mine, op.shape, &HeavyOp::shape) > 0)
        choices.Set(op.shape, op.size, kernel);
    }
  } else {
    console.Notice(
        "this rank's GPU, driver or libraries differ from those on which rank 0 has tried the "
        "kernels, so it takes only cuBLASLt and the portable ones");
  }
  Json record = {{"mode", "auto"}};
  record.update(verdict.record);
  return record;
}

}  // namespace chorus::tuning
