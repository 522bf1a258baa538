#include "models/config/module_rules.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

bool FitsWildcards(std::string_view pattern, std::string_view name) {
  size_t at = 0;
  size_t after_star = std::string_view::npos;
  size_t star_end = 0;  // in `name`, of what the latest star stands for
  for (size_t place = 0; place < name.size();) {
    if (at < pattern.size() && pattern[at] == '*') {
      after_star = ++at;
      star_end = place;
    } else if (at < pattern.size() && (pattern[at] == '?' || pattern[at] == name[place])) {
      ++at;
      ++place;
    } else if (after_star != std::string_view::npos) {
      at = after_star;
      place = ++star_end;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', at) == std::string_view::npos;
}

}  // namespace

size_t ModuleRules::Add(int value) {
  values_.push_back(value);
  return values_.size() - 1;
}

void ModuleRules::AddName(std::string_view name, int value) {
  names_.try_emplace(name, Add(value));
}

void ModuleRules::AddPart(std::string_view words, int value) {
  parts_.try_emplace(absl::StripPrefix(absl::StripSuffix(words, "."), "."), Add(value));
}

void ModuleRules::AddWildcards(std::string pattern, int value) {
  wildcards_.emplace_back(std::move(pattern), Add(value));
}

absl::Status ModuleRules::AddRegex(std::string_view pattern, int value) {
  ASSIGN_OR_RETURN(reply::Regex regex, reply::Regex::Compile(pattern));
  regexes_.emplace_back(std::move(regex), Add(value));
  return absl::OkStatus();
}

absl::StatusOr<size_t> ModuleRules::FirstRegex(std::string_view module) const {
  if (regexes_.empty()) return values_.size();
  const std::scoped_lock lock(mutex_);
  if (const auto known = first_regexes_.find(module); known != first_regexes_.end())
    return known->second;
  const std::string text = RepairUtf8(module);
  reply::StepBudget budget(text.size());
  for (const auto& [regex, place] : regexes_) {
    const auto match = reply::Search(regex, text, budget).At(0);
    if (!match.ok()) {
      return Invalid("config.json: the patterns of its quantisation take too long to match ", text);
    }
    if (match->has_value()) return first_regexes_[module] = place;
  }
  return first_regexes_[module] = values_.size();
}

absl::StatusOr<size_t> ModuleRules::FirstBefore(size_t limit, std::string_view module) const {
  const auto look_up = [&](const auto& rules, std::string_view key) {
    if (const auto rule = rules.find(key); rule != rules.end())
      limit = std::min(limit, rule->second);
  };
  look_up(names_, module);
  look_up(parts_, module);
  for (size_t dot = 0; dot < module.size(); ++dot) {
    if (module[dot] != '.') continue;
    look_up(parts_, module.substr(0, dot));
    look_up(parts_, module.substr(dot + 1));
  }
  for (const auto& [pattern, place] : wildcards_) {
    if (place < limit && FitsWildcards(pattern, module)) limit = place;
  }
  ASSIGN_OR_RETURN(const size_t regex, FirstRegex(module));
  return std::min(limit, regex);
}

absl::StatusOr<std::optional<int>> ModuleRules::Find(std::string_view module) const {
  ASSIGN_OR_RETURN(size_t first, FirstBefore(values_.size(), module));
  if (absl::ConsumePrefix(&module, "model.")) {
    const bool multimodal = absl::ConsumePrefix(&module, "language_model.");
    const std::string other = absl::StrCat("model.", multimodal ? "" : "language_model.", module);
    ASSIGN_OR_RETURN(first, FirstBefore(first, other));
  }
  if (first == values_.size()) return std::nullopt;
  return values_[first];
}

}  // namespace chorus
