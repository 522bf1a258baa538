#include "text/schema/mask/regex_tree.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "util/utf8.h"

namespace chorus::schema {
namespace {

// The readings differ on what \w and the like match, and the mask should suit both.
struct CharClass {
  CharSet surely;    // in both readings
  CharSet possibly;  // in either

  static CharClass Exactly(const CharSet& chars) { return {chars, chars}; }
  CharClass Negated() const { return {possibly.Complement(), surely.Complement()}; }
  void Add(const CharClass& other) {
    surely.Add(other.surely);
    possibly.Add(other.possibly);
  }
  bool IsOneChar() const { return possibly.size() == 1; }
};

CharClass OneChar(char32_t c) { return CharClass::Exactly({{c, c}}); }

// `letter` is d, s or w.
CharClass ShorthandClass(char letter) {
  if (letter == 'd') return CharClass::Exactly({{'0', '9'}});
  CharClass result = CharClass::Exactly(
      letter == 'w' ? CharSet{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}
                    : CharSet{{'\t', '\r'}, {' ', ' '}, {0xA0, 0xA0}, {0x3000, 0x3000}});
  result.possibly.Add(letter == 'w' ? CharSet{{0x80, kLastCodePoint}}
                                    : CharSet{{0x1C, 0x1F},
                                              {0x85, 0x85},
                                              {0x1680, 0x1680},
                                              {0x2000, 0x200A},
                                              {0x2028, 0x2029},
                                              {0x202F, 0x202F},
                                              {0x205F, 0x205F},
                                              {0xFEFF, 0xFEFF}});
  return result;
}

// \p{…} by its true members up to the end of the Latin letters. Beyond those, its hundreds of
// ranges would swell the mask, so everything passes both it and its opposite.
CharClass PropertyClass(std::string_view name) {
  constexpr char32_t kLastLatin = 0x24F;
  const auto pattern = SearchPattern::Compile(absl::StrCat("\\p{", name, "}"));
  CharClass result;
  for (char32_t c = 0; pattern.ok() && c <= kLastLatin; ++c) {
    std::string text;
    AppendUtf8(c, text);
    int64_t steps = 1000;
    if (pattern->Search(text, Reading::kSpecification, steps) == true) result.Add(OneChar(c));
  }
  result.surely.Add({{kLastLatin + 1, kLastCodePoint}});
  return result;
}

CharSet WithBothCases(CharSet chars) {
  const CharSet letters = chars.Intersection({{'A', 'Z'}, {'a', 'z'}});
  for (const auto& [first, last] : letters.ranges()) chars.Add({{first ^ 0x20, last ^ 0x20}});
  return chars;
}

// Recursive, as PCRE2 has already refused more than 250 nested groups.
class RegexParser {
 public:
  RegexParser(std::string_view source, bool& is_exact) : rest_(source), is_exact_(is_exact) {}

  std::optional<RegexTree> Parse() {
    ignores_case_ = Take("(?i)");
    RegexTree tree = ParseChoice();
    if (is_lost_ || !rest_.empty()) return std::nullopt;
    return tree;
  }

 private:
  bool Take(std::string_view text) { return absl::ConsumePrefix(&rest_, text); }

  char32_t TakeChar() {
    is_lost_ |= rest_.empty();
    if (rest_.empty()) return 0;
    const DecodedChar c = DecodeUtf8(rest_);
    rest_.remove_prefix(c.length);
    return c.code_point;
  }

  std::string_view TakeUpTo(char end) {
    const std::string_view text = rest_.substr(0, rest_.find(end));
    rest_.remove_prefix(std::min(text.size() + 1, rest_.size()));
    return text;
  }

  RegexTree ParseChoice() {
    RegexTree choice{.kind = RegexTree::kChoice};
    do {
      RegexTree sequence;
      while (!is_lost_ && !rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        RegexTree atom = ParseAtom();
        if (const std::optional<CountRange> count = TakeCount())
          atom = RegexTree::Repeat(std::move(atom), *count);
        if (atom.kind == RegexTree::kSequence) {
          std::ranges::move(atom.parts, std::back_inserter(sequence.parts));
        } else {
          sequence.parts.push_back(std::move(atom));
        }
      }
      choice.parts.push_back(std::move(sequence));
    } while (Take("|"));
    if (choice.parts.size() == 1) return std::move(choice.parts[0]);
    return choice;
  }

  std::optional<CountRange> TakeCount() {
    CountRange count;
    if (Take("+")) {
      count.min = 1;
    } else if (Take("?")) {
      count.max = 1;
    } else if (!Take("*")) {
      const size_t end = rest_.find_first_not_of("0123456789,", 1);
      if (!rest_.starts_with('{') || end == std::string_view::npos || rest_[end] != '}')
        return std::nullopt;
      const std::vector<std::string_view> ends = absl::StrSplit(rest_.substr(1, end - 1), ',');
      if (end == 1 || ends.size() > 2) return std::nullopt;
      if (!absl::SimpleAtoi(ends.front(), &count.min)) count.min = 0;
      if (!absl::SimpleAtoi(ends.back(), &count.max)) count.max = kUnlimited;
      rest_.remove_prefix(end + 1);
    }
    if (!Take("?") && Take("+")) is_exact_ = false;  // lazy, or possessive
    return count;
  }

