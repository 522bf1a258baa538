#include "data/output/public_record.h"

#include <map>
#include <set>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "data/file_names.h"
#include "hub/hub.h"
#include "tasks/inline_values.h"
#include "util/file.h"
#include "util/shell_words.h"

namespace chorus {
namespace {

class PathShortener {
 public:
  // A relative path may look like a Hub id, so only those that the job fetched count as ids.
  PathShortener(Json& record, const PathFlags& path_flags) : path_flags_(path_flags) {
    Json& source = record["source"];
    const std::string tokenizer = record["settings"].value("tokenizer", "");
    if (!source.value("commit", "").empty()) {
      const std::string name = source.value("name", "");
      ids_ = {name, name + "@" + source.value("commit", ""), record["settings"].value("input", "")};
    }
    if (LooksLikeHubId(tokenizer) && !PathExists(tokenizer)) ids_.insert(tokenizer);
    has_hub_model_ = !record.value("model_commit", "").empty();
  }

  std::string Shorten(const std::string& path, std::string_view flag = "") const {
    return ids_.contains(path) || IsInlineValue(flag, path) ? path : BaseName(path);
  }
  std::string ShortenModel(const std::string& name) const {
    return has_hub_model_ && LooksLikeHubId(name) && !PathExists(name) ? name : BaseName(name);
  }

  bool TakesPath(const std::string& flag) const { return path_flags_.contains(flag); }

  // It has the form `chorus COMMAND INPUT OUTPUT FLAGS`, with --output if there is no INPUT.
  std::string ShortenCommand(const std::string& command) const {
    constexpr size_t kInput = 2;
    constexpr size_t kOutput = 3;
    std::vector<std::string> words = SplitShellWords(command);
    if (words.size() <= kOutput) return "";
    words[kInput] = Shorten(words[kInput]);
    words[kOutput] = BaseName(words[kOutput]);
    for (size_t i = kOutput + 1; i < words.size(); ++i) {
      const size_t equals = words[i].find('=');
      const auto flag = path_flags_.find(words[i].substr(0, equals));
      if (flag == path_flags_.end() || (equals == std::string::npos && ++i == words.size()))
        continue;
      const size_t start = equals + 1;  // 0 if the value is a word of its own
      const std::string value = words[i].substr(start);
      words[i].replace(
          start, value.size(),
          flag->second == "--model" ? ShortenModel(value) : Shorten(value, flag->second));
    }
    for (size_t i = 0; i < words.size(); ++i) {
      const bool is_path = i == kOutput || (i == kInput && words[i] != "--output");
      words[i] = is_path ? QuotePath(words[i]) : QuoteForShell(words[i]);
    }
    return absl::StrJoin(words, " ");
  }

 private:
  const PathFlags& path_flags_;
  std::set<std::string> ids_;
  bool has_hub_model_ = false;
};

}  // namespace

Json PublicRecord(Json record, const PathFlags& path_flags) {
  const PathShortener paths(record, path_flags);
  record["command"] = paths.ShortenCommand(record.value("command", ""));
  record["model"] = paths.ShortenModel(record.value("model", ""));
  record["source"]["name"] = paths.Shorten(record["source"].value("name", ""));
  // What a crashed kernel printed may hold paths.
  if (record.contains("kernels")) record["kernels"].erase("rejected");
  // A setting has the name of its flag.
  for (const auto& [key, value] : record["settings"].items()) {
    const std::string flag = "--" + absl::StrReplaceAll(key, {{"_", "-"}});
    if (value.is_string() && paths.TakesPath(flag)) value = paths.Shorten(value, flag);
  }
  return record;
}

}  // namespace chorus
