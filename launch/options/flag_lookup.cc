#include "launch/options/flag_lookup.h"

#include "util/status.h"
#include "util/suggestion.h"
#include "util/utf8.h"

namespace chorus {
namespace {

constexpr std::string_view kNegation = "--no-";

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
  return Invalid(app.get_name(), " has no flag ", Abbreviate(name, 80), Suggest(name, names));
}

std::string OppositeOf(const std::string& name) {
  return name.starts_with(kNegation) ? "--" + name.substr(kNegation.size())
                                     : absl::StrCat(kNegation, name.substr(2));
}

}  // namespace chorus