  RegexTree ParseAtom() {
    if (Take("^") || Take("\\A")) return {.kind = RegexTree::kStart};
    if (Take("$") || Take("\\Z") || Take("\\z")) return {.kind = RegexTree::kEnd};
    if (Take("(")) return ParseGroup();
    if (Take("\\b") || Take("\\B")) {
      is_exact_ = false;
      return {};
    }
    if (Take("."))
      return RegexTree::Chars(CharSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}.Complement());
    if (rest_.size() > 1 && rest_[0] == '\\' && absl::StrContains("123456789k", rest_[1])) {
      if (Take("\\k")) TakeUpTo('>');
      if (Take("\\")) TakeChar();
      is_exact_ = false;
      return RegexTree::AnyText();  // for a backreference
    }
    return RegexTree::Chars(Take("[") ? ParseClass().surely : Folded(ParseChar()).surely);
  }

  RegexTree ParseGroup() {
    const bool looks_around = Take("?=") || Take("?!") || Take("?<=") || Take("?<!");
    if (!looks_around && (Take("?<") || Take("?P<"))) {
      TakeUpTo('>');
    } else if (!looks_around && !Take("?:")) {
      is_lost_ |= rest_.starts_with('?');
    }
    RegexTree inside = ParseChoice();
    is_lost_ |= !Take(")");
    is_exact_ &= !looks_around;
    return looks_around ? RegexTree() : std::move(inside);
  }

  CharClass ParseClass() {
    const bool is_negated = Take("^");
    CharClass members;
    while (!is_lost_ && !Take("]")) {
      const CharClass first = ParseChar();
      members.Add(first);
      if (!first.IsOneChar() || rest_.starts_with("-]") || !Take("-")) continue;
      const CharClass last = ParseChar();
      members.Add(last);
      members.Add(last.IsOneChar() ? CharClass::Exactly({{first.possibly.ranges()[0].first,
                                                          last.possibly.ranges()[0].first}})
                                   : OneChar('-'));
    }
    return is_negated ? Folded(members).Negated() : Folded(members);
  }

  CharClass Folded(const CharClass& chars) const {
    if (!ignores_case_) return chars;
    return {WithBothCases(chars.surely), WithBothCases(chars.possibly)};
  }

  CharClass ParseChar() {
    if (!Take("\\")) return OneChar(TakeChar());
    const char32_t c = TakeChar();
    const char letter = c < 0x80 ? static_cast<char>(c) : '?';
    if (const char lower = absl::ascii_tolower(letter); absl::StrContains("dswp", lower)) {
      // Python counts the digits of every script, which only the check knows.
      is_exact_ &= lower != 'p' && letter != 'D';
      is_lost_ |= lower == 'p' && !Take("{");
      const CharClass chars = lower == 'p' ? PropertyClass(TakeUpTo('}')) : ShorthandClass(lower);
      return letter == lower ? chars : chars.Negated();
    }
    if (const size_t at = std::string_view("btnvfr").find(letter); at != std::string_view::npos)
      return OneChar('\b' + at);
    if (letter == 'c') return OneChar(TakeChar() % 32);
    if (letter == 'x' || letter == 'u') return OneChar(TakeHex(letter == 'x' ? 2 : 4));
    if (absl::ascii_isdigit(letter)) {
      is_lost_ |= letter != '0' || (!rest_.empty() && absl::ascii_isdigit(rest_[0]));  // octal
      return OneChar(0);
    }
    return OneChar(c);
  }

  char32_t TakeHex(size_t size) {
    std::string_view digits = rest_.substr(0, size);
    if (Take("{")) {
      digits = TakeUpTo('}');
    } else {
      rest_.remove_prefix(digits.size());
    }
    uint32_t value = 0;
    is_lost_ |= !absl::SimpleHexAtoi(digits, &value) || value > kLastCodePoint;
    return std::min<char32_t>(value, kLastCodePoint);
  }

