#include "models/add_ons.h"

#include <algorithm>
#include <array>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr auto kWeightExtensions =
    std::to_array<std::string_view>({"safetensors", "pt", "pth", "bin"});
// In the names of transformers' classes, and of those that reward models bring along.
constexpr std::array kHeadWords = {"Classification", "Reward",   "QuestionAnswering", "Decision",
                                   "ValueHead",      "ForScore", "Regression",        "Ranking"};

bool NamesHead(std::string_view word) {
  word = absl::StripSuffix(word, "s");
  // These predict tokens.
  if (word.ends_with("lm_head") || word == "shared_head" || word == "mtp_head") return false;
  return word == "head" || word.ends_with("_head") || word == "readout";
}

// Only the top two levels count: a vision tower may have a head of its own.
bool IsHeadTensor(std::string_view name) {
  name = absl::StripPrefix(name, "model.");
  const std::string_view module = name.substr(0, name.find('.'));
  return NamesHead(module) || module == "score" || module == "classifier" || module == "qa_outputs";
}

absl::Status RefuseHead(std::string_view model, std::string_view head) {
  return Unsupported(model, " has a trained decision head (", head,
                     "), as reward models and classifiers do; chorus runs no head but a language "
                     "model's");
}

}  // namespace

absl::Status RefuseAddOnFile(std::string_view model, std::string_view file) {
  if (absl::StrContains(file, '/')) return absl::OkStatus();
  // transformers applies an adapter if, and only if, this file is there.
  if (file == "adapter_config.json") {
    return Unsupported(model, " has a LoRA or other PEFT adapter (", file,
                       "), which chorus does not apply; merge it into the weights with PEFT's "
                       "merge_and_unload(), and save the result in a new folder");
  }
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(file, absl::MaxSplits('.', 1));
  const bool weights = std::ranges::count(kWeightExtensions, parts.second) > 0;
  if ((weights && NamesHead(parts.first)) || file == "judge_config.json") {
    return RefuseHead(model, file);
  }
  return absl::OkStatus();
}

absl::Status RefuseAddOnFiles(const std::filesystem::path& folder) {
  std::set<std::string> files;  // in order, so that every rank meets the same one
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    files.insert(entry->path().filename());
  }
  for (const std::string& file : files) RETURN_IF_ERROR(RefuseAddOnFile(folder.native(), file));
  // With `codes`, this describes a head, even one whose weights were not downloaded.
  constexpr const char* kDecider = "decision_config.json";
  ASSIGN_OR_RETURN(const Json decider, ReadOptionalJsonObject(folder / kDecider));
  return decider.contains("codes") ? RefuseHead(folder.native(), kDecider) : absl::OkStatus();
}

absl::Status RefuseHeadTensors(std::string_view model, std::span<const std::string> names) {
  std::set<std::string_view> heads;
  for (const std::string& name : names) {
    if (IsHeadTensor(name)) heads.insert(name);
  }
  return heads.empty() ? absl::OkStatus() : RefuseHead(model, *heads.begin());
}

void RefuseHeadArchitecture(ConfigReader& config) {
  const Json* names = config.Find("architectures");
  if (names == nullptr) return;
  for (const Json& name : *names) {
    const auto is_in_name = [&](const char* word) {
      return absl::StrContains(name.get_ref<const std::string&>(), word);
    };
    if (name.is_string() && std::ranges::any_of(kHeadWords, is_in_name)) {
      config.Refuse("architectures",
                    "that is a reward model, a classifier or the like, and chorus runs no head but "
                    "a language model's");
    }
  }
}

}  // namespace chorus
