#include "text/chat/jinja/access.h"

#include <algorithm>

#include "text/chat/jinja/builtins.h"
#include "text/chat/jinja/iteration.h"
#include "text/chat/jinja/unicode.h"

namespace chorus::jinja {
namespace {

// The positions first, first + step, … of a slice.
struct Stride {
  Integer first;
  Integer step;
  size_t count;
};

Stride ResolveSlice(Integer length, const Value& start, const Value& stop, const Value& step) {
  const Integer stride = step.is(Kind::kNone) ? 1 : step.RequireInteger();
  if (stride == 0) Fail("slice step cannot be zero");
  const Integer lowest = stride > 0 ? 0 : -1;
  const Integer highest = length + lowest;
  const auto resolve = [&](const Value& bound, Integer fallback) {
    if (bound.is(Kind::kNone)) return fallback;
    const Integer index = bound.RequireInteger();
    return std::clamp(index < 0 ? index + length : index, lowest, highest);
  };
  const Integer first = resolve(start, stride > 0 ? lowest : highest);
  const Integer end = resolve(stop, stride > 0 ? highest : lowest);
  const Integer distance = stride > 0 ? end - first : first - end;
  const Integer count = distance > 0 ? (distance - 1) / (stride > 0 ? stride : -stride) + 1 : 0;
  return {first, stride, static_cast<size_t>(count)};
}

Value SliceString(const Value& string, const Stride& stride, Budget& budget) {
  std::string_view text = string.text();
  if (stride.step == 1) {
    const auto first = static_cast<size_t>(stride.first);
    if (string.is_ascii()) return string.Substring(text.substr(first, stride.count));
    text.remove_prefix(CharacterOffset(text, first));
    return string.Substring(text.substr(0, CharacterOffset(text, stride.count)));
  }
  budget.SpendOnText(text.size());
  const bool forward = stride.step > 0;
  const size_t offset = CharacterOffset(text, stride.first + (forward ? 0 : 1));
  text = forward ? text.substr(offset) : text.substr(0, offset);
  TextBuilder out(budget);
  for (Integer taken = 0, skip = 0; taken < stride.count && !text.empty(); --skip) {
    const std::string_view character = forward ? TakeCharacter(text) : TakeLastCharacter(text);
    if (skip > 0) continue;
    out.Append(character);
    ++taken;
    skip = forward ? stride.step : -stride.step;
  }
  return std::move(out).Finish().WithMarkup(string.is_markup());
}

std::optional<Value> FindItem(const Value& object, const Value& key, Budget& budget) {
  if (object.is(Kind::kDict)) {
    const Value* found = IsHashable(key, budget) ? object.dict().Find(key) : nullptr;
    return found ? std::optional(*found) : std::nullopt;
  }
  if (!key.is_integer() || !(object.is_indexable() || object.is_string())) return std::nullopt;
  const Integer length = Length(object, budget);
  const Integer index = key.integer() < 0 ? key.integer() + length : key.integer();
  if (index < 0 || index >= length) return std::nullopt;
  return object.is_string() ? SliceString(object, {index, 1, 1}, budget) : object.items()[index];
}

}  // namespace

std::optional<Value> FindAttribute(const Value& object, const Value& name, Budget& budget) {
  object.RequireDefined();
  if (object.is(Kind::kNamespace)) {
    const Value* found = object.dict().Find(name);
    return found ? std::optional(*found) : std::nullopt;
  }
  if (object.is(Kind::kLoop)) {
    if (auto attribute = object.object<Loop>().Attribute(name.text())) return attribute;
  }
  if (const Builtin* method = FindMethod(object, name.text())) {
    return Function::Make(*method, object, budget);
  }
  const std::string_view mutating = FindMutatingMethod(object, name.text());
  return mutating.empty() ? std::nullopt : std::optional(Value::Forbidden(mutating));
}

Value GetAttribute(const Value& object, const Value& name, Budget& budget) {
  if (auto attribute = FindAttribute(object, name, budget)) return *std::move(attribute);
  if (auto item = FindItem(object, name, budget)) return *std::move(item);
  return Value::Undefined(name);
}

Value GetItem(const Value& object, const Value& key, Budget& budget) {
  object.RequireDefined();
  if (auto item = FindItem(object, key, budget)) return *std::move(item);
  if (!key.is_string()) return {};
  if (auto attribute = FindAttribute(object, key, budget)) return *std::move(attribute);
  return Value::Undefined(key);
}

Value GetSlice(const Value& object, const Value& start, const Value& stop, const Value& step,
               Budget& budget) {
  object.RequireDefined();
  if (!object.is_string() && !object.is_indexable()) Fail("cannot slice a ", object.TypeName());
  const Stride stride = ResolveSlice(Length(object, budget), start, stop, step);
  if (object.is_string()) return SliceString(object, stride, budget);
  if (stride.step == 1) {
    return object.Subsequence(object.kind(), object.items().subspan(stride.first, stride.count));
  }
  std::vector<Value> items;
  items.reserve(stride.count);
  for (size_t i = 0; i < stride.count; ++i) {
    items.push_back(object.items()[stride.first + stride.step * i]);
  }
  return Value::Sequence(object.kind(), std::move(items), budget);
}

}  // namespace chorus::jinja
