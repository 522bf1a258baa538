#include "data/tables/schema_shape.h"

#include <algorithm>
#include <deque>
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "data/tables/schema_choices.h"

namespace chorus {
namespace {

// Fields and lists, at all depths together. Each field is a column of its own in Parquet.
constexpr size_t kMaxPlacesInSchema = 4096;

bool AllowsSomething(const Json* schema) { return schema != nullptr && *schema != false; }

// Goes through a schema level by level, so that the limits cut off only the deepest parts.
class ShapeFinder {
 public:
  explicit ShapeFinder(const Json& schema) : schema_(schema), flattener_(schema) {}

  Shape Find() {
    Shape shape;
    places_.push_back({&shape, flattener_.Flatten(schema_)});
    // NOLINTNEXTLINE(modernize-loop-convert): the loop adds places.
    for (size_t i = 0; i < places_.size(); ++i) places_[i].shape->kind = Settle(places_[i]);
    return shape;
  }

 private:
  // A place in a value, such as "the name in each item of the list".
  struct Place {
    Shape* shape;
    SchemaChoices choices;
    const Place* parent = nullptr;
    int depth = 0;
  };

  // The value of `keyword` in the first part that has it.
  const Json* Keyword(const SchemaChoice& choice, std::string_view keyword) const {
    for (const Json* part : choice.parts) {
      if (const Json* value = flattener_.Member(*part, keyword)) return value;
    }
    return nullptr;
  }

  // People often leave out the `type` beside `properties` or `items`.
  int KindsMeant(const SchemaChoice& choice) const {
    if (choice.kinds != SchemaChoice::kAll) return choice.kinds;
    if (Keyword(choice, "properties") != nullptr) return SchemaChoice::kObject;
    const bool has_items =
        Keyword(choice, "items") != nullptr || Keyword(choice, "prefixItems") != nullptr;
    return has_items ? SchemaChoice::kArray : SchemaChoice::kAll;
  }

  static bool RepeatsAnOuterPlace(const Place& place) {
    for (const Place* outer = place.parent; outer != nullptr; outer = outer->parent) {
      if (outer->choices == place.choices) return true;
    }
    return false;
  }

  Shape::Kind Settle(const Place& place) {
    using enum Shape::Kind;
    if (place.depth >= kMaxShapeDepth) return kAny;
    int kinds = 0;
    for (const SchemaChoice& choice : place.choices) kinds |= KindsMeant(choice);
    switch (kinds) {
      case 0:
        return kNull;
      case SchemaChoice::kBool:
        return kBool;
      case SchemaChoice::kWhole:
        return kInteger;
      case SchemaChoice::kNumber:
        return kReal;
      case SchemaChoice::kString:
        return kString;
      case SchemaChoice::kArray:
        return !RepeatsAnOuterPlace(place) && AddItems(place) ? kList : kAny;
      case SchemaChoice::kObject:
        return !RepeatsAnOuterPlace(place) && AddFields(place) ? kObject : kAny;
      default:
        return kAny;
    }
  }

  // AddChildren, AddFields and AddItems return false, and add nothing, if the place must be JSON.
  bool AddChildren(const Place& place, std::vector<SchemaChoices> children) {
    if (children.empty() || places_.size() + children.size() > kMaxPlacesInSchema) return false;
    place.shape->children.resize(children.size());
    for (size_t i = 0; i < children.size(); ++i)
      places_.push_back(
          {&place.shape->children[i], std::move(children[i]), &place, place.depth + 1});
    return true;
  }

  // None if the object is free to have any keys.
  std::optional<std::vector<std::string_view>> KeysOf(const SchemaChoice& choice) {
    std::vector<std::string_view> keys;
    absl::flat_hash_set<std::string_view> seen;
    bool open = false;
    bool closed = false;
    for (const Json* part : choice.parts) {
      const Json* patterns = flattener_.Member(*part, "patternProperties");
      if (patterns != nullptr && !patterns->empty()) return std::nullopt;
      for (const char* keyword : {"additionalProperties", "unevaluatedProperties"}) {
        if (const Json* others = flattener_.Member(*part, keyword))
          (AllowsSomething(others) ? open : closed) = true;
      }
      const Json* properties = flattener_.Member(*part, "properties");
      if (properties == nullptr || !properties->is_object()) continue;
      if (!flattener_.Spend(properties->size())) return std::nullopt;
      for (const auto& [key, schema] : properties->get_ref<const Json::object_t&>()) {
        if (seen.insert(key).second) keys.push_back(key);
      }
    }
    if (!closed && (open || keys.empty())) return std::nullopt;
    for (const Json* part : choice.parts) {
      const Json* required = flattener_.Member(*part, "required");
      if (required == nullptr || !required->is_array()) continue;
      if (!flattener_.Spend(required->size())) return std::nullopt;
      for (const Json& name : *required) {
        const auto* key = name.get_ptr<const std::string*>();
        if (key != nullptr && seen.insert(*key).second) keys.push_back(*key);
      }
    }
    return keys;
  }

