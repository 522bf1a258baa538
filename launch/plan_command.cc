#include <unistd.h>

#include <algorithm>

#include "launch/commands.h"
#include "launch/plan_report.h"
#include "models/locate/model_files.h"
#include "tasks/task_tools.h"
#include "util/file.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr int kUsualTokens = 1024;

// The default prompt and response lengths shrink to fit a short context.
absl::StatusOr<plan::Workload> ChooseWorkload(const Options& options, const ModelConfig& config) {
  const int context =
      std::min(options.engine.max_sequence_length.value_or(INT32_MAX), config.context_length);
  const int prompt = options.plan.prompt_tokens.value_or(std::clamp(context / 2, 1, kUsualTokens));
  if (prompt >= context) {
    return Invalid("--prompt-tokens ", prompt, " leaves no room in the context of ", context);
  }
  const int wanted = options.sampling.max_new_tokens.value_or(kUsualTokens);
  return plan::Workload{prompt, std::clamp(wanted, 1, context - prompt)};
}

// On failure, `code` is the exit code for the stage that failed.
absl::Status MakePlan(const Options& options, Console& console, ExitCode& code) {
  code = kExitUsage;
  plan::PlannedSession session{options, options.plan};
  ASSIGN_OR_RETURN(const plan::Hardware hardware, plan::DescribeHardware(session));
  RETURN_IF_ERROR(CheckModelName(options.model));

  code = kExitFailed;
  // A Megatron checkpoint's config needs its weight files, which are local. No tensor is read.
  const bool with_weights = !options.model.megatron_path.empty();
  ASSIGN_OR_RETURN(const ModelFolder folder, FindModel(options.model, with_weights, console));
  ASSIGN_OR_RETURN(const ModelConfig config, ReadConfig(folder, options.model));

  code = kExitUsage;
  session.limits = LimitsFor(options.kind, options, config);
  RETURN_IF_ERROR(CheckLimits(session.limits, config));
  ASSIGN_OR_RETURN(const plan::Workload workload, ChooseWorkload(options, config));
  plan::LayoutSearch search{session, config, hardware, workload};
  RETURN_IF_ERROR(plan::FindLayouts(search));

  code = kExitFailed;
  for (const std::string& notice : search.layouts[0].notices) console.Notice(notice);
  if (!options.model.token.empty())
    console.Notice("the command leaves out --hf-token; set HF_TOKEN");
  const plan::Report report{search, options, folder.name};
  ASSIGN_OR_RETURN(File output, File::Duplicate(STDOUT_FILENO, "standard output"));
  return output.Write(options.plan.json ? FormatJson(report) : FormatTable(report));
}

}  // namespace

ExitCode Plan(const Options& options, Console& console) {
  ExitCode code = kExitFailed;
  const absl::Status status = MakePlan(options, console, code);
  if (status.ok()) return kExitComplete;
  console.Error(status.message());
  return code;
}

}  // namespace chorus
