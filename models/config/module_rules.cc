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

// A pattern that takes too long counts as not fitting.
bool FitsRegex(const reply::Regex& regex, std::string_view name) {
  const std::string text = RepairUtf8(name);
  reply::StepBudget budget(text.size());
  const auto match = reply::Search(regex, text, budget).At(0);
  return match.ok() && match->has_value();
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

size_t ModuleRules::FirstBefore(size_t limit, std::string_view module) const {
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
  for (const auto& [regex, place] : regexes_) {
    if (place < limit && FitsRegex(regex, module)) limit = place;
  }
  return limit;
}

std::optional<int> ModuleRules::Find(std::string_view module) const {
  size_t first = FirstBefore(values_.size(), module);
  if (absl::ConsumePrefix(&module, "model.")) {
    const bool multimodal = absl::ConsumePrefix(&module, "language_model.");
    first = FirstBefore(first, absl::StrCat("model.", multimodal ? "" : "language_model.", module));
  }
  if (first == values_.size()) return std::nullopt;
  return values_[first];
}

}  // namespace chorus