  // What all parts together allow in a member or an item. `find` gives a part's schema for it, or
  // null.
  template <typename FindInPart>
  SchemaChoices Within(const SchemaChoice& choice, FindInPart find) {
    SchemaChoices choices = {SchemaChoice()};
    if (!flattener_.Spend(choice.parts.size())) return choices;
    for (const Json* part : choice.parts) {
      if (const Json* schema = find(*part))
        choices = flattener_.Both(choices, flattener_.Flatten(*schema));
    }
    return choices;
  }

  bool AddFields(const Place& place) {
    std::vector<std::string> names;
    std::vector<SchemaChoices> fields;
    absl::flat_hash_map<std::string_view, size_t> indices;
    for (const SchemaChoice& choice : place.choices) {
      const auto keys = KeysOf(choice);
      if (!keys || keys->size() > kMaxPlacesInSchema) return false;
      for (const std::string_view key : *keys) {
        const auto [entry, is_new] = indices.try_emplace(key, names.size());
        if (is_new) {
          names.emplace_back(key);
          fields.emplace_back();
        }
        const auto find = [&](const Json& part) {
          const Json* properties = flattener_.Member(part, "properties");
          return properties != nullptr ? flattener_.Member(*properties, key) : nullptr;
        };
        flattener_.Add(Within(choice, find), fields[entry->second]);
      }
    }
    if (!AddChildren(place, std::move(fields))) return false;
    place.shape->keys = std::move(names);
    place.shape->all_or_nothing = AllowsSomething(Keyword(place.choices[0], kAllOrNothingKeyword));
    return true;
  }

  // The schemas of a tuple's items: prefixItems, or before draft 2020-12 a list in `items`.
  const Json* TupleOf(const Json& part) const {
    for (const char* keyword : {"prefixItems", "items"}) {
      const Json* tuple = flattener_.Member(part, keyword);
      if (tuple != nullptr && tuple->is_array()) return tuple;
    }
    return nullptr;
  }

  const Json* SchemaOfItem(const Json& part, size_t index) const {
    const Json* tuple = TupleOf(part);
    if (tuple != nullptr && index < tuple->size()) return &(*tuple)[index];
    const Json* items = flattener_.Member(part, "items");
    if (items != nullptr && items->is_array()) items = flattener_.Member(part, "additionalItems");
    return items != nullptr ? items : flattener_.Member(part, "unevaluatedItems");
  }

  bool AddItems(const Place& place) {
    SchemaChoices items;
    for (const SchemaChoice& choice : place.choices) {
      // The items after a tuple's own are all alike, so the first of them stands for the rest.
      size_t count = 1;
      for (const Json* part : choice.parts) {
        if (const Json* tuple = TupleOf(*part)) count = std::max(count, tuple->size() + 1);
      }
      if (const Json* most = Keyword(choice, "maxItems"); most != nullptr && most->is_number())
        count = static_cast<size_t>(std::clamp<double>(*most, 1, count));
      if (!flattener_.Spend(count)) return false;
      for (size_t i = 0; i < count; ++i)
        flattener_.Add(Within(choice, [&](const Json& part) { return SchemaOfItem(part, i); }),
                       items);
    }
    return AddChildren(place, {std::move(items)});
  }

  const Json& schema_;
  SchemaFlattener flattener_;
  std::deque<Place> places_;
};

}  // namespace

Shape ShapeOfSchema(const Json& schema) { return ShapeFinder(schema).Find(); }

Json SchemaOfChats() {
  const Json text = {{"type", "string"}};
  const Json message = {{"type", "object"},
                        {"properties", {{"role", text}, {"content", text}}},
                        {kAllOrNothingKeyword, true}};
  return {{"type", "array"}, {"items", message}};
}

}  // namespace chorus
