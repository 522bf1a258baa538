#include "text/schema/mask/writer.h"

#include <algorithm>

#include "util/status.h"

namespace chorus::schema {
namespace {

// XGrammar's rules for counting keys grow with the square of the keys.
constexpr int64_t kMaxCountedProperties = 40;
// Deeper parts go into $defs, so that the result stays far below kMaxJsonDepth.
constexpr int kMaxInlineDepth = 16;

void Append(Json& object, std::string key, Json value) {
  // Json's own insertion would search for the key.
  object.get_ref<Json::object_t&>().emplace_back(std::move(key), std::move(value));
}

// Tells which shapes have a value that is finite.
class Inhabitance {
 public:
  explicit Inhabitance(const std::vector<Shape>& shapes)
      : has_value_(shapes.size()), needs_last_resorts_(shapes.size()) {
    Spread(shapes);
    needs_last_resorts_ = has_value_;
    needs_last_resorts_.flip();
    Spread(shapes);
  }

  // Those of its forms that have a value.
  std::vector<const Form*> UsableForms(const Shape& shape, ShapeId id) const {
    std::vector<const Form*> usable;
    for (const std::vector<Form>* forms : {&shape.forms, &shape.last_resorts}) {
      for (const Form& form : *forms) {
        if (std::visit([&](const auto& one) { return HasValue(one); }, form))
          usable.push_back(&form);
      }
      if (!needs_last_resorts_[id]) break;
    }
    return usable;
  }

  bool Has(ShapeId id) const { return id != kNoShape && has_value_[id]; }

  CountRange Sizes(const ArrayForm& array) const {
    const auto end = std::ranges::find_if(array.prefix, [&](ShapeId id) { return !Has(id); });
    CountRange sizes = array.count;
    if (end != array.prefix.end() || !Has(array.rest))
      sizes.Intersect({.max = end - array.prefix.begin()});
    return sizes;
  }

  bool HasOthers(const ObjectForm& object) const {
    return Has(object.other_values) && (object.other_keys == kNoShape || Has(object.other_keys));
  }

  // The numbers of keys that it can have, leaving its own limits aside.
  CountRange NaturalSizes(const ObjectForm& object) const {
    CountRange sizes{0, 0};
    for (const ObjectForm::Property& property : object.properties) {
      sizes.min += static_cast<int>(property.is_required);
      sizes.max += static_cast<int>(Has(property.value));
    }
    const auto is_usable = [&](const auto& pattern) { return Has(pattern.second); };
    if (HasOthers(object) || std::ranges::any_of(object.patterns, is_usable))
      sizes.max = kUnlimited;
    return sizes;
  }

 private:
  // A shape comes after the first one that uses it, so going backwards settles most at once. Each
  // further round takes one more step against that order, and so goes a level deeper.
  void Spread(const std::vector<Shape>& shapes) {
    bool changed = true;
    for (int round = 0; changed && round < kMaxShapeDepth; ++round) {
      changed = false;
      for (auto id = static_cast<ShapeId>(shapes.size()); id-- > 0;) {
        if (!has_value_[id] && !UsableForms(shapes[id], id).empty())
          has_value_[id] = changed = true;
      }
    }
  }

  static bool IsReachable(const CountRange& sizes) {
    return sizes.min <= std::min<int64_t>(sizes.max, INT32_MAX);
  }
  static bool HasValue(const LeafForm&) { return true; }
  static bool HasValue(const ValuesForm& form) { return !form.values.empty(); }
  bool HasValue(const ArrayForm& array) const { return IsReachable(Sizes(array)); }
  bool HasValue(const ObjectForm& object) const {
    CountRange sizes = NaturalSizes(object);
    sizes.Intersect(object.count);
    return IsReachable(sizes) && std::ranges::all_of(object.properties, [&](const auto& property) {
             return !property.is_required || Has(property.value);
           });
  }

  std::vector<bool> has_value_;
  std::vector<bool> needs_last_resorts_;
};

// Whether XGrammar, which holds a number as an int64 or a double, would write `value` unchanged.
bool IsWritable(const Json& value) {
  if (value.is_structured()) return std::all_of(value.begin(), value.end(), IsWritable);
  return !value.is_binary() && !(value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX);
}

// XGrammar would write a constant list or object without the spaces that all others have.
Json ConstantSchema(const Json& value, int depth) {
  if (!value.is_structured() || value.empty() || depth >= kMaxInlineDepth / 2)
    return {{"const", value}};
  Json parts = value.is_array() ? Json::array() : Json::object(), keys = Json::array();
  for (auto part = value.begin(); part != value.end(); ++part) {
    if (value.is_array()) {
      parts.push_back(ConstantSchema(*part, depth + 1));
    } else {
      Append(parts, part.key(), ConstantSchema(*part, depth + 1));
      keys.push_back(part.key());
    }
  }
  if (value.is_array())
    return {{"type", "array"},
            {"prefixItems", std::move(parts)},
            {"items", false},
            {"minItems", value.size()}};
  return {{"type", "object"},
          {"properties", std::move(parts)},
          {"required", std::move(keys)},
          {"additionalProperties", false}};
}

// First makes a draft of each shape, in which a number stands for each other draft that it uses.
// Equal drafts are one. Then it puts them together.
class ShapeWriter {
 public:
  ShapeWriter(const std::vector<Shape>& shapes, MaskContext& context)
      : shapes_(shapes), context_(context), inhabitance_(shapes), draft_of_(shapes.size(), kNone) {}

