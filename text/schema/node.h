// One subschema, with its references resolved and the spellings of all drafts made into one.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "text/schema/formats.h"
#include "text/schema/search_pattern.h"
#include "text/schema/values.h"

namespace chorus::schema {

inline constexpr int64_t kUnlimited = INT64_MAX;

struct CountRange {
  int64_t min = 0;
  int64_t max = kUnlimited;

  bool Holds(int64_t count) const { return min <= count && count <= max; }
  bool IsEverything() const { return min == 0 && max == kUnlimited; }
  void Intersect(const CountRange& other) {
    min = std::max(min, other.min);
    max = std::min(max, other.max);
  }
};

struct Bound {
  const Json* number;
  bool is_upper;
  bool is_exclusive;

  const char* keyword() const {
    if (is_upper) return is_exclusive ? "exclusiveMaximum" : "maximum";
    return is_exclusive ? "exclusiveMinimum" : "minimum";
  }
};

// `enum` or `const`.
struct Choices {
  const char* keyword;
  std::vector<const Json*> values;
  absl::flat_hash_set<std::string> keys;  // EqualityKey of each
};

// A null pointer stands for a keyword that is absent. Values and names point into the document.
struct Node {
  // Null for a node that was made up, not read.
  const Json* source = nullptr;

  Types types = kAnyType;    // none for the schema `false`
  bool names_types = false;  // has `type`, even if that allows all
  bool is_draft4 = false;    // in which 1.0 is no integer
  std::vector<Choices> choices;

  std::vector<Bound> bounds;
  const Json* multiple_of = nullptr;

  CountRange length;
  const SearchPattern* pattern = nullptr;
  const Format* format = nullptr;

  std::vector<const Node*> prefix_items;
  const Node* items = nullptr;  // those after the prefix
  const Node* unevaluated_items = nullptr;
  CountRange item_count;
  bool unique_items = false;
  const Node* contains = nullptr;
  CountRange contains_count{.min = 1};
  bool contains_evaluates = false;  // for unevaluatedItems, since 2020-12

  bool lists_properties = false;  // has `properties`, even if empty
  std::vector<std::string_view> property_order;
  absl::flat_hash_map<std::string_view, const Node*> properties;
  std::vector<std::pair<const SearchPattern*, const Node*>> pattern_properties;
  const Node* additional_properties = nullptr;
  const Node* unevaluated_properties = nullptr;
  const Node* property_names = nullptr;
  std::vector<std::string_view> required;
  CountRange property_count;

  // These apply to the value itself, not to a part of it.
  std::vector<const Node*> all_of;  // with the target of $ref
  std::vector<const Node*> any_of;
  std::vector<const Node*> one_of;
  const Node* negated = nullptr;
  const Node* condition = nullptr;
  const Node* then = nullptr;
  const Node* otherwise = nullptr;
  struct Dependent {
    const char* keyword;
    std::string_view key;
    const Node* schema;  // of an object that has the key
  };
  std::vector<Dependent> dependents;

  bool is_referenced = false;  // so the same value may reach it by many paths

  void AddProperty(std::string_view name, const Node* schema) {
    property_order.push_back(name);
    properties[name] = schema;
  }

  // The types that it has keywords for, as `minimum` is one for numbers.
  Types ConstrainedTypes() const;
  // The nodes that apply to the value itself.
  std::vector<const Node*> InPlace() const;
};

// Owns the nodes of a schema. They stay in place when it is moved.
struct NodeGraph {
  std::deque<Node> nodes;  // the root is the first
  std::deque<SearchPattern> patterns;
  std::vector<std::string> notices;
};

}  // namespace chorus::schema
