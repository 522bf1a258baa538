#include "text/schema/mask/shapes.h"

#include <algorithm>

#include "text/schema/mask/cases.h"
#include "text/schema/mask/numbers.h"
#include "text/schema/mask/strings.h"
#include "text/schema/validator.h"
#include "util/status.h"

namespace chorus::schema {
namespace {

// Up to this many, the values of a set[Enum] are spelled out in every order.
constexpr size_t kMaxPermutedValues = 4;
// Above this many, checking each case's values against the whole union would be quadratic.
constexpr size_t kMaxCheckedCases = 300;
// What a shape, a form or a property counts for, so that the limit on work bounds memory too.
constexpr size_t kStepsPerPart = 200;
constexpr size_t kStepsPerCopiedByte = 8;

class ShapeBuilder {
 public:
  explicit ShapeBuilder(MaskContext& context) : context_(context), splitter_(context) {
    only_strings_.types = kString;
  }

  absl::StatusOr<std::vector<Shape>> Build(const Node& root) && {
    ShapeOf({&root});
    for (size_t id = 0; id < conjunctions_.size() && context_.steps_left >= 0; ++id) {
      Shape shape = MakeShape(conjunctions_[id]);
      shapes_[id] = std::move(shape);
    }
    if (context_.steps_left < 0) {
      return Invalid(
          "making a mask for the schema takes more than the limit of work; it has too many "
          "combinations of allOf, anyOf, oneOf and if, or patterns that are too slow");
    }
    return std::move(shapes_);
  }

 private:
  // The shape itself is made later, so that recursive schemas need no recursion here.
  ShapeId ShapeOf(const Conjunction& nodes) {
    Conjunction key;
    context_.Spend(kStepsPerPart + nodes.size() * nodes.size());
    for (const Node* node : nodes) {
      const Node& target = SkipReferences(*node);
      if (!IsTrivial(target) && std::ranges::count(key, &target) == 0) key.push_back(&target);
    }
    const auto [place, is_new] = ids_.try_emplace(key, static_cast<ShapeId>(shapes_.size()));
    if (is_new) {
      shapes_.emplace_back();
      conjunctions_.push_back(std::move(key));
    }
    return place->second;
  }

  Shape MakeShape(const Conjunction& nodes) {
    Shape shape;
    const std::vector<Case> cases = splitter_.Split(nodes);
    for (const Case& one : cases) {
      if (!context_.Spend(kStepsPerPart)) break;
      Conjunction judges = nodes;
      if (cases.size() > kMaxCheckedCases) {
        judges = one.nodes;
        std::erase_if(judges, [](const Node* node) {
          return !node->any_of.empty() || !node->one_of.empty() || !node->all_of.empty();
        });
        context_.LeaveToCheck("anyOf");
      }
      AddCase(one, judges, shape);
    }
    return shape;
  }

  // A listed value is kept if it satisfies all of `judges`.
  void AddCase(const Case& one, const Conjunction& judges, Shape& shape) {
    if (const Choices* choices = FewestChoices(one)) {
      shape.forms.emplace_back(ValidValues(choices->values, judges));
      return;
    }
    Types meant = 0;
    bool is_typed = false, is_free = one.types == kAnyType;
    for (const Node* node : one.nodes) {
      if (node->source != nullptr) meant |= node->ConstrainedTypes();
      is_typed |= node->names_types;
      is_free &= node->ConstrainedTypes() == 0 && node->negated == nullptr;
    }
    if (is_free) {
      shape.forms.emplace_back(LeafForm{Json::object()});
      return;
    }
    if (is_typed || meant == 0) meant = kAnyType;
    AddForms(one, one.types & meant, judges, shape.forms);
    AddForms(one, one.types & ~meant, judges, shape.last_resorts);
  }

