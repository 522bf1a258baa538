#include "session/describe.h"

#include "absl/strings/str_cat.h"
#include "util/display.h"

namespace chorus {

std::string DescribeArithmetic(const ModelOptions& options, const ModelConfig& config) {
  std::string text(NameOf(options.dtype));
  const bool stored = config.decoder.quantization != nullptr;
  if (stored) text += ", stored quantised";
  if (options.quantize.weights != CodeType::kNone)
    absl::StrAppend(&text, stored ? " and the rest as " : ", quantised to ",
                    NameOf(options.quantize.weights));
  if (options.quantize.cache != CodeType::kNone)
    absl::StrAppend(&text, ", ", NameOf(options.quantize.cache), " cache");
  return text;
}

void PrintOpening(const SessionOptions& options, const SessionSetup& setup, Console& console) {
  const SchedulerOptions& scheduling = setup.sizes.scheduling;
  const ParallelSizes& sizes = options.engine.parallel;
  console.Line(absl::StrCat("model     ", setup.folder.name, " (", setup.config.model_type, ", ",
                            DescribeArithmetic(options.model, setup.config), ", context ",
                            setup.max_sequence_length(), ")"));
  const Device& device = setup.device;
  console.Line(absl::StrCat("device    ", device.backend->Describe(),
                            device.why_no_gpu.empty() ? "" : ", as " + device.why_no_gpu));
  console.Line(absl::StrCat(
      "layout    ", Counted(sizes.tensor * sizes.pipeline * setup.replicas(), "rank"), ", tp ",
      sizes.tensor, ", pp ", sizes.pipeline,
      setup.config.decoder.Has<ExpertsConfig>()
          ? absl::StrCat(", ep ", sizes.expert, ", etp ", sizes.expert_tensor)
          : "",
      ", ", Counted(setup.replicas(), "replica"),
      options.engine.sequence_parallel && sizes.tensor > 1 ? ", sequence parallel" : "",
      device.deterministic ? "" : ", not deterministic", "; ",
      scheduling.static_batches ? "static" : "dynamic", " engine, up to ",
      Counted(scheduling.max_batch_size, "row"), " and ",
      Counted(scheduling.max_batch_tokens, "token"), " a step"));
  for (const std::string& notice : setup.config.notices) console.Notice(notice);
}

void PrintLoaded(const SessionSetup& setup, double seconds, Console& console) {
  const ExecutorOptions& sizes = setup.sizes.executor;
  const int shortest_window = sizes.tables.windows().back();
  console.Line(absl::StrCat(
      "loaded    in ", FormatDuration(seconds), "; the cache can hold ", sizes.cache_tokens(),
      " tokens",
      shortest_window > 0 ? absl::StrCat(", and more of rows longer than ", shortest_window) : ""));
}

}  // namespace chorus
