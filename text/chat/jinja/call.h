// A call to a filter, test, method or function: its arguments, and the render that it belongs to.
#pragma once

#include <array>
#include <ctime>
#include <deque>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "text/chat/jinja/dict.h"
#include "text/chat/jinja/value.h"

namespace chorus::jinja {

// What one render owns. It outlives all of the render's values.
struct Context {
  Budget budget;
  std::deque<Dict> namespaces;
  std::tm now = {};
  int filter_depth = 0;  // `map` can apply `map`
  bool strict = false;
};

struct Call {
  // One pointer for each parameter, null if it was not given. The first `required` must be. An
  // empty name makes a parameter positional only.
  template <typename... Names>
  std::array<const Value*, sizeof...(Names)> Bind(size_t required, const Names&... names) const {
    std::array<const Value*, sizeof...(Names)> bound = {};
    BindInto(required, std::array<std::string_view, sizeof...(Names)>{names...}, bound);
    return bound;
  }

  void ExpectNoArguments() const { BindInto(0, {}, {}); }
  void ExpectNoKeywords() const;
  void BindInto(size_t required, std::span<const std::string_view> names,
                std::span<const Value*> bound) const;

  Budget& budget() const { return context.budget; }

  Context& context;
  std::string_view name;
  Value self;  // what a filter or test is applied to, or a method's object
  std::vector<Value> positional;
  std::vector<std::pair<Value, Value>> keywords;  // the names are strings
};

// For optional arguments.
inline bool IsGiven(const Value* argument) { return argument && !argument->is(Kind::kNone); }
inline bool IsTrue(const Value* argument) { return argument && argument->IsTrue(); }
inline Integer IntegerOr(const Value* argument, Integer fallback) {
  return argument ? argument->RequireInteger() : fallback;
}

struct Builtin {
  std::string_view name;
  Value (*run)(const Call&) = nullptr;  // null for one that Python has and we don't
};

// Null if `table` has no such name.
const Builtin* FindBuiltin(std::span<const Builtin> table, std::string_view name);

// A global function, or a method bound to its object.
struct Function {
  static Value Make(const Builtin& builtin, const Value& self, Budget& budget);

  Builtin builtin;
  Value self;
  MemoryCharge charge;
};

}  // namespace chorus::jinja
