#include <algorithm>

#include "text/chat/jinja/access.h"
#include "text/chat/jinja/builtins.h"
#include "text/chat/jinja/formatting.h"
#include "text/chat/jinja/iteration.h"
#include "text/chat/jinja/printing.h"
#include "text/chat/jinja/string_operations.h"
#include "util/utf8.h"

namespace chorus::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

// Markup escapes the text that its methods bring in.
Value Imported(const Call& call, const Value& text) {
  if (call.self.is_markup()) return EscapeHtml(text, call.budget());
  text.RequireText();
  return text;
}

// The part of the string between a search's optional bounds; nothing if they cross.
std::optional<std::string_view> Window(const Call& call, const Value* start, const Value* end) {
  if (!start) return call.self.text();
  const Value none = Value::None();
  const Value window = GetSlice(call.self, *start, end ? *end : none, none, call.budget());
  const Integer length = Length(call.self, call.budget());
  const auto resolve = [&](const Value* bound, Integer fallback) {
    if (!IsGiven(bound)) return fallback;
    return bound->integer() < 0 ? std::max<Integer>(0, bound->integer() + length)
                                : bound->integer();
  };
  if (resolve(start, 0) > std::min(length, resolve(end, length))) return std::nullopt;
  return window.text();
}

template <Side kSide>
Value StripMethod(const Call& call) {
  const auto [characters] = call.Bind(0, "");
  return Strip(call.self, kSide, characters, call.budget());
}

template <LetterCase kCase>
Value CaseMethod(const Call& call) {
  call.ExpectNoArguments();
  return ChangeCase(call.self, kCase, call.budget());
}

template <Side kSide>
Value SplitMethod(const Call& call) {
  const auto [separator, limit] = call.Bind(0, "sep", "maxsplit");
  return Split(call.self, separator, IntegerOr(limit, -1), kSide == Side::kRight, call.budget());
}

Value SplitLinesMethod(const Call& call) {
  const auto [keep_ends] = call.Bind(0, "keepends");
  return SplitLines(call.self, IsTrue(keep_ends), call.budget());
}

template <Side kSide>
Value Partition(const Call& call) {
  const auto [separator] = call.Bind(1, "");
  separator->RequireText();
  const Value pieces = Split(call.self, separator, 1, kSide == Side::kRight, call.budget());
  const Value empty = call.self.Substring(call.self.text().substr(0, 0));
  std::vector<Value> parts = {empty, empty, empty};
  if (pieces.items().size() == 2) {
    parts = {pieces.items()[0], separator->WithMarkup(call.self.is_markup()), pieces.items()[1]};
  } else {
    parts[kSide == Side::kRight ? 2 : 0] = call.self;
  }
  return Value::Sequence(Kind::kTuple, std::move(parts), call.budget());
}