  void AddForms(const Case& one, Types types, const Conjunction& judges, std::vector<Form>& forms) {
    const auto add_values = [&](const Json& list) {
      std::vector<const Json*> values;
      for (const Json& value : list) values.push_back(&value);
      forms.emplace_back(ValidValues(values, judges));
    };
    if ((types & kObject) != 0) forms.emplace_back(MakeObject(one.nodes));
    if ((types & kArray) != 0) AddArrays(one.nodes, forms);
    if ((types & kString) != 0) {
      if (const std::optional<Json>& schema = CachedString(StringRules::Of(one.nodes)))
        forms.emplace_back(LeafForm{*schema});
    }
    if ((types & kNumber) != 0) {
      const std::optional<Json> schema = NumberSchema(one.nodes, types, context_);
      if (schema.has_value() && schema->contains("enum")) {
        add_values(schema->at("enum"));
      } else if (schema.has_value()) {
        forms.emplace_back(LeafForm{*schema});
      }
    }
    if ((types & kBoolean) != 0) add_values(Json::array({true, false}));
    if ((types & kNull) != 0) add_values(Json::array({nullptr}));
  }

  const std::optional<Json>& CachedString(const StringRules& rules) {
    const std::string key = rules.Key();
    const auto [place, is_new] = strings_.try_emplace(key);
    if (is_new) place->second = StringSchema(rules, context_);
    // The caller copies it.
    if (place->second.has_value())
      context_.Spend(key.size() + kStepsPerCopiedByte * DumpJson(*place->second).size());
    return place->second;
  }

  static const Choices* FewestChoices(const Case& one) {
    const Choices* fewest = nullptr;
    for (const Node* node : one.nodes) {
      for (const Choices& choices : node->choices) {
        if (fewest == nullptr || choices.values.size() < fewest->values.size()) fewest = &choices;
      }
    }
    return fewest;
  }

  bool Satisfies(const Json& value, const Conjunction& nodes) {
    return std::ranges::all_of(
        nodes, [&](const Node* node) { return IsValid(*node, value, context_.steps_left); });
  }

  ValuesForm ValidValues(const std::vector<const Json*>& candidates, const Conjunction& judges) {
    ValuesForm form;
    for (const Json* value : candidates) {
      if (!context_.Spend(1) || !Satisfies(*value, judges)) continue;
      context_.Spend(kStepsPerPart / 4 + kStepsPerCopiedByte * DumpJson(*value).size());
      form.values.push_back(*value);
    }
    return form;
  }

  // All the values of `nodes`, if an enum or const lists them.
  std::optional<std::vector<Json>> ListedValues(const Conjunction& nodes) {
    std::vector<Json> values;
    absl::flat_hash_set<std::string> seen;
    const std::vector<Case> cases = splitter_.Split(nodes);
    if (cases.size() > kMaxCheckedCases) return std::nullopt;
    for (const Case& one : cases) {
      const Choices* choices = FewestChoices(one);
      if (choices == nullptr) return std::nullopt;
      for (Json& value : ValidValues(choices->values, nodes).values) {
        if (seen.insert(EqualityKey(value)).second) values.push_back(std::move(value));
      }
    }
    return values;
  }

  // What applies to the item at `index`.
  Conjunction ItemSchemas(const Conjunction& nodes, size_t index) {
    Conjunction schemas, unevaluated;
    context_.Spend(nodes.size());
    for (const Node* node : nodes) {
      schemas.push_back(index < node->prefix_items.size() ? node->prefix_items[index]
                                                          : node->items);
      unevaluated.push_back(node->unevaluated_items);
    }
    std::erase(schemas, nullptr);
    std::erase(unevaluated, nullptr);
    if (!unevaluated.empty()) context_.LeaveToCheck("unevaluatedItems");
    const auto has_contains = [](const Node* node) { return node->contains != nullptr; };
    return schemas.empty() && std::ranges::none_of(nodes, has_contains) ? unevaluated : schemas;
  }