  absl::StatusOr<Json> Write() && {
    if (!inhabitance_.Has(0)) return Invalid("no value satisfies the schema");
    const int root = DraftOf(0);
    if (is_too_deep_) {
      return Invalid("the schema's references lead more than ", kMaxShapeDepth,
                     " properties or items deep");
    }
    Json schema = Assemble(drafts_[root].schema, 0);
    Json definitions = Json::object();
    for (size_t i = 0; i < defined_.size(); ++i)
      Append(definitions, DefinitionName(i), Assemble(drafts_[defined_[i]].schema, 0));
    if (!definitions.empty()) schema["$defs"] = std::move(definitions);
    return schema;
  }

 private:
  static constexpr int kNone = -1, kInProgress = -2;

  struct Draft {
    Json schema;
    int uses = 0;
    bool is_recursive = false;
    int definition = kNone;
  };

  int DraftOf(ShapeId id) {
    if (draft_of_[id] == kInProgress) {
      draft_of_[id] = static_cast<int>(drafts_.size());
      drafts_.push_back({.is_recursive = true});
    }
    if (draft_of_[id] != kNone) return draft_of_[id];
    draft_of_[id] = kInProgress;
    is_too_deep_ |= ++depth_ > kMaxShapeDepth;
    Json schema = is_too_deep_ ? Json::object() : WriteShape(id);
    --depth_;
    int& draft = draft_of_[id];
    const bool is_recursive = draft != kInProgress;
    const auto [known, is_new] =
        by_text_.try_emplace(DumpJson(schema), is_recursive ? draft : std::ssize(drafts_));
    if (!is_recursive) {
      draft = known->second;
      if (!is_new) return draft;
      drafts_.emplace_back();
    }
    CountUses(schema);
    drafts_[draft].schema = std::move(schema);
    return draft;
  }

  Json Use(ShapeId id) { return {{"$ref", DraftOf(id)}}; }

  static bool IsUse(const Json& part) {
    return part.is_object() && part.size() == 1 && part.begin().key() == "$ref" &&
           part.front().is_number();
  }

  // Calls `visit` with each schema directly inside `schema`.
  template <typename Schema, typename Visit>
  static void ForEachPart(Schema& schema, const Visit& visit) {
    if (!schema.is_object()) return;
    for (auto member = schema.begin(); member != schema.end(); ++member) {
      const std::string& key = member.key();
      if (key == "items" || key == "additionalProperties" || key == "propertyNames") {
        visit(*member);
      } else if (key == "anyOf" || key == "prefixItems" || key.ends_with("roperties")) {
        if (member->is_structured()) std::for_each(member->begin(), member->end(), visit);
      }
    }
  }

  void CountUses(const Json& schema) {
    if (IsUse(schema)) {
      ++drafts_[schema.front().get<int>()].uses;
    } else {
      ForEachPart(schema, [&](const Json& part) { CountUses(part); });
    }
  }

  // In letters, as XGrammar names its rules by a reference's letters alone.
  static std::string DefinitionName(size_t index) {
    return (index < 26 ? "" : DefinitionName(index / 26 - 1)) + static_cast<char>('a' + index % 26);
  }

  Json Assemble(Json schema, int depth) {
    if (!IsUse(schema)) {
      ForEachPart(schema, [&](Json& part) { part = Assemble(std::move(part), depth + 1); });
      return schema;
    }
    const int index = schema.front().get<int>();
    Draft& draft = drafts_[index];
    const bool is_basic =
        draft.schema.empty() || (draft.schema.size() == 1 && draft.schema.contains("type"));
    if (is_basic || (draft.uses == 1 && !draft.is_recursive && depth < kMaxInlineDepth))
      return Assemble(draft.schema, depth);
    if (draft.definition == kNone) {
      draft.definition = static_cast<int>(defined_.size());
      defined_.push_back(index);
    }
    return {{"$ref", "#/$defs/" + DefinitionName(draft.definition)}};
  }

