// The methods of dicts, lists and `loop`, and the lookup of any value's methods.
#include <algorithm>

#include "text/chat/jinja/builtins.h"
#include "text/chat/jinja/comparison.h"
#include "text/chat/jinja/iteration.h"

namespace chorus::jinja {
namespace {

Value Get(const Call& call) {
  const auto [key, fallback] = call.Bind(1, "", "");
  if (const Value* found = call.self.dict().Find(*key)) return *found;
  return fallback ? *fallback : Value::None();
}

Value Items(const Call& call) {
  call.ExpectNoArguments();
  return DictItems(call.self.dict(), call.budget());
}

Value Keys(const Call& call) {
  call.ExpectNoArguments();
  return Iterate(call.self, call.budget());
}

Value Values(const Call& call) {
  call.ExpectNoArguments();
  return call.self.Subsequence(Kind::kDictValues, call.self.dict().values());
}

// Nothing can change the original, so it serves as its own copy.
Value Copy(const Call& call) {
  call.ExpectNoArguments();
  return call.self;
}

Value FromKeys(const Call& call) {
  const auto [iterable, value] = call.Bind(1, "", "");
  const Value keys = Iterate(*iterable, call.budget());
  auto dict = std::make_shared<Dict>(call.budget());
  for (const Value& key : keys.items()) dict->Set(key, value ? *value : Value::None());
  return Value::FromDict(std::move(dict));
}

Value Count(const Call& call) {
  const Value& wanted = *call.Bind(1, "")[0];
  return Value::Int(std::ranges::count_if(
      call.self.items(), [&](const Value& item) { return Equal(item, wanted, call.budget()); }));
}

Value Index(const Call& call) {
  const auto [wanted, start, stop] = call.Bind(1, "", "", "");
  const Integer length = call.self.items().size();
  const auto resolve = [&](Integer bound) {
    return std::clamp<Integer>(bound < 0 ? bound + length : bound, 0, length);
  };
  const Integer end = resolve(IntegerOr(stop, length));
  for (Integer i = resolve(IntegerOr(start, 0)); i < end; ++i) {
    if (Equal(call.self.items()[i], *wanted, call.budget())) return Value::Int(i);
  }
  Fail("the value is not in the ", call.self.TypeName());
}

Value Cycle(const Call& call) {
  call.ExpectNoKeywords();
  if (call.positional.empty()) Fail("too few arguments for 'cycle'");
  return call.positional[call.self.object<Loop>().index0() % call.positional.size()];
}

Value Changed(const Call& call) {
  call.ExpectNoKeywords();
  Value watched = Value::Sequence(Kind::kTuple, call.positional, call.budget());
  return Value::Bool(call.self.object<Loop>().Changed(std::move(watched)));
}

constexpr auto kDictMethods = std::to_array<Builtin>({{"get", Get},
                                                      {"items", Items},
                                                      {"keys", Keys},
                                                      {"values", Values},
                                                      {"copy", Copy},
                                                      {"fromkeys", FromKeys}});
constexpr auto kDictTypeMethods = std::to_array<Builtin>({{"fromkeys", FromKeys}});
constexpr auto kListMethods =
    std::to_array<Builtin>({{"count", Count}, {"index", Index}, {"copy", Copy}});
constexpr auto kTupleMethods = std::to_array<Builtin>({{"count", Count}, {"index", Index}});
constexpr auto kLoopMethods = std::to_array<Builtin>({{"cycle", Cycle}, {"changed", Changed}});

constexpr auto kMutatingDictMethods =
    std::to_array<std::string_view>({"clear", "pop", "popitem", "setdefault", "update"});
constexpr auto kMutatingListMethods = std::to_array<std::string_view>(
    {"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"});

// Attributes that would read as undefined, and so be misread, if they were not refused.
constexpr auto kOtherAttributes = std::to_array<std::pair<Kind, std::string_view>>({
    {Kind::kInt, "real"},
    {Kind::kInt, "imag"},
    {Kind::kInt, "numerator"},
    {Kind::kInt, "denominator"},
    {Kind::kInt, "bit_length"},
    {Kind::kInt, "is_integer"},
    {Kind::kFloat, "real"},
    {Kind::kFloat, "imag"},
    {Kind::kFloat, "is_integer"},
    {Kind::kFloat, "hex"},
    {Kind::kRange, "start"},
    {Kind::kRange, "stop"},
    {Kind::kRange, "step"},
    {Kind::kMacro, "name"},
    {Kind::kMacro, "arguments"},
});

}  // namespace

const Builtin* FindMethod(const Value& object, std::string_view name) {
  if (object.is(Kind::kDict)) return FindBuiltin(kDictMethods, name);
  if (object.is_string()) return FindBuiltin(StringMethods(), name);
  if (object.is(Kind::kList)) return FindBuiltin(kListMethods, name);
  if (object.is(Kind::kLoop)) return FindBuiltin(kLoopMethods, name);
  if (object.is(Kind::kFunction) && object.object<Function>().builtin.name == "dict") {
    return FindBuiltin(kDictTypeMethods, name);
  }
  if (std::ranges::count(kOtherAttributes, std::pair(object.kind(), name)) > 0) {
    FailUnsupported("the attribute '", name, "' of a ", object.TypeName());
  }
  return object.is_indexable() ? FindBuiltin(kTupleMethods, name) : nullptr;
}

std::string_view FindMutatingMethod(const Value& object, std::string_view name) {
  std::span<const std::string_view> names;
  if (object.is(Kind::kDict)) names = kMutatingDictMethods;
  if (object.is(Kind::kList)) names = kMutatingListMethods;
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? "" : *found;
}

}  // namespace chorus::jinja
