// `a.b`, `a[b]` and `a[b:c:d]` as Jinja's immutable sandbox evaluates them.
#pragma once

#include <optional>

#include "text/chat/jinja/value.h"

namespace chorus::jinja {

// Python's getattr alone. `name` is a string.
std::optional<Value> FindAttribute(const Value& object, const Value& name, Budget& budget);

// An attribute, else an item, else undefined.
Value GetAttribute(const Value& object, const Value& name, Budget& budget);

// An item, else an attribute, else undefined.
Value GetItem(const Value& object, const Value& key, Budget& budget);

// A bound that was left out is None.
Value GetSlice(const Value& object, const Value& start, const Value& stop, const Value& step,
               Budget& budget);

}  // namespace chorus::jinja
