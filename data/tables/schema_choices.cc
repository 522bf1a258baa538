#include "data/tables/schema_choices.h"

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "util/percent.h"

namespace chorus {
namespace {

constexpr size_t kMaxChoices = 256;
constexpr size_t kMaxPartsOfChoice = 64;
constexpr int kMaxChainOfSchemas = 100;  // of references and combinations that describe one value
constexpr size_t kMaxFlatteningSteps = 4'000'000;

constexpr auto kKeywordsOfParts = std::to_array<std::string_view>(
    {"properties", "required", "additionalProperties", "patternProperties", "unevaluatedProperties",
     "items", "prefixItems", "maxItems"});

SchemaChoices AnyValue() { return {SchemaChoice()}; }

int KindsOfType(const Json& type) {
  if (type.is_array()) {
    int kinds = 0;
    for (const Json& name : type) kinds |= KindsOfType(name);
    return kinds;
  }
  if (type == "null") return 0;
  if (type == "boolean") return SchemaChoice::kBool;
  if (type == "integer") return SchemaChoice::kWhole;
  if (type == "number") return SchemaChoice::kNumber;
  if (type == "string") return SchemaChoice::kString;
  if (type == "array") return SchemaChoice::kArray;
  if (type == "object") return SchemaChoice::kObject;
  return SchemaChoice::kAll;
}

}  // namespace

SchemaFlattener::SchemaFlattener(const Json& root) : root_(root) { Index(root); }

void SchemaFlattener::Index(const Json& value) {
  if (value.is_array()) {
    for (const Json& item : value) Index(item);
  }
  if (!value.is_object()) return;
  for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) {
    if (!member.is_null()) members_[{&value, key}] = &member;
    Index(member);
    if (!member.is_string()) continue;
    const auto& name = member.get_ref<const std::string&>();
    if (key == "$id" || key == "id") named_.try_emplace(name, &value);
    if (key == "$anchor" || key == "$dynamicAnchor") named_.try_emplace("#" + name, &value);
  }
}

const Json* SchemaFlattener::Member(const Json& object, std::string_view key) const {
  const auto found = members_.find(std::pair(&object, key));
  return found != members_.end() ? found->second : nullptr;
}

bool SchemaFlattener::Spend(size_t steps) { return (steps_ += steps) <= kMaxFlatteningSteps; }

const Json* SchemaFlattener::Resolve(std::string_view reference) const {
  const auto named = [&](std::string_view name) {
    const auto found = named_.find(name);
    return found != named_.end() ? found->second : nullptr;
  };
  if (const Json* target = named(reference)) return target;
  const std::pair<std::string_view, std::string_view> halves =
      absl::StrSplit(reference, absl::MaxSplits('#', 1));
  const auto& [document, fragment] = halves;
  const Json* target = document.empty() ? &root_ : named(document);
  if (fragment.empty()) return target;
  if (!fragment.starts_with('/')) return named(absl::StrCat("#", fragment));
  const std::string pointer = DecodePercents(fragment.substr(1));
  for (const std::string_view step : absl::StrSplit(pointer, '/')) {
    if (target == nullptr) break;
    if (size_t at = 0; target->is_array() && absl::SimpleAtoi(step, &at) && at < target->size()) {
      target = &(*target)[at];
    } else {
      target = Member(*target, absl::StrReplaceAll(step, {{"~1", "/"}, {"~0", "~"}}));
    }
  }
  return target;
}

void SchemaFlattener::Add(const SchemaChoices& more, SchemaChoices& choices) {
  for (const SchemaChoice& choice : more) {
    if (choices.size() > kMaxChoices) return;
    Spend(choices.size() + 1);
    if (choice.kinds == 0 || std::ranges::count(choices, choice) > 0) continue;
    choices.push_back(choices.size() < kMaxChoices ? choice : SchemaChoice());
  }
}

