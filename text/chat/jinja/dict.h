// Python's dict: hashable keys in the order of insertion. It also holds a namespace's attributes.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "text/chat/jinja/value.h"

namespace chorus::jinja {

bool IsHashable(const Value& value, Budget& budget);

class Dict {
 public:
  explicit Dict(Budget& budget, size_t expected_size = 0);

  // These fail if `key` is not hashable.
  const Value* Find(const Value& key) const;
  void Set(const Value& key, Value value);

  size_t size() const { return keys_.size(); }
  std::span<const Value> keys() const { return keys_; }
  std::span<const Value> values() const { return values_; }
  int inner_depth() const { return inner_depth_; }

 private:
  // size() if there is no such key.
  size_t PositionOf(const Value& key) const;

  MemoryCharge charge_;
  std::vector<Value> keys_;
  std::vector<Value> values_;
  std::unordered_multimap<size_t, size_t> positions_by_hash_;  // empty while the dict is small
  int inner_depth_ = 0;
};

// dict.items().
Value DictItems(const Dict& dict, Budget& budget);

}  // namespace chorus::jinja