  std::string_view rest_;
  bool& is_exact_;
  bool ignores_case_ = false;
  bool is_lost_ = false;
};

bool HasAnchor(const RegexTree& tree, RegexTree::Kind anchor) {
  return tree.kind == anchor ||
         std::ranges::any_of(tree.parts, [&](const auto& part) { return HasAnchor(part, anchor); });
}

// At one end of `tree`, takes the anchors away, and allows any text where there is none.
void OpenEnd(RegexTree& tree, RegexTree::Kind anchor) {
  const bool at_start = anchor == RegexTree::kStart;
  if (tree.kind == anchor) {
    tree = {};
  } else if (tree.kind == RegexTree::kChoice && HasAnchor(tree, anchor)) {
    for (RegexTree& part : tree.parts) OpenEnd(part, anchor);
  } else if (tree.kind == RegexTree::kSequence && HasAnchor(tree, anchor)) {
    const auto has_anchor = [&](const RegexTree& part) { return HasAnchor(part, anchor); };
    RegexTree& edge = at_start ? tree.parts.front() : tree.parts.back();
    // An anchor further in, as in "/?^a", still pins the end.
    if (has_anchor(edge)) OpenEnd(edge, anchor);
  } else if (!HasAnchor(tree, anchor)) {
    RegexTree sequence;
    if (tree.kind == RegexTree::kSequence) {
      sequence = std::move(tree);
    } else {
      sequence.parts.push_back(std::move(tree));
    }
    sequence.parts.insert(at_start ? sequence.parts.begin() : sequence.parts.end(),
                          RegexTree::AnyText());
    tree = std::move(sequence);
  }
}

void DropAnchors(RegexTree& tree, bool& is_exact) {
  if (tree.kind == RegexTree::kStart || tree.kind == RegexTree::kEnd) {
    tree = {};
    is_exact = false;
  }
  for (RegexTree& part : tree.parts) DropAnchors(part, is_exact);
}

int64_t SaturatingSum(int64_t a, int64_t b) { return a > kUnlimited - b ? kUnlimited : a + b; }

int64_t SaturatingProduct(int64_t a, int64_t b) {
  return b != 0 && a > kUnlimited / b ? kUnlimited : a * b;
}

}  // namespace

CharSet::CharSet(std::initializer_list<Range> ranges) : ranges_(ranges) {
  std::ranges::sort(ranges_);
  JoinNeighbours();
}

void CharSet::JoinNeighbours() {
  std::vector<Range> merged;
  for (const Range& range : ranges_) {
    if (!merged.empty() && range.first <= merged.back().second + 1) {
      merged.back().second = std::max(merged.back().second, range.second);
    } else if (range.first <= range.second) {
      merged.push_back(range);
    }
  }
  ranges_ = std::move(merged);
}

void CharSet::Add(const CharSet& other) {
  const auto added = ranges_.insert(ranges_.end(), other.ranges_.begin(), other.ranges_.end());
  std::ranges::inplace_merge(ranges_, added);
  JoinNeighbours();
}

CharSet CharSet::Complement() const {
  CharSet result;
  char32_t next = 0;
  for (const auto& [first, last] : ranges_) {
    if (first > next) result.ranges_.emplace_back(next, first - 1);
    next = last + 1;
  }
  if (next <= kLastCodePoint) result.ranges_.emplace_back(next, kLastCodePoint);
  return result;
}

CharSet CharSet::Intersection(const CharSet& other) const {
  CharSet outside = Complement();
  outside.Add(other.Complement());
  return outside.Complement();
}

int64_t CharSet::size() const {
  int64_t total = 0;
  for (const auto& [first, last] : ranges_) total += last - first + 1;
  return total;
}

RegexTree RegexTree::Repeat(RegexTree part, CountRange count) {
  RegexTree tree{.kind = kRepeat, .count = count};
  tree.parts.push_back(std::move(part));
  return tree;
}

std::optional<RegexTree> ParseSearchPattern(std::string_view source, bool& is_exact) {
  std::optional<RegexTree> tree = RegexParser(source, is_exact).Parse();
  if (!tree.has_value()) return std::nullopt;
  const bool is_pinned = HasAnchor(*tree, RegexTree::kStart) && HasAnchor(*tree, RegexTree::kEnd);
  if (!is_pinned && LengthsOf(*tree).min == 0) return RegexTree::AnyText();
  OpenEnd(*tree, RegexTree::kStart);
  OpenEnd(*tree, RegexTree::kEnd);
  DropAnchors(*tree, is_exact);
  return tree;
}

size_t StepsToParse(std::string_view source) {
  constexpr size_t kStepsPerByte = 200, kStepsPerProperty = 50'000;
  size_t steps = kStepsPerByte * source.size();
  for (size_t i = 1; i < source.size(); ++i) {
    if (source[i - 1] == '\\' && absl::ascii_tolower(source[i]) == 'p') steps += kStepsPerProperty;
  }
  return steps;
}

CountRange LengthsOf(const RegexTree& tree) {
  if (tree.kind == RegexTree::kChars) return {1, 1};
  CountRange total{tree.kind == RegexTree::kChoice ? kUnlimited : 0, 0};
  for (const RegexTree& part : tree.parts) {
    const CountRange one = LengthsOf(part);
    if (tree.kind == RegexTree::kRepeat) {
      total = {SaturatingProduct(one.min, tree.count.min),
               SaturatingProduct(one.max, tree.count.max)};
    } else if (tree.kind == RegexTree::kChoice) {
      total = {std::min(total.min, one.min), std::max(total.max, one.max)};
    } else {
      total = {SaturatingSum(total.min, one.min), SaturatingSum(total.max, one.max)};
    }
  }
  return total;
}

}  // namespace chorus::schema
