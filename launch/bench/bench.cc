#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "launch/bench/timing.h"
#include "launch/commands.h"
#include "runtime/check/seating.h"
#include "runtime/cuda/gpus.h"
#include "runtime/util/status.h"
#include "runtime/util/utf8.h"

namespace chorus {
namespace bench {
namespace {

// At once, so that a run which is cut off leaves what it has measured.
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

class OpBench {
 public:
  OpBench(const Options& options, World& world, Console& console)
      : options_(options), flags_(options.bench), world_(world), console_(console) {}

  // Its errors are the user's.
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
  // A GPU's own best product is cuBLASLt's, whichever is being timed.
  absl::Status FindPeaks() {
    peaks_ = {1e12 * flags_.peak_tflops.value_or(0), 1e9 * flags_.peak_gbps.value_or(0)};
    Device fastest;
    if (device_.is_gpu && device_.deterministic) {
      Options options = options_;
      options.engine.deterministic = false;
      ASSIGN_OR_RETURN(fastest, OpenDevice(options, world_, console_));
    }
    OpTimer timer(*(fastest.backend ? fastest : device_).backend, cache_bytes_,
                  flags_.seconds_per_op);
    // This goes first, before products heat the chip.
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

  absl::Status TimeStep(const Case& model, const StepShape& step) {
    Backend& backend = *device_.backend;
    check::Seating seating(std::vector(step.rows, step.context + step.tokens),
                           backend.defaults().block_size);
    const StepPlan plan = PlanOf(step, model.config.vocab_size, seating);
    ASSIGN_OR_RETURN(Recording recording,
                     RecordStep(model, step, plan, options_.model.dtype, device_));
    std::erase_if(recording.ops, [this](const RecordedOp& op) { return !IsChosen(op); });
    if (recording.ops.empty()) return absl::OkStatus();
    check::Workbench tables(backend);
    ASSIGN_OR_RETURN(const SeatState seats, seating.NewState(tables));

    if (!flags_.json) {
      PrintLine(absl::StrCat("\n", model.model, LayoutFlags(model.layout), ", step ", step.Name()));
      PrintLine("  Op              Calls  Microseconds  Roofline  Bound by    Shape");
    }
    for (const RecordedOp& op : recording.ops) {
      const auto [entry, is_new] = times_.try_emplace({op.op.index(), DumpJson(op.shape)});
      if (is_new) {
        RETURN_IF_ERROR(backend.Reserve(recording.limits));  // which drops the last op's graph
        const BegunStep begun{backend.BeginStep(plan, seats), seating.slots(),
                              recording.all_experts};
        const absl::StatusOr<OpTime> time =
            OpTimer(backend, cache_bytes_, flags_.seconds_per_op).Time(op, begun);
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
               const std::optional<OpTime>& time) {
    printed_an_op_ = true;
    const double arithmetic = op.flops / peaks_.flops;
    const double roofline = std::max(arithmetic, op.bytes / peaks_.bytes);
    const char* bound = roofline == arithmetic ? "arithmetic" : "memory";
    const bool cached = time && time->data_bytes <= cache_bytes_;
    if (flags_.json) {
      return PrintLine(DumpJson({{"model", model.model},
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
                                 {"seconds", time ? Json(time->seconds) : Json()},
                                 {"cached", cached}}));
    }
    const std::string figures = time ? absl::StrFormat("%12.1f  %7.1f%%", 1e6 * time->seconds,
                                                       100 * roofline / time->seconds)
                                     : "does not fit in memory";
    PrintLine(absl::StrFormat("  %-14s  %5d  %s  %-10s  %s%s", NameOfOp(op.op), op.calls, figures,
                              bound, InWords(op.shape), cached ? " (in the cache)" : ""));
  }

  const Options& options_;
  const BenchOptions& flags_;
  World& world_;
  Console& console_;
  Device device_;
  int64_t cache_bytes_ = 0;
  std::vector<Case> cases_;
  Peaks peaks_;
  // Of the current model, by kind and shape, as its steps have many ops in common. None for an op
  // that does not fit.
  std::map<std::pair<size_t, std::string>, std::optional<OpTime>> times_;
  bool printed_an_op_ = false;
};

}  // namespace
}  // namespace bench

ExitCode BenchOps(const Options& options, World& world, Console& console) {
  bench::OpBench bench(options, world, console);
  absl::Status status = bench.Prepare();
  const ExitCode on_failure = status.ok() ? kExitFailed : kExitUsage;
  if (status.ok()) status = bench.Run();
  if (status.ok()) return kExitComplete;
  console.Error(status.message());
  return on_failure;
}

}  // namespace chorus
