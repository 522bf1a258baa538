// Flattens the references, unions and intersections of a JSON Schema, as far as types depend on
// them.
#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "util/json.h"

namespace chorus {

// One of the forms that a schema lets a value take. Null is left out, as every column can hold it.
struct SchemaChoice {
  enum Kinds : uint8_t {
    kBool = 1,
    kWhole = 2,
    kFraction = 4,
    kString = 8,
    kArray = 16,
    kObject = 32,
    kNumber = kWhole | kFraction,
    kAll = 63
  };

  bool operator==(const SchemaChoice&) const = default;

  int kinds = kAll;
  // The subschemas that describe its members or items, in the schema's order. All of them apply.
  std::vector<const Json*> parts;
};

// A value takes any one of them. With none, it can only be null.
using SchemaChoices = std::vector<SchemaChoice>;

// What it cannot follow, such as a cycle of references or too many combinations, it takes to allow
// any value. So a result may allow more than the schema does.
class SchemaFlattener {
 public:
  // `root` must outlive the flattener, and the flattener its results.
  explicit SchemaFlattener(const Json& root);

  // `schema` is the root or one of its subschemas.
  SchemaChoices Flatten(const Json& schema, int depth = 0);
  // For a value that must satisfy both.
  SchemaChoices Both(const SchemaChoices& one, const SchemaChoices& other);
  // Adds to `choices` those of `more` that it lacks.
  void Add(const SchemaChoices& more, SchemaChoices& choices);

  // As FindMember, in constant time.
  const Json* Member(const Json& object, std::string_view key) const;

  // Counts work. Once this has returned false, all further subschemas allow any value.
  bool Spend(size_t steps);

 private:
  void Index(const Json& value);
  const Json* Resolve(std::string_view reference) const;
  SchemaChoices OfKeyword(const Json& schema, std::string_view keyword, const Json& value,
                          int depth);
  SchemaChoices OfConstant(const Json& value);

  const Json& root_;
  absl::flat_hash_map<std::pair<const Json*, std::string_view>, const Json*> members_;
  absl::flat_hash_map<std::string, const Json*> named_;  // by $id, or by # and an anchor
  absl::flat_hash_map<const Json*, SchemaChoices> flattened_;
  std::deque<Json> made_;  // schemas that stand for constant arrays and objects
  size_t steps_ = 0;
};

}  // namespace chorus
