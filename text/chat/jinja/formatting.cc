#include "text/chat/jinja/formatting.h"

#include <algorithm>

#include "text/chat/jinja/access.h"
#include "text/chat/jinja/arithmetic.h"
#include "text/chat/jinja/format_spec.h"
#include "text/chat/jinja/printing.h"
#include "text/chat/jinja/unicode.h"

namespace chorus::jinja {
namespace {

bool IsOneOf(char type, std::string_view types) { return types.find(type) != types.npos; }

// Removes and returns all of `text` before the first of `stops`.
std::string_view TakeUntil(std::string_view& text, std::string_view stops) {
  const std::string_view taken = text.substr(0, text.find_first_of(stops));
  text.remove_prefix(taken.size());
  return taken;
}

// Reads what follows the percent sign and the key.
FormatSpec TakePercentSpec(std::string_view& text) {
  FormatSpec spec;
  bool zero = false;
  while (const char flag = TakeOneOf(text, "-+ #0")) {
    if (flag == '-') spec.align = '<';
    if (flag == '+' || (flag == ' ' && spec.sign == 0)) spec.sign = flag;
    spec.alternate |= flag == '#';
    zero |= flag == '0';
  }
  spec.width = TakeCount(text).value_or(0);
  if (TakeOneOf(text, ".")) spec.precision = TakeCount(text).value_or(0);
  if (TakeOneOf(text, "*")) FailUnsupported("'*' in a format");
  TakeOneOf(text, "hlL");
  if (TakeOneOf(text, "a")) FailUnsupported("the format '%a'");
  spec.type = TakeOneOf(text, "srcdiuoxXeEfFgG");
  if (spec.type == 0) Fail("invalid conversion after '%' in a format");
  if (zero && spec.align != '<' && !IsOneOf(spec.type, "src")) {
    spec.fill = "0";
    spec.align = '=';
  }
  return spec;
}

void AppendPercentField(const Value& value, FormatSpec spec, bool escape, TextBuilder& out) {
  Budget& budget = out.budget();
  if (IsOneOf(spec.type, "sr")) {
    const Value text = spec.type == 'r' ? ToRepr(value, budget) : ToString(value, budget);
    return AppendFormattedText((escape ? EscapeHtml(text, budget) : text).text(), spec, out);
  }
  value.RequireDefined();
  if (escape && (!value.is_number() || IsOneOf(spec.type, "coxX"))) {
    FailUnsupported("this conversion in a format marked safe");
  }
  if (spec.type == 'c' && value.is_string() && CountCharacters(value.text()) == 1) {
    spec.precision.reset();
    return AppendFormattedText(value.text(), spec, out);
  }
  if (!value.is_number()) Fail("the format needs a number, not ", value.TypeName());
  if (IsOneOf(spec.type, "eEfFgG")) return AppendFormattedFloat(value.number(), spec, out);
  const bool truncates = value.is(Kind::kFloat) && IsOneOf(spec.type, "diu");
  AppendFormattedInteger((truncates ? Truncate(value.number()) : value).RequireInteger(), spec,
                         out);
}

// Python's format(value, spec).
void AppendBraceField(const Value& value, std::string_view spec_text, TextBuilder& out) {
  if (spec_text.empty()) return AppendStr(value, out);
  const FormatSpec spec = FormatSpec::Parse(spec_text, value.is_number());
  if (!value.is_number()) return AppendFormattedText(value.RequireText(), spec, out);
  if (IsOneOf(spec.type, "eEfFgG%") || (spec.type == 0 && value.is(Kind::kFloat))) {
    return AppendFormattedFloat(value.number(), spec, out);
  }
  if (spec.precision || (spec.type == 'c' && (spec.sign || spec.alternate || spec.grouping))) {
    Fail("invalid format specification '", spec_text, "' for an integer");
  }
  AppendFormattedInteger(value.RequireInteger(), spec, out);
}

class BraceFormatter {
 public:
  explicit BraceFormatter(const Call& call) : call_(call), budget_(call.budget()) {}

  Value Expand(std::string_view format, bool nested) {
    budget_.SpendOnText(format.size());
    TextBuilder out(budget_);
    while (true) {
      out.Append(TakeUntil(format, "{}"));
      if (format.empty()) return std::move(out).Finish();
      if (format.starts_with("{{") || format.starts_with("}}")) {
        out.Append(format.substr(0, 1));
        format.remove_prefix(2);
      } else {
        AppendField(TakeField(format), nested, out);
      }
    }
  }

 private:
  static std::string_view TakeField(std::string_view& format) {
    int open = 0;
    for (size_t i = 0; i < format.size() && format[0] == '{'; ++i) {
      open += format[i] == '{' ? 1 : (format[i] == '}' ? -1 : 0);
      if (open > 0) continue;
      const std::string_view field = format.substr(1, i - 1);
      format.remove_prefix(i + 1);
      return field;
    }
    Fail("unmatched brace in a format");
  }

