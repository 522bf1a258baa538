#include "launch/options/config_flags.h"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "launch/options/config_file.h"
#include "launch/options/flag_lookup.h"
#include "launch/options/flags.h"
#include "util/status.h"

namespace chorus {
namespace {

// Rivals are flags that set the same thing: giving one overrides all in lower-priority files.
void AddRivals(const CLI::App& app, std::set<const CLI::Option*>& overruled) {
  const auto add = [&](std::initializer_list<const char*> names) {
    std::vector<const CLI::Option*> rivals;
    for (const char* name : names) rivals.push_back(app.get_option_no_throw(name));
    const auto is_overruled = [&](const auto* flag) {
      return flag != nullptr && overruled.contains(flag);
    };
    if (std::ranges::any_of(rivals, is_overruled)) overruled.insert(rivals.begin(), rivals.end());
  };
  add({"--messages-column", "--prompt-column"});
  add({"--engine", "--use-legacy-generation"});
  add({"--termination-id", "--ignore-eos"});
  add({"--json-schema", "--json-object", "--regex", "--one-of", "--grammar"});
}

absl::StatusOr<std::string> FlagName(std::string_view key) {
  absl::ConsumePrefix(&key, "--");
  std::string name = "--" + absl::StrReplaceAll(key, {{"_", "-"}});
  if (name == "--max-tokens") {
    return Invalid(key, " has two meanings; write max-new-tokens for the length of a response, or ",
                   "max-batch-tokens for the tokens in a step");
  }
  if (name == "--config") return Invalid("a file cannot name another; give --config twice");
  if (name == "--help") return Invalid("--help belongs on the command line");
  return name;
}

absl::StatusOr<std::vector<std::string>> SwitchWords(const ConfigEntry& entry,
                                                     const std::string& name, const CLI::App& app) {
  const std::optional<bool> on =
      entry.kind == ConfigEntry::Kind::kScalar ? ParseYamlBool(entry.values[0]) : std::nullopt;
  if (!on) return Invalid(entry.key, " is a switch; expected true or false");
  const std::string meant = *on ? name : OppositeOf(name);
  if (app.get_option_no_throw(meant) == nullptr) return std::vector<std::string>();
  return std::vector{meant};
}

absl::StatusOr<std::vector<std::string>> ValueWords(const ConfigEntry& entry,
                                                    const std::string& name,
                                                    const CLI::Option& option) {
  const std::string type = option.get_type_name();
  if (entry.kind == ConfigEntry::Kind::kList && !type.ends_with(kListMark) && name != "--prompt") {
    return Invalid(entry.key,
                   " takes one value, not a list; put text that starts with [ in quotes");
  }
  if (entry.kind == ConfigEntry::Kind::kObject && type != "JSON" && name != "--json-schema" &&
      name != "--response-template") {
    return Invalid(entry.key, " takes no keys; put text that starts with { in quotes");
  }
  std::vector<std::string> words;
  for (const std::string& value : entry.values) {
    words.insert(words.end(), {name, kValueGuard + value});
  }
  return words;
}

// One file's flags.
class FileFlags {
 public:
  explicit FileFlags(const ConfigScope& scope) : scope_(scope) {}

  absl::Status Add(const ConfigEntry& entry) {
    ASSIGN_OR_RETURN(const std::string name, FlagName(entry.key));
    const CLI::Option* option = FindFlag(scope_.command, name);
    if (option == nullptr) {
      if (scope_.related == nullptr || FindFlag(*scope_.related, name) == nullptr) {
        return RefuseKey(entry, name);
      }
      passed_over.push_back(entry.key);
      return absl::OkStatus();
    }
    if (const auto [earlier, is_new] = places.emplace(option, entry.place); !is_new) {
      return Invalid(entry.key, " is already set in ", earlier->second);
    }
    ASSIGN_OR_RETURN(std::vector<std::string> words, IsSwitch(*option)
                                                         ? SwitchWords(entry, name, scope_.command)
                                                         : ValueWords(entry, name, *option));
    if (!scope_.overruled.contains(option)) flags.push_back({entry.place, std::move(words)});
    return absl::OkStatus();
  }

  std::vector<ConfigFlag> flags;
  std::map<const CLI::Option*, std::string> places;
  std::vector<std::string> passed_over;

 private:
  absl::Status RefuseKey(const ConfigEntry& entry, const std::string& name) const {
    absl::Status refusal = RefuseFlag(name, scope_.command);
    if (entry.kind != ConfigEntry::Kind::kObject) return refusal;
    return Invalid(refusal.message(), refusal.message().ends_with('?') ? " Note that" : ";",
                   " flags are not grouped in sections");
  }

  const ConfigScope& scope_;
};

}  // namespace

absl::StatusOr<std::vector<ConfigFlag>> ReadConfigFlags(std::span<const std::string> paths,
                                                        ConfigScope scope,
                                                        std::vector<std::string>& notices) {
  std::vector<ConfigFlag> flags;
  for (const std::string& path : std::views::reverse(paths)) {
    ASSIGN_OR_RETURN(const std::vector<ConfigEntry> entries, ReadConfigEntries(path));
    AddRivals(scope.command, scope.overruled);
    FileFlags file(scope);
    for (const ConfigEntry& entry : entries)
      RETURN_IF_ERROR(Annotate(file.Add(entry), entry.place));
    flags.insert(flags.begin(), file.flags.begin(), file.flags.end());
    for (const auto& [option, place] : file.places) scope.overruled.insert(option);
    if (!file.passed_over.empty()) {
      notices.push_back(absl::StrCat(path, ": ", scope.command.get_name(), " has no use for ",
                                     absl::StrJoin(file.passed_over, ", ")));
    }
  }
  return flags;
}

}  // namespace chorus
