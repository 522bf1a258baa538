#include "text/chat/jinja/access.h"
#include "text/chat/jinja/arithmetic.h"
#include "text/chat/jinja/builtins.h"
#include "text/chat/jinja/formatting.h"
#include "text/chat/jinja/iteration.h"
#include "text/chat/jinja/printing.h"
#include "text/chat/jinja/string_operations.h"

namespace chorus::jinja {
namespace {

Value SelfAsString(const Call& call) { return ToString(call.self, call.budget()); }

Value String(const Call& call) {
  call.ExpectNoArguments();
  return SelfAsString(call);
}

Value Safe(const Call& call) { return String(call).WithMarkup(true); }
Value Escape(const Call& call) { return EscapeHtml(String(call), call.budget()); }

Value ForceEscape(const Call& call) {
  return EscapeHtml(String(call).WithMarkup(false), call.budget());
}

template <LetterCase kCase>
Value InCase(const Call& call) {
  return ChangeCase(String(call), kCase, call.budget());
}

// Unlike str.title, a word here starts only after a space, a hyphen or an opening bracket.
Value Title(const Call& call) {
  const Value string = String(call);
  const auto separates = [](std::string_view character) {
    return IsSpace(character) || character.find_first_of("-({[<") == 0;
  };
  TextBuilder out(call.budget());
  for (std::string_view rest = string.text(); !rest.empty();) {
    const std::string_view first = TakeCharacter(rest);
    AppendInCase(LetterCase::kUpper, first, out);
    if (separates(first)) continue;
    const std::string_view tail = rest;
    for (std::string_view next = rest; !next.empty() && !separates(TakeCharacter(next));) {
      rest = next;
    }
    AppendInCase(LetterCase::kLower, tail.substr(0, tail.size() - rest.size()), out);
  }
  return std::move(out).Finish();
}

Value Trim(const Call& call) {
  const auto [characters] = call.Bind(0, "chars");
  return Strip(SelfAsString(call), Side::kBoth, characters, call.budget());
}

Value ReplaceFilter(const Call& call) {
  const auto [old_text, new_text, limit] = call.Bind(2, "old", "new", "count");
  Budget& budget = call.budget();
  return Replace(SelfAsString(call).WithMarkup(false), ToString(*old_text, budget).text(),
                 ToString(*new_text, budget).text(), IsGiven(limit) ? limit->RequireInteger() : -1,
                 budget);
}

Value Center(const Call& call) {
  const auto [width] = call.Bind(0, "width");
  return Pad(SelfAsString(call), Side::kBoth, IntegerOr(width, 80), " ", call.budget());
}

// An indent is given as text or as a number of spaces.
Value Indentation(const Value& width, Budget& budget) {
  return width.is_string() ? width : Apply(Operator::kMultiply, Value::Borrow(" "), width, budget);
}

Value Indent(const Call& call) {
  const auto [width, first, blank] = call.Bind(0, "width", "first", "blank");
  Budget& budget = call.budget();
  const Value indentation = Indentation(width ? *width : Value::Int(4), budget);
  call.self.RequireText();
  if (indentation.is_markup() && !call.self.is_markup()) FailUnsupported("an indent marked safe");
  const Value lines = SplitLines(call.self.Append("\n", budget), /*keep_ends=*/false, budget);
  TextBuilder out(budget);
  for (size_t i = 0; i < lines.items().size(); ++i) {
    const std::string_view line = lines.items()[i].text();
    if (i > 0) out.Append("\n");
    if (i == 0 ? IsTrue(first) : IsTrue(blank) || !line.empty()) out.Append(indentation.text());
    out.Append(line);
  }
  return std::move(out).Finish().WithMarkup(call.self.is_markup());
}

Value TruncateText(const Call& call) {
  const auto [length, kill_words, end, leeway] =
      call.Bind(0, "length", "killwords", "end", "leeway");
  Budget& budget = call.budget();
  const Value ending = end ? *end : Value::Borrow("...");
  const Integer limit = IntegerOr(length, 255);
  const Integer kept = limit - Length(ending, budget);
  const Integer slack = IsGiven(leeway) ? leeway->RequireInteger() : 5;
  if (kept < 0 || slack < 0) Fail("the length or the leeway of 'truncate' is too small");
  if (Length(call.self, budget) <= limit + slack) return call.self;
  Value head = GetSlice(call.self, Value::None(), Value::Int(kept), Value::None(), budget);
  if (!IsTrue(kill_words)) {
    const std::string_view text = head.RequireText();
    head = head.Substring(text.substr(0, FindLastText(text, " ", budget)));
  }
  return Apply(Operator::kAdd, head, ending, budget);
}

Value WordCount(const Call& call) {
  const Value string = String(call);
  call.budget().Spend(string.text().size());
  Integer words = 0;
  bool in_word = false;
  for (std::string_view rest = string.text(); !rest.empty();) {
    const char32_t next = CodePoint(TakeCharacter(rest));
    const bool is_word = next == '_' || IsLetter(next) || IsDecimal(next) || IsOtherNumber(next);
    if (is_word && !in_word) ++words;
    in_word = is_word;
  }
  return Value::Int(words);
}

Value Format(const Call& call) {
  Budget& budget = call.budget();
  if (call.keywords.empty()) {
    const Value arguments = Value::Sequence(Kind::kTuple, call.positional, budget);
    return FormatPercent(SelfAsString(call), arguments, budget);
  }
  if (!call.positional.empty()) Fail("'format' takes positional or keyword arguments, not both");
  auto arguments = std::make_shared<Dict>(budget);
  for (const auto& [keyword, value] : call.keywords) arguments->Set(keyword, value);
  return FormatPercent(SelfAsString(call), Value::FromDict(std::move(arguments)), budget);
}

// transformers' own filter, whose first argument is not Jinja's.
Value Json(const Call& call) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      call.Bind(0, "ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style = {.ensure_ascii = IsTrue(ensure_ascii), .sort_keys = IsTrue(sort_keys)};
  Value indentation;
  if (IsGiven(indent) && !call.self.is_string()) {
    indentation = Indentation(*indent, call.budget());
    style.indent = indentation.text();
    style.item_separator = ",";
  }
  Value pair;
  if (IsGiven(separators)) {
    pair = Iterate(*separators, call.budget());
    if (pair.items().size() != 2) Fail("'separators' must be a pair of strings");
    style.item_separator = pair.items()[0].RequireText();
    style.key_separator = pair.items()[1].RequireText();
  }
  return ToJson(call.self, style, call.budget());
}

Value Default(const Call& call) {
  const auto [fallback, if_false] = call.Bind(0, "default_value", "boolean");
  const bool missing = IsTrue(if_false) ? !call.self.IsTrue() : call.self.is(Kind::kUndefined);
  if (!missing) return call.self;
  return fallback ? *fallback : Value::Borrow("");
}

Value Attribute(const Call& call) {
  const auto [name] = call.Bind(1, "name");
  name->RequireText();
  return FindAttribute(call.self, *name, call.budget()).value_or(Value::Undefined(*name));
}

constexpr auto kFilters = std::to_array<Builtin>({
    {"string", String},
    {"safe", Safe},
    {"escape", Escape},
    {"e", Escape},
    {"forceescape", ForceEscape},
    {"lower", InCase<LetterCase::kLower>},
    {"upper", InCase<LetterCase::kUpper>},
    {"capitalize", InCase<LetterCase::kCapitalized>},
    {"title", Title},
    {"trim", Trim},
    {"replace", ReplaceFilter},
    {"center", Center},
    {"indent", Indent},
    {"truncate", TruncateText},
    {"wordcount", WordCount},
    {"format", Format},
    {"tojson", Json},
    {"default", Default},
    {"d", Default},
    {"attr", Attribute},
});

}  // namespace

const Builtin* FindFilter(std::string_view name) {
  for (const auto table :
       {std::span<const Builtin>(kFilters), SequenceFilters(), NumberFilters()}) {
    if (const Builtin* filter = FindBuiltin(table, name)) return filter;
  }
  return nullptr;
}

}  // namespace chorus::jinja
