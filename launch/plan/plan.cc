#include <unistd.h>

#include <algorithm>

#include "launch/commands.h"
#include "launch/job/job_sizes.h"
#include "launch/model_files.h"
#include "launch/plan/layouts.h"
#include "launch/plan/report.h"
#include "util/file.h"
#include "util/status.h"

namespace chorus {
namespace plan {
namespace {

constexpr int kUsualTokens = 1024;
constexpr int kMostRanksSuggested = 1024;

// The defaults give way to a short context.
absl::StatusOr<Workload> ChooseWorkload(const Options& options, const ModelConfig& config) {
  const int context =
      std::min(options.engine.max_sequence_length.value_or(INT32_MAX), config.context_length);
  const int prompt = options.plan.prompt_tokens.value_or(std::clamp(context / 2, 1, kUsualTokens));
  if (prompt >= context) {
    return Invalid("--prompt-tokens ", prompt, " leaves no room in the context of ", context);
  }
  const int wanted = options.sampling.max_new_tokens.value_or(kUsualTokens);
  return Workload{prompt, std::clamp(wanted, 1, context - prompt)};
}

bool IsBetter(const Forecast& one, const Forecast& other) {
  if (one.roofline && other.roofline) {
    return one.roofline->tokens_per_second > other.roofline->tokens_per_second;
  }
  // Replicas and stages exchange the least.
  const auto order = [](const Forecast& layout) {
    const ParallelSizes& sizes = layout.sizes;
    return std::tuple(-layout.replicas, sizes.expert * sizes.expert_tensor, sizes.tensor);
  };
  return order(one) < order(other);
}

// Tries the layouts, those with the most ranks to a replica first, until `most` fit. With none, the
// error is that of the first.
absl::Status FindLayouts(Findings& findings, size_t most = SIZE_MAX) {
  ASSIGN_OR_RETURN(
      std::vector<ParallelSizes> candidates,
      ListLayouts(findings.config.decoder, findings.hardware, findings.options.plan.pinned));
  std::ranges::stable_sort(candidates, std::greater(), [](const ParallelSizes& sizes) {
    return std::tuple(sizes.pipeline * sizes.expert * sizes.expert_tensor * sizes.tensor,
                      sizes.tensor);
  });
  absl::Status first_refusal;
  for (const ParallelSizes& sizes : candidates) {
    if (findings.layouts.size() == most) break;
    absl::StatusOr<Forecast> forecast = ForecastLayout(findings.options, findings.config,
                                                       findings.hardware, findings.workload, sizes);
    if (forecast.ok()) {
      findings.layouts.push_back(*std::move(forecast));
    } else {
      ++findings.too_large;
      first_refusal.Update(Annotate(forecast.status(), "no layout fits; with " + FlagsOf(sizes)));
    }
  }
  std::ranges::stable_sort(findings.layouts, IsBetter);
  return findings.layouts.empty() ? first_refusal : absl::OkStatus();
}

// Doubles the ranks until the model fits.
std::string AdviseMoreRanks(const Findings& findings) {
  Options options = findings.options;
  for (options.plan.ranks *= 2; options.plan.ranks <= kMostRanksSuggested;
       options.plan.ranks *= 2) {
    if (options.engine.device == DeviceKind::kCpu) {  // more ranks need more nodes
      options.plan.ranks_per_node = findings.hardware.ranks_per_node;
    }
    const absl::StatusOr<Hardware> more = DescribeHardware(options);
    if (!more.ok()) continue;
    Findings tried{options, findings.model_name, findings.config, *more, findings.workload};
    if (FindLayouts(tried, 1).ok()) return absl::StrCat(". It fits with --gpus ", more->ranks);
  }
  return "";
}

// `code` is that of the stage that failed.
absl::Status Run(const Options& options, Console& console, ExitCode& code) {
  code = kExitUsage;
  ASSIGN_OR_RETURN(const Hardware hardware, DescribeHardware(options));
  RETURN_IF_ERROR(CheckModelName(options.model));

  code = kExitFailed;
  // A Megatron checkpoint is local, and needs this to work out its config. It reads no tensor yet.
  const bool with_weights = !options.model.megatron_path.empty();
  ASSIGN_OR_RETURN(const ModelFolder folder, FindModel(options.model, with_weights, console));
  ASSIGN_OR_RETURN(const ModelConfig config, ReadConfig(folder, options.model));

  code = kExitUsage;
  ASSIGN_OR_RETURN(const Workload workload, ChooseWorkload(options, config));
  Findings findings{options, folder.name, config, hardware, workload};
  const absl::Status found = FindLayouts(findings);
  if (absl::IsResourceExhausted(found)) return Invalid(found.message(), AdviseMoreRanks(findings));
  RETURN_IF_ERROR(found);

  code = kExitFailed;
  for (const std::string& notice : findings.layouts[0].notices) console.Notice(notice);
  if (config.fp8) {
    console.Notice(absl::StrCat("FP8 weights are widened to ", NameOf(options.model.dtype)));
  }
  if (!options.model.token.empty())
    console.Notice("the command leaves out --hf-token; set HF_TOKEN");
  ASSIGN_OR_RETURN(File output, File::Duplicate(STDOUT_FILENO, "standard output"));
  return output.Write(options.plan.json ? FormatJson(findings) : FormatTable(findings));
}

}  // namespace
}  // namespace plan

ExitCode Plan(const Options& options, World& world, Console& console) {
  if (world.all().rank() != 0) return kExitComplete;
  ExitCode code = kExitFailed;
  const absl::Status status = plan::Run(options, console, code);
  if (status.ok()) return kExitComplete;
  console.Error(status.message());
  return code;
}

}  // namespace chorus
