// Sums, stores and prints a struct of counters through a table of them, so that a new counter needs
// only its member and its line in that table.
#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string_view>

namespace chorus {

template <typename Struct>
struct Counter {
  std::string_view name;  // in JSON
  int64_t Struct::* member;
};

// A struct whose static function counters() gives that table.
template <typename T>
concept Counters = std::same_as<typename decltype(T::counters())::value_type, Counter<T>>;

template <Counters T>
T& operator+=(T& sum, const T& more) {
  for (const Counter<T>& counter : T::counters()) sum.*counter.member += more.*counter.member;
  return sum;
}

// Appends the values to a repeated field of a protobuf message, from the table's entry `first` on.
template <Counters T, typename Field>
void PackCounters(const T& counts, Field& field, size_t first = 0) {
  const auto table = T::counters();
  field.Reserve(field.size() + static_cast<int>(table.size() - first));
  for (const Counter<T>& counter : std::span(table).subspan(first))
    field.Add(counts.*counter.member);
}

// Counters that `values` lacks are 0, and values beyond the table are dropped.
template <Counters T>
T UnpackCounters(std::span<const int64_t> values) {
  T counts;
  const auto table = T::counters();
  for (size_t i = 0; i < table.size() && i < values.size(); ++i)
    counts.*table[i].member = values[i];
  return counts;
}

template <Counters T, typename JsonObject>
void WriteCounters(const T& counts, JsonObject& object) {
  for (const Counter<T>& counter : T::counters()) object[counter.name] = counts.*counter.member;
}

// Counters that `object` lacks are 0.
template <Counters T, typename JsonObject>
T ReadCounters(const JsonObject& object) {
  T counts;
  for (const Counter<T>& counter : T::counters())
    counts.*counter.member = object.value(counter.name, int64_t{0});
  return counts;
}

}  // namespace chorus