  void AddArrays(const Conjunction& nodes, std::vector<Form>& forms) {
    ArrayForm array;
    size_t prefix_size = 0;
    bool is_set = false, has_contains = false;
    for (const Node* node : nodes) {
      array.count.Intersect(node->item_count);
      prefix_size = std::max(prefix_size, node->prefix_items.size());
      is_set |= node->unique_items;
      if (node->contains == nullptr) continue;
      has_contains = true;
      array.count.Intersect({.min = node->contains_count.min});
      context_.LeaveToCheck("contains");
    }
    for (size_t i = 0; i < prefix_size && context_.steps_left >= 0; ++i)
      array.prefix.push_back(ShapeOf(ItemSchemas(nodes, i)));
    const Conjunction rest = ItemSchemas(nodes, prefix_size);
    // As with keys, a tuple gets only the items that it lists, unless it speaks of more.
    const int64_t named_count = array.count.max == kUnlimited ? array.count.min : array.count.max;
    if (prefix_size == 0 || !rest.empty() || has_contains || named_count > std::ssize(array.prefix))
      array.rest = ShapeOf(rest);

    const auto values = is_set && prefix_size == 0 ? ListedValues(rest) : std::nullopt;
    if (values.has_value()) array.count.Intersect({.max = std::ssize(*values)});
    if (values.has_value() && !values->empty() && values->size() <= kMaxPermutedValues) {
      AddPermutations(*values, array.count, forms);
      return;
    }
    if (is_set && array.count.max > 1) context_.LeaveToCheck("uniqueItems");
    forms.emplace_back(std::move(array));
  }

  void AddPermutations(const std::vector<Json>& values, CountRange count,
                       std::vector<Form>& forms) {
    std::vector<ShapeId> order;
    for (const Json& value : values) {
      Node& just_that = made_.emplace_back();
      const Json& kept = made_values_.emplace_back(value);
      just_that.choices.push_back({"const", {&kept}, {EqualityKey(kept)}});
      order.push_back(ShapeOf({&just_that}));
    }
    do {
      context_.Spend(kStepsPerPart);
      forms.emplace_back(ArrayForm{order, kNoShape, count});
    } while (std::ranges::next_permutation(order).found);
  }

  bool MayMatch(const SearchPattern& pattern, std::string_view key) {
    return pattern.Search(key, Reading::kSpecification, context_.steps_left) != false ||
           pattern.Search(key, Reading::kPython, context_.steps_left) != false;
  }

  // What applies to the value of `key`; or else, to that of a key which matches `pattern`; or else,
  // to that of any other key.
  Conjunction MemberSchemas(const Conjunction& nodes, const std::string_view* key,
                            const SearchPattern* pattern) {
    Conjunction schemas, unevaluated;
    bool is_evaluated = false;
    for (const Node* node : nodes) {
      if (!context_.Spend(4 + node->pattern_properties.size())) break;
      const size_t before = schemas.size();
      if (key != nullptr && node->properties.contains(*key))
        schemas.push_back(node->properties.at(*key));
      for (const auto& [own, schema] : node->pattern_properties) {
        if (key != nullptr ? MayMatch(*own, *key) : own == pattern) schemas.push_back(schema);
      }
      if (schemas.size() == before && node->additional_properties != nullptr)
        schemas.push_back(node->additional_properties);
      is_evaluated |= schemas.size() > before && node->source != nullptr;
      if (node->unevaluated_properties != nullptr) {
        unevaluated.push_back(node->unevaluated_properties);
        if (nodes.size() > 1) context_.LeaveToCheck("unevaluatedProperties");
      }
    }
    if (!is_evaluated) schemas.insert(schemas.end(), unevaluated.begin(), unevaluated.end());
    return schemas;
  }