  Json WriteShape(ShapeId id) {
    Json ways = Json::array(), scalars = Json::array();
    absl::flat_hash_set<std::string> seen;
    const auto add = [&](Json way) {
      if (seen.insert(DumpJson(way)).second) ways.push_back(std::move(way));
    };
    for (const Form* form : inhabitance_.UsableForms(shapes_[id], id)) {
      if (const auto* leaf = std::get_if<LeafForm>(form)) {
        if (leaf->schema.empty()) return leaf->schema;
        add(leaf->schema);
      } else if (const auto* array = std::get_if<ArrayForm>(form)) {
        add(WriteArray(*array));
      } else if (const auto* object = std::get_if<ObjectForm>(form)) {
        add(WriteObject(*object));
      } else {
        for (const Json& value : std::get<ValuesForm>(*form).values) {
          if (!IsWritable(value)) {
            context_.LeaveToCheck("enum");
            add(value.is_structured() ? Json::object() : Json{{"type", "integer"}});
          } else if (value.is_structured()) {
            add(ConstantSchema(value, 0));
          } else if (seen.insert(DumpJson(value)).second) {
            scalars.push_back(value);
          }
        }
      }
    }
    if (!scalars.empty()) ways.push_back(WriteScalars(std::move(scalars)));
    return ways.size() == 1 ? std::move(ways[0]) : Json{{"anyOf", std::move(ways)}};
  }

  static Json WriteScalars(Json values) {
    if (values.size() == 1 && values[0].is_null()) return {{"type", "null"}};
    if (values.size() == 2 && values[0].is_boolean() && values[1].is_boolean())
      return {{"type", "boolean"}};
    return {{"enum", std::move(values)}};
  }

  Json WriteArray(const ArrayForm& array) {
    const CountRange sizes = inhabitance_.Sizes(array);
    Json schema = {{"type", "array"}};
    for (int64_t i = 0; i < std::min(sizes.max, std::ssize(array.prefix)); ++i) {
      Json item = Use(array.prefix[i]);
      schema["prefixItems"].push_back(std::move(item));
    }
    const bool has_rest = sizes.max > std::ssize(array.prefix);
    schema["items"] = has_rest ? Use(array.rest) : Json(false);
    if (sizes.min > 0) schema["minItems"] = sizes.min;
    if (has_rest && sizes.max <= INT32_MAX) schema["maxItems"] = sizes.max;
    return schema;
  }

  Json WriteObject(const ObjectForm& object) {
    const CountRange natural = inhabitance_.NaturalSizes(object);
    const bool is_full = object.count.max == natural.min;  // with the required keys alone
    Json properties = Json::object(), required = Json::array(), patterns = Json::object();
    for (const auto& [name, value, is_required] : object.properties) {
      if (!inhabitance_.Has(value) || (is_full && !is_required)) continue;
      Append(properties, name, Use(value));
      if (is_required) required.push_back(name);
    }
    for (const auto& [pattern, value] : object.patterns) {
      if (!inhabitance_.Has(value) || is_full) continue;
      // Two patterns become one if the mask cannot follow what tells them apart.
      Json& ways = patterns[pattern];
      ways["anyOf"].push_back(Use(value));
    }
    for (Json& ways : patterns) {
      if (ways["anyOf"].size() == 1) ways = Json(ways["anyOf"][0]);
    }
    const bool has_others = inhabitance_.HasOthers(object) && !is_full;
    if (has_others && properties.size() < object.properties.size())
      context_.LeaveToCheck("properties");  // as a key that is ruled out may come as another key

    Json schema = {{"type", "object"}};
    const int64_t listed = std::ssize(properties);
    if (!properties.empty()) schema["properties"] = std::move(properties);
    if (!required.empty()) schema["required"] = std::move(required);
    if (!patterns.empty()) schema["patternProperties"] = std::move(patterns);
    if (has_others && object.other_keys != kNoShape)
      schema["propertyNames"] = Use(object.other_keys);
    schema["additionalProperties"] = has_others ? Use(object.other_values) : Json(false);
    const auto limit = [&](const char* keyword, int64_t count) {
      if (listed <= kMaxCountedProperties && count <= INT32_MAX) {
        schema[keyword] = count;
      } else {
        context_.LeaveToCheck(keyword);
      }
    };
    if (object.count.min > natural.min) limit("minProperties", object.count.min);
    if (object.count.max < natural.max && !is_full) limit("maxProperties", object.count.max);
    return schema;
  }

  const std::vector<Shape>& shapes_;
  MaskContext& context_;
  Inhabitance inhabitance_;
  std::vector<int> draft_of_;  // by shape
  std::deque<Draft> drafts_;
  absl::flat_hash_map<std::string, int> by_text_;
  std::vector<int> defined_;  // the drafts in $defs
  int depth_ = 0;
  bool is_too_deep_ = false;
};

}  // namespace

absl::StatusOr<Json> WriteShapes(const std::vector<Shape>& shapes, MaskContext& context) {
  return ShapeWriter(shapes, context).Write();
}

}  // namespace chorus::schema