  void AppendField(std::string_view field, bool nested, TextBuilder& out) {
    Value value = TakeValue(field);
    if (TakeOneOf(field, "!")) {
      if (TakeOneOf(field, "a")) FailUnsupported("the conversion '!a'");
      const char conversion = TakeOneOf(field, "sr");
      if (conversion == 0) Fail("invalid conversion after '!' in a format");
      value = conversion == 'r' ? ToRepr(value, budget_) : ToString(value, budget_);
      value = value.WithMarkup(false);
    }
    if (!field.empty() && !TakeOneOf(field, ":")) Fail("invalid field in a format");
    if (nested && field.find('{') != field.npos) Fail("the fields of a format nest too deeply");
    const Value spec = field.empty() ? Value::Borrow("") : Expand(field, /*nested=*/true);
    if (!call_.self.is_markup()) return AppendBraceField(value, spec.text(), out);
    if (value.is_markup() && spec.IsTrue()) Fail("text marked safe takes no format specification");
    TextBuilder text(budget_);
    AppendBraceField(value, spec.text(), text);
    out.Append(EscapeHtml(std::move(text).Finish().WithMarkup(value.is_markup()), budget_).text());
  }

  // Digits make an index, and anything else a name.
  Value KeyOf(std::string_view text) const {
    std::string_view rest = text;
    const std::optional<size_t> index = TakeCount(rest);
    return index && rest.empty() ? Value::Int(*index) : Value::String(text, budget_);
  }

  Value Argument(std::string_view name) {
    const Value key = name.empty() ? Value::Int(automatic_++) : KeyOf(name);
    if (key.is_string()) {
      budget_.Spend(call_.keywords.size());
      for (const auto& [keyword, value] : call_.keywords) {
        if (keyword.text() == name) return value;
      }
      Fail("the format has no argument '", name, "'");
    }
    numbered_ |= !name.empty();
    if (numbered_ && automatic_ > 0) Fail("a format mixes numbered and unnumbered fields");
    if (key.integer() >= call_.positional.size()) Fail("too few arguments for the format");
    return call_.positional[key.integer()];
  }

  Value TakeValue(std::string_view& field) {
    Value value = Argument(TakeUntil(field, ".[!:"));
    while (const char opener = TakeOneOf(field, ".[")) {
      const std::string_view key = TakeUntil(field, opener == '.' ? ".[!:" : "]");
      if (key.empty() || (opener == '[' && !TakeOneOf(field, "]"))) {
        Fail("invalid field in a format");
      }
      value = opener == '.' ? GetAttribute(value, Value::String(key, budget_), budget_)
                            : GetItem(value, KeyOf(key), budget_);
    }
    return value;
  }

  const Call& call_;
  Budget& budget_;
  size_t automatic_ = 0;
  bool numbered_ = false;
};

}  // namespace

Value FormatPercent(const Value& format, const Value& arguments, Budget& budget) {
  std::span<const Value> unused =
      arguments.is(Kind::kTuple) ? arguments.items() : std::span(&arguments, 1);
  std::string_view rest = format.text();
  budget.SpendOnText(rest.size());
  TextBuilder out(budget);
  for (out.Append(TakeUntil(rest, "%")); TakeOneOf(rest, "%"); out.Append(TakeUntil(rest, "%"))) {
    if (TakeOneOf(rest, "%")) {
      out.Append("%");
      continue;
    }
    const Value* value = nullptr;
    if (TakeOneOf(rest, "(")) {
      const std::string_view key = TakeUntil(rest, ")");
      if (arguments.is(Kind::kDict)) value = arguments.dict().Find(Value::Borrow(key));
      if (!value || !TakeOneOf(rest, ")")) Fail("the format has no argument '", key, "'");
      unused = {};
    } else {
      if (unused.empty()) Fail("too few arguments for the format");
      value = &unused.front();
      unused = unused.subspan(1);
    }
    AppendPercentField(*value, TakePercentSpec(rest), format.is_markup(), out);
  }
  // Python lets anything that might be a mapping go unused.
  const bool may_be_mapping = arguments.is(Kind::kDict) || arguments.is(Kind::kList) ||
                              arguments.is(Kind::kRange) || arguments.is(Kind::kUndefined);
  if (!unused.empty() && !may_be_mapping) Fail("too many arguments for the format");
  return std::move(out).Finish().WithMarkup(format.is_markup());
}

Value FormatBraces(const Call& call) {
  return BraceFormatter(call)
      .Expand(call.self.text(), /*nested=*/false)
      .WithMarkup(call.self.is_markup());
}

}  // namespace chorus::jinja
