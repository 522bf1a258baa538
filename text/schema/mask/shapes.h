// Merges a schema's nodes into shapes: unions of the few forms of value that XGrammar knows.
#pragma once

#include <variant>

#include "text/schema/mask/context.h"
#include "text/schema/node.h"

namespace chorus::schema {

using ShapeId = int;  // an index into the list of shapes
inline constexpr ShapeId kNoShape = -1;

// A schema for XGrammar that has no other shape in it.
struct LeafForm {
  Json schema;
};

// Just these values.
struct ValuesForm {
  std::vector<Json> values;
};

struct ArrayForm {
  std::vector<ShapeId> prefix;
  ShapeId rest = kNoShape;
  CountRange count;
};

struct ObjectForm {
  struct Property {
    std::string name;
    ShapeId value;
    bool is_required;
  };
  std::vector<Property> properties;
  std::vector<std::pair<std::string, ShapeId>>
      patterns;                     // in XGrammar's dialect; never with other_values
  ShapeId other_keys = kNoShape;    // any key, if there is none
  ShapeId other_values = kNoShape;  // no other key, if there is none
  CountRange count;
};

using Form = std::variant<LeafForm, ValuesForm, ArrayForm, ObjectForm>;

// It may turn out to have no value at all, even if it has forms.
struct Shape {
  std::vector<Form> forms;
  // A schema such as {"minLength": 3} is surely meant for strings, although null satisfies it.
  // Such other values are here, and are used only if it would otherwise have none.
  std::vector<Form> last_resorts;
};

// The first shape is the root's.
absl::StatusOr<std::vector<Shape>> BuildShapes(const Node& root, MaskContext& context);

}  // namespace chorus::schema
