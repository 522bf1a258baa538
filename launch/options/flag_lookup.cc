#include "launch/options/flag_lookup.h"

#include <algorithm>
#include <array>

#include "util/status.h"
#include "util/suggestion.h"
#include "util/utf8.h"

namespace chorus {
namespace {

constexpr std::string_view kNegation = "--no-";

// Flags of vLLM and SGLang, each with the nearest of ours.
constexpr auto kOtherEnginesFlags = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"--model-path", "--model"},
     {"--max-model-len", "--max-seq-length"},
     {"--context-length", "--max-seq-length"},
     {"--max-num-seqs", "--max-batch-size"},
     {"--tensor-parallel-size", "--tp"},
     {"--pipeline-parallel-size", "--pp"},
     {"--gpu-memory-utilization", "--kv-cache-buffer-size-gb"},
     {"--mem-fraction-static", "--kv-cache-buffer-size-gb"},
     {"--reasoning-parser", "--split-reasoning"},
     {"--enable-return-routed-experts", "--return-routed-experts"}});

}  // namespace

const CLI::Option* FindFlag(const CLI::App& app, const std::string& name) {
  const CLI::Option* option = app.get_option_no_throw(name);
  if (option != nullptr || !name.starts_with(kNegation)) return option;
  const std::string opposite = OppositeOf(name);
  option = opposite.starts_with(kNegation) ? nullptr : app.get_option_no_throw(opposite);
  return option != nullptr && IsSwitch(*option) ? option : nullptr;
}

absl::Status RefuseFlag(const std::string& name, const CLI::App& app) {
  std::vector<std::string> names;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& known : option->get_lnames()) names.push_back("--" + known);
  }
  std::string advice = Suggest(name, names);
  for (const auto& [theirs, ours] : kOtherEnginesFlags) {
    if (name == theirs && std::ranges::count(names, ours) > 0)
      advice = absl::StrCat("; did you mean ", ours, "?");
  }
  if (name == "--tool-call-parser" || name == "--enable-auto-tool-choice")
    advice = "; chorus finds the format of tool calls from the model's template";
  return Invalid(app.get_name(), " has no flag ", Abbreviate(name, 80), advice);
}

std::string OppositeOf(const std::string& name) {
  return name.starts_with(kNegation) ? "--" + name.substr(kNegation.size())
                                     : absl::StrCat(kNegation, name.substr(2));
}

}  // namespace chorus