SchemaChoices SchemaFlattener::Both(const SchemaChoices& one, const SchemaChoices& other) {
  for (const SchemaChoices* side : {&one, &other}) {
    for (const SchemaChoice& choice : *side) Spend(choice.parts.size());
  }
  if (one == AnyValue()) return other;
  // Either alone allows all that both do.
  if (one.size() * other.size() > kMaxChoices) return one;
  SchemaChoices choices;
  for (const SchemaChoice& first : one) {
    for (const SchemaChoice& second : other) {
      SchemaChoice both{.kinds = first.kinds & second.kinds};
      if ((both.kinds & (SchemaChoice::kArray | SchemaChoice::kObject)) != 0) {
        both.parts = first.parts;
        for (const Json* part : second.parts) {
          if (both.parts.size() < kMaxPartsOfChoice && std::ranges::count(both.parts, part) == 0)
            both.parts.push_back(part);
        }
      }
      Spend(both.parts.size());
      Add({both}, choices);
    }
  }
  return choices;
}

SchemaChoices SchemaFlattener::OfConstant(const Json& value) {
  if (value.is_null()) return {};
  if (value.is_boolean()) return {{SchemaChoice::kBool}};
  if (value.is_string()) return {{SchemaChoice::kString}};
  if (value.is_number_float()) return {{SchemaChoice::kNumber}};
  if (!value.is_structured()) return {{SchemaChoice::kWhole}};
  if (!Spend(DumpJson(value).size())) return AnyValue();
  Json& schema = made_.emplace_back();
  if (value.is_array()) {
    schema["items"]["enum"] = value;
  } else {
    auto& properties = (schema["properties"] = Json::object()).get_ref<Json::object_t&>();
    for (const auto& [key, member] : value.get_ref<const Json::object_t&>())
      properties.emplace_back(key, Json{{"enum", Json::array({member})}});
  }
  Index(schema);
  return {{value.is_array() ? SchemaChoice::kArray : SchemaChoice::kObject, {&schema}}};
}

SchemaChoices SchemaFlattener::OfKeyword(const Json& schema, std::string_view keyword,
                                         const Json& value, int depth) {
  const auto flatten = [&](const Json* subschema) {
    return subschema != nullptr ? Flatten(*subschema, depth + 1) : AnyValue();
  };
  if (std::ranges::count(kKeywordsOfParts, keyword) > 0) return {{.parts = {&schema}}};
  if (keyword == "$ref" && value.is_string())
    return flatten(Resolve(value.get_ref<const std::string&>()));

  SchemaChoices choices;
  // A `number` stays one, even if all that it lists are whole.
  const Json* type = Member(schema, "type");
  const bool is_number = type != nullptr && (keyword == "const" || keyword == "enum") &&
                         KindsOfType(*type) == SchemaChoice::kNumber;
  if (keyword == "const" && !is_number) {
    choices = OfConstant(value);
  } else if (keyword == "enum" && value.is_array() && !is_number) {
    for (const Json& constant : value) Add(OfConstant(constant), choices);
  } else if ((keyword == "anyOf" || keyword == "oneOf") && value.is_array()) {
    for (const Json& subschema : value) Add(flatten(&subschema), choices);
  } else if (keyword == "if") {
    for (const char* branch : {"then", "else"}) Add(flatten(Member(schema, branch)), choices);
  } else if (keyword == "allOf" && value.is_array()) {
    choices = AnyValue();
    for (const Json& subschema : value) {
      if (Spend(1)) choices = Both(choices, flatten(&subschema));
    }
  } else if ((keyword == "dependentSchemas" || keyword == "dependencies") && value.is_object()) {
    choices = AnyValue();
    for (const Json& subschema : value) Add(flatten(&subschema), choices);
  } else {
    choices = AnyValue();
  }
  return choices;
}

SchemaChoices SchemaFlattener::Flatten(const Json& schema, int depth) {
  if (schema == false) return {};
  if (!schema.is_object() || depth > kMaxChainOfSchemas || !Spend(1)) return AnyValue();
  // A cycle of references that comes back here meanwhile finds this first entry.
  if (const auto [known, is_new] = flattened_.try_emplace(&schema, AnyValue()); !is_new)
    return Spend(known->second.size()) ? known->second : AnyValue();
  SchemaChoices choices = AnyValue();
  if (const Json* type = Member(schema, "type")) choices = Both({{KindsOfType(*type)}}, choices);
  for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
    const SchemaChoices more = OfKeyword(schema, keyword, value, depth);
    if (more != AnyValue()) choices = Both(choices, more);
  }
  return flattened_[&schema] = choices;
}

}  // namespace chorus
