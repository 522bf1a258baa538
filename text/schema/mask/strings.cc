#include "text/schema/mask/strings.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "text/schema/mask/regex_writer.h"

namespace chorus::schema {
namespace {

void LeaveLengthToCheck(const CountRange& wanted, const CountRange& masked, MaskContext& context) {
  if (masked.min < wanted.min) context.LeaveToCheck("minLength");
  if (masked.max > wanted.max) context.LeaveToCheck("maxLength");
}

// XGrammar allows no escape in a string whose characters it counts; text/grammar repairs that.
std::optional<Json> TextOfLength(CountRange length, MaskContext& context) {
  if (length.min > INT32_MAX) return std::nullopt;
  Json schema = {{"type", "string"}};
  if (length.min > 0) schema["minLength"] = length.min;
  if (length.max <= kMaxMaskedLength) {
    schema["maxLength"] = length.max;
  } else if (length.max != kUnlimited) {
    context.LeaveToCheck("maxLength");
  }
  return schema;
}

bool IsAnyText(const RegexTree& tree) {
  return tree.kind == RegexTree::kRepeat && tree.count.IsEverything() &&
         tree.parts[0].chars.Complement().empty();
}

// Whether `tree` only asks for one character somewhere, and any small letter will do, as with "\S".
bool IsEasilyMet(const RegexTree& tree) {
  if (tree.kind != RegexTree::kSequence || tree.parts.size() != 3 || LengthsOf(tree).min != 1)
    return false;
  const RegexTree& middle = tree.parts[1];
  const CharSet& chars = middle.kind == RegexTree::kRepeat ? middle.parts[0].chars : middle.chars;
  return IsAnyText(tree.parts[0]) && IsAnyText(tree.parts[2]) &&
         chars.Complement().Intersection({{'a', 'z'}}).empty();
}

// What some versions of pydantic write for a Decimal. Its lookahead only asks for a digit, and its
// end is open by mistake. So we allow the plain numerals, with as many digits as it names.
std::optional<std::string> DecimalPattern(std::string_view source) {
  if (!source.starts_with(R"(^(?!^[-+.]*$)[+-]?0*)")) return std::nullopt;
  const size_t point = source.rfind(R"(\.)");
  const auto count = [](std::string_view text) {
    const size_t end = text.find('}');
    if (!text.starts_with(R"(\d{0,)") || end == std::string_view::npos) return std::string("*");
    return std::string(text.substr(2, end - 1));
  };
  const size_t whole = source.rfind(R"(\d)", point);
  if (point == std::string_view::npos || whole == std::string_view::npos) return std::nullopt;
  const auto at_least_one = [](std::string digits) {
    return digits == "*" ? "\\d+" : digits == "{0,0}" ? "0" : "\\d" + digits.replace(1, 1, "1");
  };
  return absl::StrCat("^-?", at_least_one(count(source.substr(whole))), R"((?:\.)",
                      at_least_one(count(source.substr(point + 2))), ")?$");
}

// `keyword` is the one that `tree` came from.
std::optional<Json> TextOfPattern(RegexTree tree, std::string_view keyword, CountRange length,
                                  MaskContext& context) {
  RegexTree fitted = tree;
  if (FitLength(fitted, length) && LoosenCostlyRepeats(fitted)) {
    tree = std::move(fitted);
  } else if (IsEasilyMet(tree)) {
    // The mask cannot have both, and the length is what a model would get wrong.
    context.LeaveToCheck(keyword);
    return TextOfLength({std::max<int64_t>(length.min, 1), length.max}, context);
  } else {
    FitLength(tree, {.min = length.min});
    if (!LoosenCostlyRepeats(tree)) context.LeaveToCheck(keyword);
    LeaveLengthToCheck(length, LengthsOf(tree), context);
  }
  const std::optional<std::string> pattern = WritePattern(tree);
  if (!pattern.has_value()) return std::nullopt;
  return Json{{"type", "string"}, {"pattern", *pattern}};
}

}  // namespace

StringRules StringRules::Of(std::span<const Node* const> nodes) {
  StringRules rules;
  for (const Node* node : nodes) {
    rules.length.Intersect(node->length);
    if (node->pattern != nullptr && std::ranges::count(rules.patterns, node->pattern) == 0)
      rules.patterns.push_back(node->pattern);
    if (node->format != nullptr && std::ranges::count(rules.formats, node->format) == 0)
      rules.formats.push_back(node->format);
  }
  return rules;
}

std::string StringRules::Key() const {
  std::string key = absl::StrCat(length.min, " ", length.max);
  for (const Format* format : formats) absl::StrAppend(&key, " ", format->name);
  for (const SearchPattern* pattern : patterns)
    absl::StrAppend(&key, " ", pattern->source().size(), ":", pattern->source());
  return key;
}

std::optional<Json> StringSchema(const StringRules& rules, MaskContext& context) {
  if (rules.length.min > rules.length.max) return std::nullopt;
  // The mask follows one pattern or format: the one with the shortest matches, or else the first.
  std::optional<RegexTree> chosen;
  std::string_view chosen_keyword;
  const auto offer = [&](std::string_view source, std::string_view keyword, bool is_exact) {
    if (!context.Spend(StepsToParse(source))) return;
    std::optional<RegexTree> tree = ParseSearchPattern(source, is_exact);
    if (!is_exact || !tree.has_value()) context.LeaveToCheck(keyword);
    if (!tree.has_value() || IsAnyText(*tree)) return;
    if (chosen.has_value()) {
      const bool is_better = LengthsOf(*tree).max < LengthsOf(*chosen).max;
      context.LeaveToCheck(is_better ? chosen_keyword : keyword);
      if (!is_better) return;
    }
    chosen = std::move(tree);
    chosen_keyword = keyword;
  };
  for (const SearchPattern* pattern : rules.patterns) {
    const std::optional<std::string> decimal = DecimalPattern(pattern->source());
    offer(decimal.value_or(pattern->source()), "pattern", !decimal.has_value());
  }
  for (const Format* format : rules.formats)
    offer(format->mask_pattern, format->keyword, format->mask_suffices);
  if (!chosen.has_value()) return TextOfLength(rules.length, context);
  return TextOfPattern(*std::move(chosen), chosen_keyword, rules.length, context);
}

}  // namespace chorus::schema
