#include "text/chat/jinja/string_operations.h"

#include <algorithm>

#include "text/chat/jinja/call.h"
#include "text/chat/jinja/iteration.h"

namespace chorus::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

Value FinishLike(const Value& string, TextBuilder& out) {
  return std::move(out).Finish().WithMarkup(string.is_markup());
}

void AddPiece(const Value& string, std::string_view piece, std::vector<Value>& pieces,
              Budget& budget) {
  budget.RequireMemory(pieces.size() + 1, 2 * sizeof(Value));
  pieces.push_back(string.Substring(piece));
}

// Removes and returns the word at one end of `text`.
std::string_view TakeWord(std::string_view& text, bool from_right) {
  const std::string_view whole = text;
  for (std::string_view rest = text; !rest.empty(); text = rest) {
    if (IsSpace(from_right ? TakeLastCharacter(rest) : TakeCharacter(rest))) break;
  }
  return from_right ? whole.substr(text.size()) : whole.substr(0, whole.size() - text.size());
}

bool IsLineBreak(char32_t code_point) {
  return (code_point >= '\n' && code_point <= '\r') || (code_point >= 0x1C && code_point <= 0x1E) ||
         code_point == 0x85 || code_point == 0x2028 || code_point == 0x2029;
}

}  // namespace

Value Strip(const Value& string, Side side, const Value* characters, Budget& budget) {
  const bool spaces = !IsGiven(characters);
  const std::string_view set = spaces ? "" : characters->RequireText();
  std::string_view text = string.text();
  const auto strip_end = [&](std::string_view (*take)(std::string_view&)) {
    for (std::string_view rest = text; !rest.empty(); text = rest) {
      const std::string_view character = take(rest);
      budget.SpendOnText(set.size());
      if (spaces ? !IsSpace(character) : set.find(character) == kNotFound) break;
    }
  };
  if (side != Side::kRight) strip_end(TakeCharacter);
  if (side != Side::kLeft) strip_end(TakeLastCharacter);
  return string.Substring(text);
}

Value ChangeCase(const Value& string, LetterCase letter_case, Budget& budget) {
  TextBuilder out(budget);
  AppendInCase(letter_case, string.text(), out);
  return FinishLike(string, out);
}

Value Replace(const Value& string, std::string_view old_text, std::string_view new_text,
              Integer limit, Budget& budget) {
  std::string_view rest = string.text();
  TextBuilder out(budget);
  for (; limit != 0; --limit) {
    const size_t at = FindText(rest, old_text, budget);
    if (at == kNotFound) break;
    out.Append(rest.substr(0, at));
    out.Append(new_text);
    rest.remove_prefix(at + old_text.size());
    if (old_text.empty()) {
      if (rest.empty()) break;
      out.Append(TakeCharacter(rest));
    }
  }
  out.Append(rest);
  return FinishLike(string, out);
}

Value Split(const Value& string, const Value* separator, Integer limit, bool from_right,
            Budget& budget) {
  std::string_view rest = string.text();
  std::vector<Value> pieces;
  if (IsGiven(separator)) {
    const std::string_view mark = separator->RequireText();
    if (mark.empty()) Fail("empty separator");
    for (; limit != 0; --limit) {
      const size_t at = (from_right ? FindLastText : FindText)(rest, mark, budget);
      if (at == kNotFound) break;
      const std::string_view before = rest.substr(0, at);
      const std::string_view after = rest.substr(at + mark.size());
      AddPiece(string, from_right ? after : before, pieces, budget);
      rest = from_right ? before : after;
    }
    AddPiece(string, rest, pieces, budget);
  } else {
    budget.SpendOnText(rest.size());
    const auto skip_space = from_right ? StripTrailingSpace : StripLeadingSpace;
    for (rest = skip_space(rest); limit != 0 && !rest.empty(); rest = skip_space(rest), --limit) {
      AddPiece(string, TakeWord(rest, from_right), pieces, budget);
    }
    if (!rest.empty()) AddPiece(string, rest, pieces, budget);
  }
  if (from_right) std::ranges::reverse(pieces);
  return Value::List(std::move(pieces), budget);
}

Value SplitLines(const Value& string, bool keep_ends, Budget& budget) {
  budget.SpendOnText(string.text().size());
  std::vector<Value> lines;
  for (std::string_view rest = string.text(); !rest.empty();) {
    const std::string_view start = rest;
    size_t length = 0;
    while (!rest.empty()) {
      const std::string_view character = TakeCharacter(rest);
      if (character == "\r" && rest.starts_with('\n')) rest.remove_prefix(1);
      if (IsLineBreak(CodePoint(character))) break;
      length += character.size();
    }
    AddPiece(string, start.substr(0, keep_ends ? start.size() - rest.size() : length), lines,
             budget);
  }
  return Value::List(std::move(lines), budget);
}

Value Pad(const Value& string, Side side, Integer width, std::string_view fill, Budget& budget) {
  if (CountCharacters(fill) != 1) Fail("the fill must be exactly one character");
  const Integer padding = std::max<Integer>(0, width - Length(string, budget));
  Integer left = side == Side::kLeft ? padding : 0;
  if (side == Side::kBoth) left = padding / 2 + (padding & width & 1);
  TextBuilder out(budget);
  out.Repeat(fill, left);
  out.Append(string.text());
  out.Repeat(fill, padding - left);
  return FinishLike(string, out);
}

bool IsAllInCase(const Value& string, bool upper, Budget& budget) {
  budget.Spend(string.text().size());
  bool seen = false;
  for (std::string_view rest = string.text(); !rest.empty();) {
    const char32_t code_point = CodePoint(TakeCharacter(rest));
    if (!IsCased(code_point)) continue;
    if (!(upper ? IsUpper(code_point) : IsLower(code_point))) return false;
    seen = true;
  }
  return seen;
}

}  // namespace chorus::jinja
