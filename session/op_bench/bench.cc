#include "session/op_bench/bench.h"

#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <map>
#include <numeric>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/check/seating.h"
#include "runtime/cuda/gpus.h"
#include "session/op_bench/cases.h"
#include "session/op_timing/timing.h"
#include "session/tuning/trial_process.h"
#include "session/tuning/tuning.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace bench {
namespace {

// Flushes at once, so that an interrupted run still shows what it has measured.
void PrintLine(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

// "tokens 256, inputs 2560, gated"
std::string InWords(const Json& shape) {
  std::vector<std::string> words;
  for (const auto& [key, value] : shape.items()) {
    if (value == true) words.push_back(key);
    if (value.is_number() && value != 0) words.push_back(absl::StrCat(key, " ", DumpJson(value)));
  }
  return absl::StrJoin(words, ", ");
}

std::string LayoutFlags(const ParallelSizes& sizes) {
  return absl::StrCat(sizes.tensor > 1 ? absl::StrCat(" --tp ", sizes.tensor) : "",
                      sizes.expert > 1 ? absl::StrCat(" --ep ", sizes.expert) : "");
}

int64_t LastCacheBytes(const Device& device) {
  constexpr int64_t kIfUnknown = int64_t{64} << 20;
  const int64_t bytes =
      device.is_gpu ? cuda::FindGpus()->front().l2_bytes : sysconf(_SC_LEVEL3_CACHE_SIZE);
  return bytes > 0 ? bytes : kIfUnknown;
}

struct TimedOp {
  double seconds() const { return times.at(kernel); }

  cuda::Kernel kernel = cuda::Kernel::kPortable;  // the one that a job would choose
  tuning::KernelTimes times;
  std::map<cuda::Kernel, std::string> untimed;  // with the reason
  double data_bytes = 0;
};

class OpBench {
 public:
  OpBench(const SessionOptions& options, const BenchOptions& flags, World& world, Console& console)
      : options_(options), flags_(flags), world_(world), console_(console) {}

  // An error here is a usage error.
  absl::Status Prepare() {
    if (world_.all().size() > 1) return Invalid("--bench times one device; run it without mpirun");
    for (const std::string& name : flags_.ops) {
      const auto is_named = [&](std::string_view op) { return absl::EqualsIgnoreCase(op, name); };
      if (std::ranges::any_of(kOpNames, is_named)) continue;
      return Invalid("--ops ", Abbreviate(name, 80), ": expected one of ",
                     absl::StrJoin(kOpNames, ", "));
    }
    ASSIGN_OR_RETURN(device_, OpenDevice(options_, world_, console_));
    cache_bytes_ = LastCacheBytes(device_);
    if (takes_candidates()) {
      tuning::NoteMissingVendorKernels(device_.gpu->share.gpu, console_);
      device_.gpu->on_candidate = [this](cuda::Kernel kernel) { used_.set(tuning::BitOf(kernel)); };
      device_.backend.reset();
      ASSIGN_OR_RETURN(device_.backend, MakeCudaBackend(*device_.gpu));
    }
    ASSIGN_OR_RETURN(cases_, ChooseCases(flags_, device_.is_gpu));
    return absl::OkStatus();
  }

  absl::Status Run() {
    RETURN_IF_ERROR(FindPeaks());
    PrintDevice();
    for (const Case& model : cases_) {
      times_.clear();
      for (const StepShape& step : model.steps) {
        RETURN_IF_ERROR(Annotate(TimeStep(model, step), model.model + ", " + step.Name()));
      }
    }
    if (!printed_an_op_) console_.Notice("these steps of these models have none of the --ops");
    return absl::OkStatus();
  }

 private:
  bool takes_candidates() const { return device_.gpu && device_.gpu->takes_candidates(); }

  // Measures the roofline. A GPU's peak comes from cuBLASLt, even when portable kernels are timed.
  absl::Status FindPeaks() {
    peaks_ = {1e12 * flags_.peak_tflops.value_or(0), 1e9 * flags_.peak_gbps.value_or(0)};
    Device fastest;
    if (device_.is_gpu && !takes_candidates()) {
      SessionOptions options = options_;
      options.engine.deterministic = false;
      options.engine.portable_kernels = false;
      ASSIGN_OR_RETURN(fastest, OpenDevice(options, world_, console_));
    }
    OpTimer timer(*(fastest.backend ? fastest : device_).backend, cache_bytes_,
                  flags_.seconds_per_op);
    // Bandwidth goes first, before GEMMs heat the chip and lower its clock.
    if (!flags_.peak_gbps) {
      ASSIGN_OR_RETURN(peaks_.bytes, timer.MeasureBandwidth(options_.model.dtype));
    }
    if (!flags_.peak_tflops) {
      ASSIGN_OR_RETURN(peaks_.flops, timer.MeasureFlops(options_.model.dtype));
    }
    return absl::OkStatus();
  }

  void PrintDevice() const {
    const std::string device = device_.backend->Describe();
    if (flags_.json) {
      return PrintLine(DumpJson({{"device", device},
                                 {"dtype", NameOf(options_.model.dtype)},
                                 {"deterministic", device_.deterministic},
                                 {"peak_flops", peaks_.flops},
                                 {"peak_bytes", peaks_.bytes},
                                 {"cache_bytes", cache_bytes_}}));
    }
    PrintLine(absl::StrCat("Device: ", device, ", ", NameOf(options_.model.dtype),
                           device_.deterministic ? ", deterministic" : ""));
    PrintLine(absl::StrFormat("Roofline: %.4g TFLOP/s (%s), %.4g GB/s (%s)", peaks_.flops / 1e12,
                              flags_.peak_tflops ? "given" : "measured", peaks_.bytes / 1e9,
                              flags_.peak_gbps ? "given" : "measured"));
  }

  bool IsChosen(const RecordedOp& op) const {
    return flags_.ops.empty() || std::ranges::any_of(flags_.ops, [&](const std::string& name) {
             return absl::EqualsIgnoreCase(name, NameOfOp(op.op));
           });
  }

  static StepPlan PlanOf(const StepShape& step, int64_t vocabulary, check::Seating& seating) {
    StepPlan plan;
    for (int row = 0; row < step.rows; ++row) {
      for (int at = step.context; at < step.context + step.tokens; ++at) {
        seating.AddToken(row, at, static_cast<TokenId>(MixKey(row, at) % vocabulary), plan);
      }
      check::RequestLogits({.random_stream = MixKey(0, row), .sampling = {.temperature = 1}}, plan);
    }
    return plan;
  }

  absl::StatusOr<Recording> Record(const Case& model, const StepShape& step,
                                   const StepPlan& plan) const {
    ASSIGN_OR_RETURN(
        const Mesh mesh,
        Mesh::Create(std::lcm(model.layout.tensor, model.layout.expert), model.layout));
    const BackendDefaults defaults = device_.backend->defaults();
    const DecoderOptions options{
        .dtype = options_.model.dtype,
        .quantize = options_.model.quantize,
        .max_batch_tokens = std::max(defaults.max_batch_tokens, step.rows * step.tokens),
        .max_sequence_length = step.context + step.tokens,
        .block_size = defaults.block_size,
        .logits_rows = defaults.logits_rows};
    return RecordStep({model.config, mesh, /*rank=*/0, options}, step, plan, device_);
  }

  // Candidates are timed in this process, so a worker process first checks that each one is correct
  // and doesn't crash or hang.
  void CheckCandidates(const Recording& recording, const StepShape& step) {
    if (!takes_candidates()) return;
    const cuda::Gpu& gpu = device_.gpu->share.gpu;
    std::vector<tuning::Trial> trials;
    for (const RecordedOp& op : recording.ops) {
      const std::optional<HeavyOp> heavy = AsHeavyOp(op.op, step.tokens == 1);
      if (!heavy || ChecksOf(*heavy).by_size.contains(heavy->size)) continue;
      const tuning::KernelSet candidates = tuning::CandidatesFor(heavy->shape, heavy->size, gpu);
      if (candidates.any())
        trials.push_back({heavy->shape, heavy->size, candidates, /*timed=*/false});
    }
    const tuning::WorkerSetting setting{gpu.index, options_.model.dtype,
                                        device_.backend->defaults().block_size};
    const absl::Status status = tuning::RunTrials(std::move(trials), {setting}, checked_);
    if (!status.ok())
      console_.Notice(Annotate(status, "some candidates were not checked").message());
  }

  const tuning::OpResults& ChecksOf(const HeavyOp& op) {
    return checked_[tuning::ResultsKey(op.shape, device_.backend->defaults().block_size)];
  }

  // Why the candidate cannot be timed; empty if it can.
  std::string WhyUntimed(const cuda::Candidate& candidate, const HeavyOp& op) {
    const absl::Status source = cuda::CheckSource(candidate.source, device_.gpu->share.gpu);
    if (!source.ok()) return absl::StrCat("not available: ", source.message());
    const tuning::OpResults& results = ChecksOf(op);
    if (const auto why = results.rejections.find(candidate.kernel); why != results.rejections.end())
      return "REJECTED: " + why->second;
    return results.by_size.contains(op.size) ? "" : "not checked";
  }

  absl::StatusOr<TimedOp> TimeKernels(const RecordedOp& op, const StepShape& step,
                                      absl::FunctionRef<absl::StatusOr<OpTime>()> time_it) {
    const std::optional<HeavyOp> heavy =
        takes_candidates() ? AsHeavyOp(op.op, step.tokens == 1) : std::nullopt;
    TimedOp timed;
    for (const cuda::Candidate& candidate : cuda::AllKernels()) {
      const bool portable = candidate.kernel == cuda::Kernel::kPortable;
      if (!portable && !(heavy && candidate.supports(heavy->shape, heavy->size))) continue;
      if (std::string why = portable ? "" : WhyUntimed(candidate, *heavy); !why.empty()) {
        timed.untimed[candidate.kernel] = std::move(why);
        continue;
      }
      *device_.choices = {};
      device_.choices->insists = true;
      if (heavy) device_.choices->Set(heavy->shape, heavy->size, candidate.kernel);
      used_.reset();
      ASSIGN_OR_RETURN(const OpTime time, time_it());
      timed.data_bytes = time.data_bytes;
      if (portable || used_[tuning::BitOf(candidate.kernel)]) {
        timed.times[candidate.kernel] = time.seconds;
      } else {
        timed.untimed[candidate.kernel] = "does not take this op";
      }
    }
    timed.kernel = tuning::Fastest(timed.times);
    return timed;
  }

  absl::Status TimeStep(const Case& model, const StepShape& step) {
    Backend& backend = *device_.backend;
    check::Seating seating(std::vector(step.rows, step.context + step.tokens),
                           backend.defaults().block_size);
    const StepPlan plan = PlanOf(step, model.config.vocab_size, seating);
    ASSIGN_OR_RETURN(Recording recording, Record(model, step, plan));
    std::erase_if(recording.ops, [this](const RecordedOp& op) { return !IsChosen(op); });
    if (recording.ops.empty()) return absl::OkStatus();
    CheckCandidates(recording, step);
    check::Workbench tables(backend);
    ASSIGN_OR_RETURN(const SeatState seats, seating.NewState(tables));
    backend.Zero(std::as_writable_bytes(seats.block_tables));  // as in a job

    if (!flags_.json) {
      PrintLine(absl::StrCat("\n", model.model, LayoutFlags(model.layout), ", step ", step.Name()));
      PrintLine("  Op              Calls  Microseconds  Roofline  Bound by    Shape");
    }
    for (const RecordedOp& op : recording.ops) {
      const auto [entry, is_new] = times_.try_emplace({op.op.index(), DumpJson(op.shape)});
      if (is_new) {
        const auto time = TimeKernels(op, step, [&]() -> absl::StatusOr<OpTime> {
          RETURN_IF_ERROR(backend.Reserve(recording.limits));  // drops the previous op's CUDA graph
          const BegunStep begun{backend.BeginStep(plan, seats), seating.slots(),
                                recording.all_experts, step.context};
          return OpTimer(backend, cache_bytes_, flags_.seconds_per_op).Time(op, begun);
        });
        if (time.ok()) {
          entry->second = *time;
        } else if (!absl::IsResourceExhausted(time.status())) {
          return Annotate(time.status(),
                          absl::StrCat(NameOfOp(op.op), " (", InWords(op.shape), ")"));
        }
      }
      PrintOp(model, step, op, entry->second);
    }
    return absl::OkStatus();
  }

  void PrintOp(const Case& model, const StepShape& step, const RecordedOp& op,
               const std::optional<TimedOp>& time) {
    printed_an_op_ = true;
    const double arithmetic = op.flops / peaks_.flops;
    const double roofline = std::max(arithmetic, op.bytes / peaks_.bytes);
    const char* bound = roofline == arithmetic ? "arithmetic" : "memory";
    const bool cached = time && time->data_bytes <= cache_bytes_;
    // Sorted as in cuda::AllKernels. Empty for an op that has no candidates.
    std::map<cuda::Kernel, Json> kernels;
    if (time && time->times.size() + time->untimed.size() > 1) {
      kernels.insert(time->times.begin(), time->times.end());
      kernels.insert(time->untimed.begin(), time->untimed.end());
    }
    if (flags_.json) {
      Json line = {{"model", model.model},
                   {"tp", model.layout.tensor},
                   {"ep", model.layout.expert},
                   {"step", step.Name()},
                   {"op", NameOfOp(op.op)},
                   {"shape", op.shape},
                   {"calls", op.calls},
                   {"flops", op.flops},
                   {"bytes", op.bytes},
                   {"bound_by", bound},
                   {"roofline_seconds", roofline},
                   {"seconds", time ? Json(time->seconds()) : Json()},
                   {"cached", cached}};
      if (!kernels.empty()) line["kernel"] = cuda::CandidateOf(time->kernel).name;
      for (const auto& [kernel, value] : kernels)
        line["kernels"][cuda::CandidateOf(kernel).name] = value;
      return PrintLine(DumpJson(line));
    }
    const auto figures = [&](double seconds) {
      return absl::StrFormat("%12.1f  %7.1f%%", 1e6 * seconds, 100 * roofline / seconds);
    };
    PrintLine(absl::StrFormat("  %-14s  %5d  %s  %-10s  %s%s", NameOfOp(op.op), op.calls,
                              time ? figures(time->seconds()) : "does not fit in memory", bound,
                              InWords(op.shape), cached ? " (in the cache)" : ""));
    for (const auto& [kernel, value] : kernels) {
      PrintLine(absl::StrFormat("    %-19s  %s%s", cuda::CandidateOf(kernel).name,
                                value.is_string() ? value.get<std::string>() : figures(value),
                                kernel == time->kernel ? "  chosen" : ""));
    }
  }

  const SessionOptions& options_;
  const BenchOptions& flags_;
  World& world_;
  Console& console_;
  Device device_;
  int64_t cache_bytes_ = 0;
  std::vector<Case> cases_;
  Peaks peaks_;
  // The current model's timings by op kind and shape, as its steps share many ops. None for an op
  // that does not fit in memory.
  std::map<std::pair<size_t, std::string>, std::optional<TimedOp>> times_;
  tuning::Results checked_;
  tuning::KernelSet used_;  // the candidates that have run since the last timing began
  bool printed_an_op_ = false;
};

}  // namespace
}  // namespace bench

ExitCode BenchOps(const SessionOptions& options, const BenchOptions& flags, World& world,
                  Console& console) {
  bench::OpBench bench(options, flags, world, console);
  absl::Status status = bench.Prepare();
  const ExitCode on_failure = status.ok() ? kExitFailed : kExitUsage;
  if (status.ok()) status = bench.Run();
  if (status.ok()) return kExitComplete;
  console.Error(status.message());
  return on_failure;
}

}  // namespace chorus
