// Jinja's tests: what can follow `is`.
#include "text/chat/jinja/arithmetic.h"
#include "text/chat/jinja/builtins.h"
#include "text/chat/jinja/comparison.h"
#include "text/chat/jinja/iteration.h"
#include "text/chat/jinja/printing.h"
#include "text/chat/jinja/string_operations.h"

namespace chorus::jinja {
namespace {

const Value& Subject(const Call& call) {
  call.ExpectNoArguments();
  return call.self;
}

template <Kind... kKinds>
Value IsKind(const Call& call) {
  const Value& value = Subject(call);
  return Value::Bool((value.is(kKinds) || ...));
}

Value IsDefined(const Call& call) { return Value::Bool(!Subject(call).is(Kind::kUndefined)); }
Value IsIterableTest(const Call& call) { return Value::Bool(IsIterable(Subject(call))); }
Value IsEscaped(const Call& call) { return Value::Bool(Subject(call).is_markup()); }

template <bool kTruth>
Value IsBool(const Call& call) {
  return Value::Bool(Subject(call).IsSameObject(Value::Bool(kTruth)));
}

Value IsSameAs(const Call& call) {
  if (call.self.is_string()) call.budget().SpendOnText(call.self.text().size());
  return Value::Bool(call.self.IsSameObject(*call.Bind(1, "other")[0]));
}

Value HasRemainder(const Call& call, const Value& divisor, int remainder) {
  const Value actual = Apply(Operator::kModulo, call.self, divisor, call.budget());
  return Value::Bool(Equal(actual, Value::Int(remainder), call.budget()));
}

template <int kRemainder>
Value HasParity(const Call& call) {
  call.ExpectNoArguments();
  return HasRemainder(call, Value::Int(2), kRemainder);
}

Value IsDivisibleBy(const Call& call) { return HasRemainder(call, *call.Bind(1, "num")[0], 0); }

template <bool kUpper>
Value IsInCase(const Call& call) {
  return Value::Bool(IsAllInCase(ToString(Subject(call), call.budget()), kUpper, call.budget()));
}

template <Comparison kComparison>
Value Compares(const Call& call) {
  const auto [other] = call.Bind(1, kComparison == Comparison::kIn ? "seq" : "");
  return Value::Bool(Compare(kComparison, call.self, *other, call.budget()));
}

template <const Builtin* (*kFind)(std::string_view)>
Value IsBuiltin(const Call& call) {
  return Value::Bool(Subject(call).is_string() && kFind(call.self.text()) != nullptr);
}

constexpr auto kTests = std::to_array<Builtin>({
    {"defined", IsDefined},
    {"undefined", IsKind<Kind::kUndefined>},
    {"none", IsKind<Kind::kNone>},
    {"boolean", IsKind<Kind::kBool>},
    {"true", IsBool<true>},
    {"false", IsBool<false>},
    {"integer", IsKind<Kind::kInt, Kind::kLongInt>},
    {"float", IsKind<Kind::kFloat>},
    {"number", IsKind<Kind::kBool, Kind::kInt, Kind::kLongInt, Kind::kFloat>},
    {"string", IsKind<Kind::kString>},
    {"mapping", IsKind<Kind::kDict>},
    {"sequence",
     IsKind<Kind::kUndefined, Kind::kString, Kind::kList, Kind::kTuple, Kind::kRange, Kind::kDict>},
    {"iterable", IsIterableTest},
    {"callable", IsKind<Kind::kUndefined, Kind::kFunction, Kind::kMacro, Kind::kLoop>},
    {"escaped", IsEscaped},
    {"sameas", IsSameAs},
    {"odd", HasParity<1>},
    {"even", HasParity<0>},
    {"divisibleby", IsDivisibleBy},
    {"lower", IsInCase<false>},
    {"upper", IsInCase<true>},
    {"filter", IsBuiltin<FindFilter>},
    {"test", IsBuiltin<FindTest>},
    {"in", Compares<Comparison::kIn>},
    {"==", Compares<Comparison::kEqual>},
    {"eq", Compares<Comparison::kEqual>},
    {"equalto", Compares<Comparison::kEqual>},
    {"!=", Compares<Comparison::kNotEqual>},
    {"ne", Compares<Comparison::kNotEqual>},
    {"<", Compares<Comparison::kLess>},
    {"lt", Compares<Comparison::kLess>},
    {"lessthan", Compares<Comparison::kLess>},
    {"<=", Compares<Comparison::kLessOrEqual>},
    {"le", Compares<Comparison::kLessOrEqual>},
    {">", Compares<Comparison::kGreater>},
    {"gt", Compares<Comparison::kGreater>},
    {"greaterthan", Compares<Comparison::kGreater>},
    {">=", Compares<Comparison::kGreaterOrEqual>},
    {"ge", Compares<Comparison::kGreaterOrEqual>},
});

}  // namespace

std::span<const Builtin> Tests() { return kTests; }

}  // namespace chorus::jinja
