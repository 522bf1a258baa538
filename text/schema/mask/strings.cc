#include "text/schema/mask/strings.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "text/schema/mask/regex_writer.h"

namespace chorus::schema {
namespace {

// XGrammar counts characters quickly, but allows no escape in a string that it counts. Text that
// may be longer than this needs its line breaks and quotes more than it needs a limit.
constexpr int64_t kMaxCountedLength = 1000;
// Up to this minLength, a pattern can do the counting, and allow escapes after those characters.
constexpr int64_t kMaxSpelledLength = 20;
constexpr int64_t kMaxLetterPlacesInPattern = 130;

Json WithPattern(const std::string& pattern) { return {{"type", "string"}, {"pattern", pattern}}; }

void LeaveLengthToCheck(const CountRange& wanted, const CountRange& masked, MaskContext& context) {
  if (masked.min < wanted.min) context.LeaveToCheck("minLength");
  if (masked.max > wanted.max) context.LeaveToCheck("maxLength");
}

std::optional<Json> TextOfLength(CountRange length, MaskContext& context) {
  if (length.min > length.max || length.min > INT32_MAX) return std::nullopt;
  if (length.max > kMaxCountedLength && length.max != kUnlimited) {
    context.LeaveToCheck("maxLength");
    length.max = kUnlimited;
  }
  Json schema = {{"type", "string"}};
  if (length.IsEverything()) return schema;
  if (length.max == kUnlimited && length.min <= kMaxSpelledLength) {
    // As N{min} N* (escape N*)*. With a plain (N | escape)*, masks are several times slower.
    const RegexTree plain = RegexTree::Chars(UnescapedChars());
    const RegexTree run = RegexTree::Repeat(plain, {});
    const RegexTree escaped{.parts = {RegexTree::Chars(UnescapedChars().Complement()), run}};
    return WithPattern(
        *WriteWithEscapes({.parts = {RegexTree::Repeat(plain, {length.min, length.min}), run,
                                     RegexTree::Repeat(escaped, {})}}));
  }
  if (length.min > 0) schema["minLength"] = length.min;
  if (length.max != kUnlimited) schema["maxLength"] = length.max;
  return schema;
}

// The one repeat that `tree` is, if it takes any character, as with "^.{1,80}$".
const RegexTree* AsMereLength(const RegexTree& tree) {
  if (tree.kind == RegexTree::kSequence) {
    const auto matters = [](const RegexTree& part) { return LengthsOf(part).max > 0; };
    if (std::ranges::count_if(tree.parts, matters) != 1) return nullptr;
    return AsMereLength(*std::ranges::find_if(tree.parts, matters));
  }
  constexpr int64_t kLineSeparators = 2;  // U+2028 and U+2029, which "." doesn't match
  const bool takes_any =
      tree.kind == RegexTree::kRepeat && tree.parts[0].kind == RegexTree::kChars &&
      tree.parts[0].chars.Complement().Intersection(UnescapedChars()).size() <= kLineSeparators;
  return takes_any ? &tree : nullptr;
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
  const int64_t places = std::min(kMaxLetterPlacesInPattern, context.letter_places_left);
  RegexTree fitted = tree;
  if (FitLength(fitted, length) && LoosenCostlyRepeats(fitted, places)) {
    tree = std::move(fitted);
  } else {
    // A lower limit alone is cheap, as with minLength 1 and maxLength 255.
    FitLength(tree, {.min = length.min});
    if (!LoosenCostlyRepeats(tree, places)) context.LeaveToCheck(keyword);
    LeaveLengthToCheck(length, LengthsOf(tree), context);
  }
  context.letter_places_left -= CountLetterPlaces(tree);
  std::optional<std::string> pattern = WriteWithoutEscapes(tree);
  if (!pattern.has_value()) pattern = WriteWithEscapes(tree);
  if (!pattern.has_value()) return std::nullopt;
  return WithPattern(*pattern);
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
  // The mask follows one pattern or format. A pattern goes first, as it is likely the narrower.
  std::optional<RegexTree> chosen;
  std::string_view keyword;
  CountRange length = rules.length;
  for (const SearchPattern* pattern : rules.patterns) {
    context.Spend(200 * pattern->source().size());
    const std::optional<std::string> decimal = DecimalPattern(pattern->source());
    bool is_exact = !decimal.has_value();
    std::optional<RegexTree> tree =
        ParseSearchPattern(decimal.value_or(pattern->source()), is_exact);
    const RegexTree* repeat = tree.has_value() ? AsMereLength(*tree) : nullptr;
    if (repeat != nullptr) {
      length.Intersect(repeat->count);
      is_exact &= repeat->parts[0].chars.Complement().empty();
    } else if (tree.has_value() && !chosen.has_value()) {
      chosen = std::move(tree);
      keyword = "pattern";
    } else {
      is_exact = false;
    }
    if (!is_exact) context.LeaveToCheck("pattern");
  }
  for (const Format* format : rules.formats) {
    bool is_exact = format->mask_suffices && !chosen.has_value();
    if (!chosen.has_value() && !format->mask_pattern.empty()) {
      context.Spend(200 * format->mask_pattern.size());
      chosen = ParseSearchPattern(format->mask_pattern, is_exact);
      keyword = "format";
    }
    if (!is_exact) context.LeaveToCheck("format");
  }
  if (!chosen.has_value()) return TextOfLength(length, context);
  return TextOfPattern(*std::move(chosen), keyword, length, context);
}

}  // namespace chorus::schema
