#include "text/chat/jinja/dict.h"

#include <algorithm>

#include "text/chat/jinja/comparison.h"

namespace chorus::jinja {
namespace {

constexpr size_t kMaxUnindexedSize = 12;

// Equal values hash alike. Collisions cost steps, so they need no defence of their own.
size_t Hash(const Value& value, Budget& budget) {
  budget.SpendOnText(value.is_string() ? value.text().size() : 0);
  if (value.is_string()) return std::hash<std::string_view>()(value.text());
  if (value.is_number()) return std::hash<double>()(value.number());
  size_t hash = 0;
  if (value.has_items()) {
    for (const Value& item : value.items()) hash = hash * 1'000'003 + Hash(item, budget);
  }
  return hash;
}

}  // namespace

bool IsHashable(const Value& value, Budget& budget) {
  if (value.is(Kind::kTuple)) {
    budget.Spend(value.items().size());
    return std::ranges::all_of(value.items(),
                               [&](const Value& item) { return IsHashable(item, budget); });
  }
  return !value.is(Kind::kList) && !value.is(Kind::kDict) && !value.is(Kind::kDictKeys) &&
         !value.is(Kind::kDictItems);
}

Dict::Dict(Budget& budget, size_t expected_size) : charge_(budget) {
  charge_.Add(2 * kObjectOverheadBytes);
  keys_.reserve(expected_size);
  values_.reserve(expected_size);
}

size_t Dict::PositionOf(const Value& key) const {
  Budget& budget = charge_.budget();
  if (!key.is_string() && !IsHashable(key, budget)) {
    Fail("unhashable type: '", key.TypeName(), "'");
  }
  if (!positions_by_hash_.empty()) {
    for (auto [at, end] = positions_by_hash_.equal_range(Hash(key, budget)); at != end; ++at) {
      if (Equal(keys_[at->second], key, budget)) return at->second;
    }
    return size();
  }
  if (key.is_string()) budget.SpendOnText(key.text().size());
  for (size_t i = 0; i < size(); ++i) {
    if (key.is_string() ? keys_[i].is_string() && keys_[i].text() == key.text()
                        : Equal(keys_[i], key, budget)) {
      return i;
    }
  }
  return size();
}

const Value* Dict::Find(const Value& key) const {
  const size_t position = PositionOf(key);
  return position < size() ? &values_[position] : nullptr;
}

void Dict::Set(const Value& key, Value value) {
  inner_depth_ = std::max({inner_depth_, key.depth(), value.depth()});
  if (const size_t position = PositionOf(key); position < size()) {
    values_[position] = std::move(value);
    return;
  }
  charge_.Add(2 * sizeof(Value) + kObjectOverheadBytes);
  keys_.push_back(key);
  values_.push_back(std::move(value));
  if (size() <= kMaxUnindexedSize) return;
  for (size_t i = positions_by_hash_.size(); i < size(); ++i) {
    positions_by_hash_.emplace(Hash(keys_[i], charge_.budget()), i);
  }
}

Value DictItems(const Dict& dict, Budget& budget) {
  std::vector<Value> pairs;
  pairs.reserve(dict.size());
  for (size_t i = 0; i < dict.size(); ++i) {
    pairs.push_back(Value::Pair(dict.keys()[i], dict.values()[i], budget));
  }
  return Value::Sequence(Kind::kDictItems, std::move(pairs), budget);
}

}  // namespace chorus::jinja
