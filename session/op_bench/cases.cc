#include "session/op_bench/cases.h"

#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "models/decoder/layout.h"
#include "models/model_config.h"
#include "util/file.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::bench {
namespace {

constexpr int kMostStepTokens = 1 << 20;
constexpr int kMostCachedTokens = 1 << 26;

// The last positions of contexts of 32k and 128k tokens.
constexpr int kAt32k = 32767;
constexpr int kAt128k = 131071;

// The text of each config in op_bench/models/, by file name.
const std::map<std::string_view, std::string_view> kConfigs = {
#include "bench_models.inc"
};

// FindCase fills in their configs.
const std::vector<Case> kBuiltIn = {
    {.model = "qwen3-4b",
     .steps = {{1, 1, 1024}, {256, 1, 1024}, {1, 8192}, {1, 8192, 24576}, {1, 1, kAt128k}}},
    {.model = "qwen3-30b-a3b", .steps = {{1, 1, 1024}, {256, 1, 1024}, {8, 1024}}},
    {.model = "llama-70b",
     .layout = {.tensor = 8},
     .steps = {{1, 1, 1024}, {512, 1, 1024}, {1, 8192}, {40, 1, kAt32k}, {10, 1, kAt128k}}},
    {.model = "deepseek-v3",
     .layout = {.expert = 32},
     .steps = {{128, 1, 4096}, {1, 8192}, {4, 1, kAt128k}}},
    {.model = "qwen3.5-9b", .steps = {{1, 1, 1024}, {256, 1, 1024}, {1, 8192}, {1, 1, kAt128k}}},
};

const std::vector<StepShape> kGpuSteps = {{1, 1, 1024}, {256, 1, 1024}, {1, 8192}};
// A job on the CPU has smaller steps.
const std::vector<StepShape> kCpuSteps = {{1, 1, 1024}, {64, 1, 1024}, {1, 512}, {1, 1, kAt32k}};

absl::StatusOr<StepShape> ParseStep(std::string_view text) {
  using Halves = std::pair<std::string_view, std::string_view>;
  const auto [sizes, context] = Halves(absl::StrSplit(text, absl::MaxSplits('@', 1)));
  const auto [rows, tokens] = Halves(absl::StrSplit(sizes, absl::MaxSplits('x', 1)));
  const std::string flag = "--steps " + Abbreviate(text, 80);
  StepShape step{};
  if (!absl::SimpleAtoi(rows, &step.rows) || !absl::SimpleAtoi(tokens, &step.tokens) ||
      (sizes != text && !absl::SimpleAtoi(context, &step.context)) || step.rows < 1 ||
      step.tokens < 1 || step.context < 0) {
    return Invalid(flag, ": expected ROWSxTOKENS or ROWSxTOKENS@CACHED, such as 256x1@1024");
  }
  if (int64_t{step.rows} * step.tokens > kMostStepTokens ||
      int64_t{step.rows} * step.context > kMostCachedTokens) {
    return Invalid(flag, ": the limits are ", kMostStepTokens, " new tokens and ",
                   kMostCachedTokens, " cached ones");
  }
  return step;
}

absl::StatusOr<Case> FindCase(const std::string& name) {
  if (const auto known = std::ranges::find(kBuiltIn, name, &Case::model); known != kBuiltIn.end()) {
    ASSIGN_OR_RETURN(Json settings, ParseJson(kConfigs.at(name)));
    constexpr const char* kNoFolder = "/dev/null";  // so no generation_config.json is found
    ASSIGN_OR_RETURN(const ModelConfig config,
                     ParseModelConfig({std::move(settings), name, kNoFolder}, Json::object()));
    return Case{name, config.decoder, known->layout, known->steps};
  }
  if (!IsDirectory(name)) {
    const auto name_of = [](std::string* out, const Case& known) { *out += known.model; };
    return Invalid("--models ", Abbreviate(name, 80), ": expected a model's folder or one of ",
                   absl::StrJoin(kBuiltIn, ", ", name_of));
  }
  ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfig(name, Json::object()));
  return Case{.model = name, .config = config.decoder, .steps = kGpuSteps};
}

}  // namespace

absl::StatusOr<std::vector<Case>> ChooseCases(const BenchOptions& options, bool on_gpu) {
  std::vector<StepShape> steps;
  for (const std::string& text : options.steps) {
    ASSIGN_OR_RETURN(const StepShape step, ParseStep(text));
    steps.push_back(step);
  }
  if (steps.empty() && !on_gpu) steps = kCpuSteps;

  std::vector<std::string> names = options.models;
  if (names.empty()) {
    for (const Case& known : kBuiltIn) names.push_back(known.model);
  }
  std::vector<Case> cases;
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(Case chosen, FindCase(name));
    if (!steps.empty()) chosen.steps = steps;
    chosen.layout.tensor = options.tensor_ranks.value_or(chosen.layout.tensor);
    chosen.layout.expert = options.expert_ranks.value_or(chosen.layout.expert);
    RETURN_IF_ERROR(Annotate(CheckLayout(chosen.config, chosen.layout), name));
    cases.push_back(std::move(chosen));
  }
  return cases;
}

}  // namespace chorus::bench
