#include "launch/plan_report.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "launch/batch_script.h"
#include "session/describe.h"
#include "session/sizes.h"
#include "util/console.h"
#include "util/display.h"
#include "util/shell_words.h"

namespace chorus::plan {
namespace {

constexpr int kFormatVersion = 1;
constexpr size_t kLayoutsShown = 10;

// All that follows "chorus generate".
std::string JobArguments(const Options& options, const ParallelSizes& sizes) {
  const auto path = [](const std::string& given, const char* placeholder) {
    return given.empty() ? placeholder : QuotePath(given);
  };
  std::vector<std::string> words;
  if (options.input.path.empty() && !options.input.prompts.empty()) {
    if (!options.output.path.empty()) words = {"--output", path(options.output.path, "")};
  } else {
    words = {path(options.input.path, "INPUT"), path(options.output.path, "OUTPUT")};
  }
  for (const std::string& word : options.plan.job_flags) words.push_back(QuoteForShell(word));
  words.push_back(FlagsOf(sizes));
  // Spell out a size fixed at 1 too, as it may override a config file.
  if (options.plan.pinned.expert == 1) words.emplace_back("--ep 1");
  if (options.plan.pinned.expert_tensor == 1) words.emplace_back("--etp 1");
  return absl::StrJoin(words, " ");
}

std::string DirectCommand(const Report& search, const ParallelSizes& sizes) {
  const Hardware& hardware = search.hardware;
  const std::string placement =
      hardware.nodes() > 1 ? absl::StrCat("--map-by ppr:", hardware.ranks_per_node, ":node ") : "";
  const std::string launcher =
      absl::StrCat("mpirun -n ", hardware.ranks, " ", placement, "--bind-to none ");
  return absl::StrCat(hardware.ranks > 1 ? launcher : "", "chorus generate ",
                      JobArguments(search.flags, sizes));
}

std::string SlurmCommand(const Report& search, const ParallelSizes& sizes,
                         const std::filesystem::path& script) {
  const Hardware& hardware = search.hardware;
  return absl::StrCat(
      "sbatch --nodes ", hardware.nodes(), " --ntasks-per-node ", hardware.ranks_per_node,
      hardware.speeds ? absl::StrCat(" --cpus-per-task 4 --gpus-per-node ", hardware.ranks_per_node)
                      : " --exclusive",
      " --time 4:00:00 ", QuotePath(script), " ", JobArguments(search.flags, sizes));
}

std::string Opening(const Report& search) {
  const Hardware& hardware = search.hardware;
  return absl::StrFormat(
      "model     %s (%s, %s, %s)\nhardware  %d x %s on %s, with %.3g GiB free for each rank\n"
      "rows      %d prompt and %d new tokens; see --prompt-tokens and --max-new-tokens\n\n",
      search.model_name, search.config.model_type,
      DescribeArithmetic(search.flags.model, search.config),
      Counted(std::ssize(search.config.decoder.layers), "layer"), hardware.ranks, hardware.name,
      Counted(hardware.nodes(), "node"), hardware.memory_bytes / kGiB,
      search.workload.prompt_tokens, search.workload.new_tokens);
}

std::string Heading(bool experts, bool on_gpus) {
  return absl::StrFormat(
      "%*s  GiB on the fullest rank%s        in each replica%s\n"
      " tp  pp%s  replicas  weights buffers   cache%s  cache tokens    rows%s\n",
      experts ? 27 : 17, "", on_gpus ? "      " : "", on_gpus ? "     roofline estimate" : "",
      experts ? "   ep  etp" : "", on_gpus ? "  NCCL" : "",
      on_gpus ? "    tokens/s  ms/token" : "");
}

std::string Line(const Forecast& layout, bool experts) {
  const ParallelSizes& sizes = layout.sizes;
  const RankMemory& memory = layout.fullest();
  std::string line = absl::StrFormat("%3d %3d", sizes.tensor, sizes.pipeline);
  if (experts) absl::StrAppendFormat(&line, " %4d %4d", sizes.expert, sizes.expert_tensor);
  absl::StrAppendFormat(&line, " %9d %8.2f %7.2f %7.2f", layout.replicas,
                        memory.weight_bytes / kGiB, memory.buffer_bytes / kGiB,
                        memory.cache_bytes / kGiB);
  if (layout.roofline) absl::StrAppendFormat(&line, " %5.2f", memory.nccl_bytes / kGiB);
  absl::StrAppendFormat(&line, " %13d %7d", layout.cache_tokens, layout.rows);
  if (layout.roofline) {
    absl::StrAppendFormat(&line, " %11.0f %9.1f", layout.roofline->tokens_per_second,
                          1e3 * layout.roofline->seconds_per_token);
  }
  return line + "\n";
}

Json LayoutJson(const Report& search, const Forecast& layout) {
  Json stages = Json::array();
  for (const RankMemory& memory : layout.ranks) {
    stages.push_back({{"rank", memory.rank},
                      {"weight_bytes", memory.weight_bytes},
                      {"buffer_bytes", memory.buffer_bytes},
                      {"cache_bytes", memory.cache_bytes},
                      {"nccl_bytes", memory.nccl_bytes},
                      {"total_bytes", memory.total_bytes()}});
  }
  Json roofline;
  if (layout.roofline) {
    roofline = {{"tokens_per_second", layout.roofline->tokens_per_second},
                {"seconds_per_token", layout.roofline->seconds_per_token}};
  }
  return {{"tp", layout.sizes.tensor},
          {"pp", layout.sizes.pipeline},
          {"ep", layout.sizes.expert},
          {"etp", layout.sizes.expert_tensor},
          {"replicas", layout.replicas},
          {"stages", stages},
          {"cache_tokens", layout.cache_tokens},
          {"concurrent_rows", layout.rows},
          {"roofline", roofline},
          {"command", DirectCommand(search, layout.sizes)}};
}

}  // namespace

std::string FormatTable(const Report& search) {
  const std::vector<Forecast>& layouts = search.layouts;
  const bool experts = search.config.decoder.Has<ExpertsConfig>();
  const bool roofline = search.hardware.speeds.has_value();
  const size_t shown =
      search.flags.plan.all ? layouts.size() : std::min(layouts.size(), kLayoutsShown);
  std::string text = Opening(search) + Heading(experts, roofline);
  for (size_t i = 0; i < shown; ++i) text += Line(layouts[i], experts);
  text += "\n";
  if (shown < layouts.size()) {
    absl::StrAppend(&text, "Others that fit, which --all shows: ", layouts.size() - shown, ".\n");
  }
  if (search.too_large > 0) {
    absl::StrAppend(&text, "Layouts that do not fit: ", search.too_large, ".\n");
  }
  text += roofline ? "The estimate is a ceiling from the GPU's published peaks, and not a "
                     "measurement.\n"
                   : "There is no estimate for a CPU. The smallest replicas come first.\n";
  absl::StrAppend(&text, "\nTo run the first:\n  ", DirectCommand(search, layouts[0].sizes), "\n");
  if (const auto script = FindBatchScript(); script && search.flags.input.prompts.empty()) {
    absl::StrAppend(&text, "Or on Slurm:\n  ", SlurmCommand(search, layouts[0].sizes, *script),
                    "\n");
  }
  return text;
}

std::string FormatJson(const Report& search) {
  Json layouts = Json::array();
  for (const Forecast& layout : search.layouts) layouts.push_back(LayoutJson(search, layout));
  const Hardware& hardware = search.hardware;
  const Json plan = {{"format_version", kFormatVersion},
                     {"model", search.model_name},
                     {"device", hardware.name},
                     {"ranks", hardware.ranks},
                     {"ranks_per_node", hardware.ranks_per_node},
                     {"free_bytes", hardware.memory_bytes},
                     {"prompt_tokens", search.workload.prompt_tokens},
                     {"new_tokens", search.workload.new_tokens},
                     {"layouts", layouts}};
  return DumpJson(plan, 2) + "\n";
}

}  // namespace chorus::plan
