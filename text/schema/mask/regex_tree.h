// Parses a `pattern` into a tree that a mask can follow.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "text/schema/node.h"

namespace chorus::schema {

inline constexpr char32_t kLastCodePoint = 0x10FFFF;

class CharSet {
 public:
  using Range = std::pair<char32_t, char32_t>;  // both ends are in it

  CharSet() = default;
  CharSet(std::initializer_list<Range> ranges);

  void Add(const CharSet& other);
  CharSet Complement() const;
  CharSet Intersection(const CharSet& other) const;
  int64_t size() const;
  bool empty() const { return ranges_.empty(); }
  const std::vector<Range>& ranges() const { return ranges_; }  // sorted, and apart

 private:
  void JoinNeighbours();

  std::vector<Range> ranges_;
};

struct RegexTree {
  enum Kind { kSequence, kChoice, kRepeat, kChars, kStart, kEnd };

  Kind kind = kSequence;  // which with no parts is the empty text
  std::vector<RegexTree> parts;
  CharSet chars;
  CountRange count;  // of a kRepeat's one part

  static RegexTree Chars(CharSet chars) { return {.kind = kChars, .chars = std::move(chars)}; }
  static RegexTree Repeat(RegexTree part, CountRange count);
  static RegexTree AnyText() { return Repeat(Chars({{0, kLastCodePoint}}), {}); }
};

// The whole texts in which a search for `source` succeeds. The tree has no kStart or kEnd.
// `source` is one that SearchPattern took. What a mask cannot follow, such as a lookahead, is left
// out, which clears `is_exact`. Gives nothing if it cannot tell what the pattern means.
std::optional<RegexTree> ParseSearchPattern(std::string_view source, bool& is_exact);

// About the work of that, for MaskContext.
size_t StepsToParse(std::string_view source);

// The least and the greatest length of a match, in characters.
CountRange LengthsOf(const RegexTree& tree);

}  // namespace chorus::schema