bool HasAffix(std::string_view text, Side side, std::string_view affix, Budget& budget) {
  budget.SpendOnText(affix.size());
  return side == Side::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side kSide>
Value HasAffixMethod(const Call& call) {
  const auto [affixes, start, end] = call.Bind(1, "", "", "");
  const std::optional<std::string_view> window = Window(call, start, end);
  for (const Value& affix : affixes->is(Kind::kTuple) ? affixes->items() : std::span(affixes, 1)) {
    if (HasAffix(window.value_or(""), kSide, affix.RequireText(), call.budget()) && window) {
      return Value::Bool(true);
    }
  }
  return Value::Bool(false);
}

template <Side kSide>
Value RemoveAffix(const Call& call) {
  const std::string_view affix = call.Bind(1, "")[0]->RequireText();
  const std::string_view text = call.self.text();
  if (!HasAffix(text, kSide, affix, call.budget())) return call.self;
  const size_t start = kSide == Side::kLeft ? affix.size() : 0;
  return call.self.Substring(text.substr(start, text.size() - affix.size()));
}

template <Side kSide>
Value Find(const Call& call) {
  const auto [needle, start, end] = call.Bind(1, "", "", "");
  const std::string_view wanted = needle->RequireText();
  const std::optional<std::string_view> window = Window(call, start, end);
  if (!window) return Value::Int(-1);
  const size_t at =
      (kSide == Side::kLeft ? FindText : FindLastText)(*window, wanted, call.budget());
  if (at == kNotFound) return Value::Int(-1);
  const std::string_view text = call.self.text();
  const Value before = call.self.Substring(text.substr(0, window->data() - text.data() + at));
  return Value::Int(Length(before, call.budget()));
}

template <Side kSide>
Value Index(const Call& call) {
  Value position = Find<kSide>(call);
  if (position.integer() < 0) Fail("substring not found");
  return position;
}

Value Count(const Call& call) {
  const auto [needle, start, end] = call.Bind(1, "", "", "");
  const std::string_view wanted = needle->RequireText();
  std::optional<std::string_view> rest = Window(call, start, end);
  if (!rest) return Value::Int(0);
  if (wanted.empty()) return Value::Int(Length(call.self.Substring(*rest), call.budget()) + 1);
  Integer count = 0;
  for (size_t at = 0; (at = FindText(*rest, wanted, call.budget())) != kNotFound; ++count) {
    rest->remove_prefix(at + wanted.size());
  }
  return Value::Int(count);
}

Value ReplaceMethod(const Call& call) {
  const auto [old_text, new_text, limit] = call.Bind(2, "", "", "");
  return Replace(call.self, old_text->RequireText(), Imported(call, *new_text).text(),
                 IntegerOr(limit, -1), call.budget());
}

Value Join(const Call& call) {
  const Value parts = Iterate(*call.Bind(1, "")[0], call.budget());
  TextBuilder out(call.budget());
  for (size_t i = 0; i < parts.items().size(); ++i) {
    if (i > 0) out.Append(call.self.text());
    out.Append(Imported(call, parts.items()[i]).text());
  }
  return std::move(out).Finish().WithMarkup(call.self.is_markup());
}

template <Side kSide>
Value PadMethod(const Call& call) {
  const auto [width, fill] = call.Bind(1, "", "");
  const Value filler = fill ? Imported(call, *fill) : Value::Borrow(" ");
  return Pad(call.self, kSide, width->RequireInteger(), filler.text(), call.budget());
}

Value ZeroFill(const Call& call) {
  const Integer width = call.Bind(1, "")[0]->RequireInteger();
  const std::string_view text = call.self.text();
  const size_t sign = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  const Value digits =
      Pad(call.self.Substring(text.substr(sign)), Side::kLeft, width - sign, "0", call.budget());
  return call.self.Substring(text.substr(0, sign)).Append(digits.text(), call.budget());
}

template <bool (*kPredicate)(char32_t)>
Value AllCharacters(const Call& call) {
  call.ExpectNoArguments();
  for (std::string_view rest = call.self.text(); !rest.empty();) {
    call.budget().Spend(1);
    if (!kPredicate(CodePoint(TakeCharacter(rest)))) return Value::Bool(false);
  }
  return Value::Bool(call.self.IsTrue());
}

bool IsAlphanumeric(char32_t code_point) {
  return IsLetter(code_point) || IsDecimal(code_point) || IsOtherNumber(code_point);
}

// Python also counts raised, lowered and circled digits.
bool IsDigit(char32_t code_point) {
  constexpr std::u32string_view kOthers = U"⁰¹²³⁴⁵⁶⁷⁸⁹₀₁₂₃₄₅₆₇₈₉⓪①②③④⑤⑥⑦⑧⑨";
  return IsDecimal(code_point) || kOthers.find(code_point) != std::u32string_view::npos;
}

template <bool kUpper>
Value IsInCase(const Call& call) {
  call.ExpectNoArguments();
  return Value::Bool(IsAllInCase(call.self, kUpper, call.budget()));
}

constexpr auto kMethods = std::to_array<Builtin>({
    {"split", SplitMethod<Side::kLeft>},
    {"rsplit", SplitMethod<Side::kRight>},
    {"splitlines", SplitLinesMethod},
    {"partition", Partition<Side::kLeft>},
    {"rpartition", Partition<Side::kRight>},
    {"strip", StripMethod<Side::kBoth>},
    {"lstrip", StripMethod<Side::kLeft>},
    {"rstrip", StripMethod<Side::kRight>},
    {"startswith", HasAffixMethod<Side::kLeft>},
    {"endswith", HasAffixMethod<Side::kRight>},
    {"removeprefix", RemoveAffix<Side::kLeft>},
    {"removesuffix", RemoveAffix<Side::kRight>},
    {"find", Find<Side::kLeft>},
    {"rfind", Find<Side::kRight>},
    {"index", Index<Side::kLeft>},
    {"rindex", Index<Side::kRight>},
    {"count", Count},
    {"replace", ReplaceMethod},
    {"join", Join},
    {"format", FormatBraces},
    {"lower", CaseMethod<LetterCase::kLower>},
    {"upper", CaseMethod<LetterCase::kUpper>},
    {"capitalize", CaseMethod<LetterCase::kCapitalized>},
    {"title", CaseMethod<LetterCase::kTitle>},
    {"ljust", PadMethod<Side::kRight>},
    {"rjust", PadMethod<Side::kLeft>},
    {"center", PadMethod<Side::kBoth>},
    {"zfill", ZeroFill},
    {"isalpha", AllCharacters<IsLetter>},
    {"isalnum", AllCharacters<IsAlphanumeric>},
    {"isdecimal", AllCharacters<IsDecimal>},
    {"isdigit", AllCharacters<IsDigit>},
    {"isspace", AllCharacters<IsPythonSpace>},
    {"islower", IsInCase<false>},
    {"isupper", IsInCase<true>},
    {"casefold"},
    {"encode"},
    {"expandtabs"},
    {"format_map"},
    {"isascii"},
    {"isidentifier"},
    {"isnumeric"},
    {"isprintable"},
    {"istitle"},
    {"maketrans"},
    {"swapcase"},
    {"translate"},
});

}  // namespace

std::span<const Builtin> StringMethods() { return kMethods; }

}  // namespace chorus::jinja
