#include "text/chat/jinja/builtins.h"
#include "text/chat/jinja/format_spec.h"
#include "text/chat/jinja/iteration.h"
#include "text/chat/jinja/printing.h"

namespace chorus::jinja {
namespace {

Value Range(const Call& call) {
  const auto [first, second, third] = call.Bind(1, "", "", "");
  const Integer start = second ? first->RequireInteger() : 0;
  const Integer stop = (second ? second : first)->RequireInteger();
  const Integer step = IntegerOr(third, 1);
  if (step == 0) Fail("the step of a range cannot be zero");
  const Integer count = std::max<Integer>(0, (stop - start + step - (step > 0 ? 1 : -1)) / step);
  if (count > kMaxRangeLength) {
    FailLimit("a range has more than ", std::to_string(kMaxRangeLength), " elements");
  }
  std::vector<Value> numbers;
  numbers.reserve(count);
  for (Integer i = 0; i < count; ++i) numbers.push_back(Value::Int(start + i * step));
  return Value::Sequence(Kind::kRange, std::move(numbers), call.budget());
}

Value MakeDict(const Call& call) {
  if (call.positional.size() > 1) Fail("too many arguments for '", call.name, "'");
  Budget& budget = call.budget();
  auto dict = std::make_shared<Dict>(budget);
  for (const Value& source : call.positional) {
    source.RequireDefined();
    const Value pairs =
        source.is(Kind::kDict) ? DictItems(source.dict(), budget) : Iterate(source, budget);
    for (const Value& entry : pairs.items()) {
      const Value pair = Iterate(entry, budget);
      if (pair.items().size() != 2) Fail("'", call.name, "' needs pairs of a key and a value");
      dict->Set(pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [keyword, value] : call.keywords) dict->Set(keyword, value);
  return Value::FromDict(std::move(dict));
}

Value NewNamespace(Context& context) {
  return Value::Namespace(context.namespaces.emplace_back(context.budget));
}

Value MakeNamespace(const Call& call) {
  const Value initial = MakeDict(call);
  Value result = NewNamespace(call.context);
  for (size_t i = 0; i < initial.dict().size(); ++i) {
    SetAttribute(result, initial.dict().keys()[i], initial.dict().values()[i]);
  }
  return result;
}

// A joiner's state is a namespace that maps None to the separator, and True too once it was called.
Value CallJoiner(const Call& call) {
  call.ExpectNoArguments();
  Dict& state = call.self.object<Dict>();
  if (state.size() > 1) return state.values()[0];
  state.Set(Value::Bool(true), {});
  return Value::Borrow("");
}

Value MakeJoiner(const Call& call) {
  const auto [separator] = call.Bind(0, "sep");
  const Value state = NewNamespace(call.context);
  state.object<Dict>().Set(Value::None(), separator ? *separator : Value::Borrow(", "));
  return Function::Make({"joiner", CallJoiner}, state, call.budget());
}

Value RaiseException(const Call& call) {
  Fail("the template says: ", ToString(*call.Bind(1, "message")[0], call.budget()).text());
}

// As a datetime with no zone and no fraction of a second.
Value StrftimeNow(const Call& call) {
  constexpr size_t kMaxWidth = 100;
  std::string_view rest = call.Bind(1, "format")[0]->RequireText();
  call.budget().Spend(rest.size());
  TextBuilder out(call.budget());
  for (size_t at = 0; (at = rest.find('%')) != std::string_view::npos;) {
    out.Append(rest.substr(0, at));
    const std::string_view start = rest.substr(at);
    rest = start.substr(1);
    while (TakeOneOf(rest, "_-0^#")) continue;
    if (TakeCount(rest) > kMaxWidth) FailLimit("a width in a time format is too large");
    TakeOneOf(rest, "EO:");
    if (!rest.empty() && rest[0] > ' ' && rest[0] <= '~') rest.remove_prefix(1);
    const std::string directive(start.substr(0, start.size() - rest.size()));
    if (directive == "%f") {
      out.Append("000000");
    } else if (directive != "%z" && directive != "%:z" && directive != "%Z") {
      std::array<char, 2 * kMaxWidth> text;
      out.Append({text.data(),
                  std::strftime(text.data(), text.size(), directive.c_str(), &call.context.now)});
    }
  }
  out.Append(rest);
  return std::move(out).Finish();
}

constexpr auto kFunctions = std::to_array<Builtin>({
    {"range", Range},
    {"dict", MakeDict},
    {"namespace", MakeNamespace},
    {"joiner", MakeJoiner},
    {"raise_exception", RaiseException},
    {"strftime_now", StrftimeNow},
    {"cycler"},
    {"lipsum"},
});

}  // namespace

std::span<const Builtin> GlobalFunctions() { return kFunctions; }

void SetAttribute(const Value& target, const Value& name, Value value) {
  if (!target.is(Kind::kNamespace)) Fail("only a namespace's attributes can be set");
  if (name.is_string() && name.text().starts_with('_')) {
    Fail("the name of a namespace's attribute cannot start with '_': ", name.text());
  }
  target.object<Dict>().Set(name, std::move(value));
}

}  // namespace chorus::jinja