  ObjectForm MakeObject(const Conjunction& nodes) {
    ObjectForm object;
    Conjunction name_rules;
    std::vector<std::string_view> keys;
    absl::flat_hash_set<std::string_view> required;
    bool lists_keys = false;
    for (const Node* node : nodes) {
      context_.Spend(4 * (node->property_order.size() + node->required.size()));
      object.count.Intersect(node->property_count);
      keys.insert(keys.end(), node->property_order.begin(), node->property_order.end());
      required.insert(node->required.begin(), node->required.end());
      if (node->property_names != nullptr) name_rules.push_back(node->property_names);
      lists_keys |= node->lists_properties || !node->pattern_properties.empty();
    }
    for (const Node* node : nodes)
      keys.insert(keys.end(), node->required.begin(), node->required.end());

    // An object that lists its keys gets no others, unless it speaks of them or needs them.
    const Conjunction others = MemberSchemas(nodes, nullptr, nullptr);
    AddPatterns(nodes, name_rules, object);
    const bool needs_more = object.patterns.empty() &&
                            object.count.min > std::ssize(absl::flat_hash_set<std::string_view>(
                                                   keys.begin(), keys.end()));
    std::optional<std::vector<Json>> listed_names;
    if (!lists_keys || !others.empty() || needs_more) {
      Conjunction names = name_rules;
      names.push_back(&only_strings_);
      // With a few possible keys, as in dict[Enum, T], listing them keeps each from repeating.
      if (!name_rules.empty()) listed_names = ListedValues(names);
      if (listed_names.has_value()) {
        for (const Json& name : *listed_names) keys.push_back(name.get_ref<const std::string&>());
      } else if (!object.patterns.empty()) {
        // Beside patterns, XGrammar forgets the other keys, or else their propertyNames.
        AddPattern(nullptr, name_rules, others, object);
      } else {
        object.other_values = ShapeOf(others);
        if (!name_rules.empty()) object.other_keys = ShapeOf(names);
      }
    }

    absl::flat_hash_set<std::string_view> seen;
    for (const std::string_view& key : keys) {
      if (context_.steps_left < 0 || !seen.insert(key).second) continue;
      context_.Spend(kStepsPerCopiedByte * key.size());
      const bool is_allowed = Satisfies(key, name_rules);
      object.properties.push_back(
          {std::string(key), is_allowed ? ShapeOf(MemberSchemas(nodes, &key, nullptr)) : kNoShape,
           required.contains(key)});
    }
    return object;
  }

  void AddPatterns(const Conjunction& nodes, const Conjunction& name_rules, ObjectForm& object) {
    absl::flat_hash_set<const SearchPattern*> seen;
    for (const Node* node : nodes) {
      for (const auto& [pattern, unused] : node->pattern_properties) {
        if (context_.steps_left < 0 || !seen.insert(pattern).second) continue;
        // A key may also match another pattern, or be a listed one.
        context_.LeaveToCheck("patternProperties");
        AddPattern(pattern, name_rules, MemberSchemas(nodes, nullptr, pattern), object);
      }
    }
  }

  // `pattern` may be null, for any key that `name_rules` allow.
  void AddPattern(const SearchPattern* pattern, Conjunction name_rules, const Conjunction& values,
                  ObjectForm& object) {
    if (!name_rules.empty()) context_.LeaveToCheck("propertyNames");
    for (const Node*& rule : name_rules) rule = &SkipReferences(*rule);
    StringRules rules = StringRules::Of(name_rules);
    if (pattern != nullptr) rules.patterns.insert(rules.patterns.begin(), pattern);
    const std::optional<Json>& key = CachedString(rules);
    if (!key.has_value()) return;
    std::string text = key->value("pattern", ".*");
    object.patterns.emplace_back(std::move(text), ShapeOf(values));
  }

  MaskContext& context_;
  CaseSplitter splitter_;
  Node only_strings_;
  std::deque<Node> made_;
  std::deque<Json> made_values_;
  std::vector<Shape> shapes_;
  std::deque<Conjunction> conjunctions_;  // of each shape
  absl::flat_hash_map<Conjunction, ShapeId> ids_;
  absl::flat_hash_map<std::string, std::optional<Json>> strings_;  // by StringRules::Key
};

}  // namespace

absl::StatusOr<std::vector<Shape>> BuildShapes(const Node& root, MaskContext& context) {
  return ShapeBuilder(context).Build(root);
}

}  // namespace chorus::schema
