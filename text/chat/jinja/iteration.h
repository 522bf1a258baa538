// Walks over values: Python's iter() and len(), generators, and the `loop` variable.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "text/chat/jinja/value.h"

namespace chorus::jinja {

bool IsIterable(const Value& value);

// A value whose items() are the elements of `iterable`. This uses a generator up.
Value Iterate(const Value& iterable, Budget& budget);

size_t Length(const Value& value, Budget& budget);

// What `map`, `select` and their like return: always true, without a length, and good for one pass.
class Generator {
 public:
  // Runs `produce` at once. As in Python, its error surfaces only when a reader gets that far.
  static Value Make(Budget& budget, const std::function<void(std::vector<Value>&)>& produce);

  // Null at the end.
  const Value* Next();
  Value Drain();

 private:
  Value items_;
  size_t position_ = 0;
  std::optional<Error> error_;
};

// The state of a `for` tag. Its `if` clause runs as late as it can, because the body may change a
// namespace that the clause reads.
class Loop {
 public:
  using Condition = std::function<bool(const Value&)>;

  // `candidates` has items(). `condition` may be empty.
  Loop(Value candidates, Condition condition, Budget& budget);

  // Moves to the next element; false if there is none.
  bool Advance();
  const Value& current() const { return At(passed_ - 1); }
  size_t index0() const { return passed_ - 1; }
  size_t Length();

  // Nothing for a name that is not one of the loop's data attributes.
  std::optional<Value> Attribute(std::string_view name);
  bool Changed(Value value);

  // Drops all that refers to the running tag: a template can keep `loop` in a namespace.
  void End();

 private:
  bool Has(size_t index);
  const Value& At(size_t index) const {
    return candidates_.items()[filtered_ ? accepted_[index] : index];
  }

  Value candidates_;
  Condition condition_;
  const bool filtered_;
  MemoryCharge charge_;
  std::vector<size_t> accepted_;  // positions in candidates_
  size_t tested_ = 0;
  size_t passed_ = 0;
  bool ended_ = false;
  std::optional<Value> last_changed_;
};

}  // namespace chorus::jinja
