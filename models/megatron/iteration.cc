#include "models/megatron/iteration.h"

#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "models/megatron/legacy.h"
#include "util/status.h"

namespace chorus {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTracker = "latest_checkpointed_iteration.txt";
constexpr std::string_view kRelease = "release";

std::optional<int64_t> IterationOf(const fs::path& folder) {
  const std::string name = folder.filename();
  std::string_view digits = name;
  int64_t iteration = 0;
  if (absl::ConsumePrefix(&digits, "iter_") && absl::SimpleAtoi(digits, &iteration)) {
    return iteration;
  }
  return std::nullopt;
}

bool HoldsWeights(const fs::path& folder) {
  return PathExists(folder / ".metadata") || PathExists(folder / "metadata.json") ||
         !FirstRankFolder(folder).empty();
}

std::map<int64_t, fs::path> ListIterations(const fs::path& root) {
  std::map<int64_t, fs::path> saves;
  std::error_code error;
  for (fs::directory_iterator entry(root, error), end; !error && entry != end;
       entry.increment(error)) {
    if (const auto iteration = IterationOf(entry->path())) saves[*iteration] = entry->path();
  }
  return saves;
}

absl::StatusOr<fs::path> FindIteration(const fs::path& root, int64_t iteration) {
  const std::map<int64_t, fs::path> saves = ListIterations(root);
  if (saves.contains(iteration)) return saves.at(iteration);
  const std::string known = absl::StrJoin(
      saves, ", ", [](std::string* text, const auto& save) { absl::StrAppend(text, save.first); });
  return Invalid(root.string(), " has no ", absl::StrFormat("iter_%07d", iteration),
                 known.empty() ? "" : "; --iteration can be ", known);
}

// The tracker is written last, so it never names a save that is still being written.
absl::StatusOr<fs::path> FindLatest(const fs::path& root) {
  if (const fs::path tracker = root / kTracker; PathExists(tracker)) {
    ASSIGN_OR_RETURN(std::string text, ReadTextFile(tracker));
    absl::StripAsciiWhitespace(&text);
    if (text == kRelease) return root / kRelease;
    int64_t iteration = 0;
    if (!absl::SimpleAtoi(text, &iteration)) {
      return Invalid(tracker.string(), " holds neither a number nor \"release\"");
    }
    return Annotate(FindIteration(root, iteration), tracker.string());
  }
  const std::map<int64_t, fs::path> saves = ListIterations(root);
  if (!saves.empty()) return saves.rbegin()->second;
  if (IsDirectory(root / kRelease)) return root / kRelease;
  return Invalid(root.string(), " is not a Megatron checkpoint: it has no iter_* folder",
                 PathExists(root / "config.json") ? "; give a Hugging Face model as --model" : "");
}

}  // namespace

bool LooksLikeMegatron(const fs::path& path) {
  return HoldsWeights(path) || PathExists(path / kTracker) || PathExists(path / kRelease) ||
         !ListIterations(path).empty();
}

absl::StatusOr<MegatronSave> FindMegatronSave(const fs::path& path,
                                              std::optional<int64_t> iteration) {
  std::error_code error;
  fs::path named = fs::absolute(path, error).lexically_normal();
  if (!named.has_filename()) named = named.parent_path();
  if (HoldsWeights(path)) {
    if (iteration && iteration != IterationOf(named)) {
      return Invalid("--iteration ", *iteration, ": ", path.string(),
                     " is another save; give the folder that holds the iter_* folders");
    }
    const bool in_root = IterationOf(named) || named.filename() == kRelease;
    return MegatronSave{in_root ? named.parent_path() : named, path};
  }
  ASSIGN_OR_RETURN(const fs::path folder,
                   iteration ? FindIteration(path, *iteration) : FindLatest(path));
  if (!HoldsWeights(folder)) {
    return Invalid(folder.string(), " holds no finished save; pick another with --iteration");
  }
  return MegatronSave{named, folder};
}

}  // namespace chorus
