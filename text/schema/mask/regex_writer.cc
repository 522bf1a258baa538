#include "text/schema/mask/regex_writer.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace chorus::schema {
namespace {

// A text may fit nested repeats, as in (\w{1,20} ?){1,200}, in as many ways as the product of their
// counts, and the matcher follows them all. That example takes over 2 ms a mask.
constexpr int64_t kMaxWaysToCount = 1000;

// Returns the ways to count that are left.
int64_t Loosen(RegexTree& tree, bool& changed) {
  int64_t ways = 1;
  for (RegexTree& part : tree.parts) ways = std::max(ways, Loosen(part, changed));
  if (tree.kind != RegexTree::kRepeat) return ways;
  const int64_t counts = tree.count.max == kUnlimited ? tree.count.min : tree.count.max;
  if (counts <= 1) return ways;
  if (counts <= (ways == 1 ? kMaxMaskedLength : kMaxWaysToCount / ways)) return ways * counts;
  tree.count = {std::min<int64_t>(tree.count.min, 1), kUnlimited};
  changed = true;
  return ways;
}

std::string WriteChar(char32_t c) {
  const auto code = static_cast<uint32_t>(c);
  if (c < 0x80 && (absl::ascii_isalnum(c) || absl::StrContains(" !#%&',/:;<=>@_`~", c)))
    return {static_cast<char>(c)};
  return c > 0xFFFF ? absl::StrFormat("\\u{%x}", code) : absl::StrFormat("\\u%04x", code);
}

std::string WriteClass(const CharSet& chars) {
  if (chars.size() == 1) return WriteChar(chars.ranges()[0].first);
  std::string text = "[";
  // XGrammar takes even an escaped ^ for a negation if it comes first.
  if (chars.ranges()[0].first == '^')
    return absl::StrCat("(", WriteChar('^'), "|",
                        WriteClass(chars.Intersection({{'^' + 1, kLastCodePoint}})), ")");
  for (const auto& [first, last] : chars.ranges())
    absl::StrAppend(&text, WriteChar(first), first == last ? "" : "-" + WriteChar(last));
  return text + "]";
}

std::optional<std::string> WriteChars(const CharSet& chars) {
  std::vector<std::string> ways;
  const CharSet plain = chars.Intersection(
      CharSet{{0, 0x1F}, {'"', '"'}, {'\\', '\\'}, {0xD800, 0xDFFF}}.Complement());
  if (!plain.empty()) ways.push_back(WriteClass(plain));
  constexpr std::pair<char32_t, char32_t> kEscapes[] = {
      {'"', '"'}, {'\\', '\\'}, {'\b', 'b'}, {'\f', 'f'}, {'\n', 'n'}, {'\r', 'r'}, {'\t', 't'}};
  CharSet letters;
  for (const auto& [c, letter] : kEscapes) {
    if (!chars.Intersection({{c, c}}).empty()) letters.Add({{letter, letter}});
  }
  if (!letters.empty()) ways.push_back(WriteChar('\\') + WriteClass(letters));
  if (ways.empty() && !chars.empty() && chars.ranges()[0].first < ' ') {
    ways.push_back(absl::StrFormat("%su%04x", WriteChar('\\'),
                                   static_cast<uint32_t>(chars.ranges()[0].first)));
  }
  if (ways.empty()) return std::nullopt;
  if (ways.size() == 1 && !plain.empty()) return ways[0];
  return absl::StrCat("(", absl::StrJoin(ways, "|"), ")");
}

std::string WriteCount(const CountRange& count) {
  if (count.max == kUnlimited)
    return count.min == 0 ? "*" : count.min == 1 ? "+" : absl::StrCat("{", count.min, ",}");
  if (count.min == count.max) return absl::StrCat("{", count.min, "}");
  return count.max == 1 ? "?" : absl::StrCat("{", count.min, ",", count.max, "}");
}

// Nothing if there is no match.
std::optional<std::string> WriteTree(const RegexTree& tree) {
  if (tree.kind == RegexTree::kChars) return WriteChars(tree.chars);
  std::vector<std::string> parts;
  for (const RegexTree& part : tree.parts) {
    if (std::optional<std::string> text = WriteTree(part)) parts.push_back(*std::move(text));
  }
  if (tree.kind == RegexTree::kSequence) {
    if (parts.size() < tree.parts.size()) return std::nullopt;
    return absl::StrJoin(parts, "");
  }
  if (tree.kind == RegexTree::kChoice) {
    if (parts.empty()) return std::nullopt;
    const bool is_optional = std::erase(parts, "") > 0;
    if (parts.empty()) return "";
    return absl::StrCat("(", absl::StrJoin(parts, "|"), is_optional ? ")?" : ")");
  }
  if (parts.empty() && tree.count.min > 0) return std::nullopt;
  if (parts.empty() || parts[0].empty() || tree.count.max == 0) return "";
  const bool is_atom = tree.parts[0].kind == RegexTree::kChars;
  return absl::StrCat(is_atom ? parts[0] : "(" + parts[0] + ")", WriteCount(tree.count));
}

}  // namespace

bool FitLength(RegexTree& tree, CountRange lengths) {
  const CountRange own = LengthsOf(tree);
  if (lengths.Holds(own.min) && lengths.Holds(own.max)) return true;
  if (own.min > lengths.max || own.max < lengths.min) {
    tree = RegexTree::Chars({});
    return true;
  }
  if (tree.kind == RegexTree::kRepeat) {
    const CountRange one = LengthsOf(tree.parts[0]);
    if (one.min != one.max) return false;
    tree.count.Intersect({(lengths.min + one.min - 1) / one.min,
                          lengths.max == kUnlimited ? kUnlimited : lengths.max / one.min});
    if (tree.count.min > tree.count.max) tree = RegexTree::Chars({});
    return true;
  }
  if (tree.kind == RegexTree::kChoice) {
    bool fits = true;
    for (RegexTree& part : tree.parts) fits &= FitLength(part, lengths);
    return fits;
  }
  // Of a sequence, only one part may vary in length.
  RegexTree* varying = nullptr;
  for (RegexTree& part : tree.parts) {
    const CountRange one = LengthsOf(part);
    if (one.min != one.max) {
      if (std::exchange(varying, &part) != nullptr) return false;
    } else {
      lengths.min = std::max<int64_t>(lengths.min - one.min, 0);
      if (lengths.max != kUnlimited) lengths.max -= one.min;
    }
  }
  return varying != nullptr && FitLength(*varying, lengths);
}

bool LoosenCostlyRepeats(RegexTree& tree) {
  bool changed = false;
  Loosen(tree, changed);
  return !changed;
}

std::optional<std::string> WritePattern(const RegexTree& tree) {
  const std::optional<std::string> text = WriteTree(tree);
  if (!text.has_value()) return std::nullopt;
  // XGrammar has two engines for patterns. The usual one allows no escape, and lets "a(-b+)?" match
  // "ab". A character beyond ASCII selects the other, and this one matches nothing.
  return "é{0}" + *text;
}

}  // namespace chorus::schema
