#include "text/schema/validator.h"

#include <algorithm>

#include "util/status.h"
#include "util/utf8.h"

namespace chorus::schema {
namespace {

constexpr int64_t kStepsPerVisit = 8;
constexpr int64_t kStepsPerResult = 32;  // that is remembered, which bounds their memory
// Keeps the stack under 1 MiB. A value of the greatest depth may use five nodes on each level.
constexpr int kMaxVisitDepth = 5 * kMaxJsonDepth;

// Messages are made only at the end, as most failures are just branches that don't apply.
struct Failure {
  const char* keyword = nullptr;  // null if there is no failure
  const Node* node = nullptr;
  const Json* value = nullptr;
  const std::string_view* missing_key = nullptr;
  const std::string* bad_key = nullptr;
  int depth = 0;  // of `value` below the one that was visited
  Reading reading = Reading::kSpecification;

  explicit operator bool() const { return keyword != nullptr; }
};

// For each member or item of a value, whether a keyword has applied to it. Null if nobody asks.
using Evaluated = std::vector<bool>*;

class Validator {
 public:
  Validator(Reading reading, int64_t& steps_left) : reading_(reading), steps_left_(steps_left) {}

  Failure Visit(const Node& node, const Json& value, Evaluated evaluated) {
    if (!Spend(kStepsPerVisit) || depth_ >= kMaxVisitDepth) {
      gave_up_ = true;
      return {"", &node, &value};
    }
    // Without this, a recursive union would take exponential time.
    const bool remembers = node.is_referenced && evaluated == nullptr;
    if (remembers) {
      if (const auto known = results_.find({&node, &value}); known != results_.end())
        return known->second;
    }
    ++depth_;
    const Failure failure = VisitOnce(node, value, evaluated);
    --depth_;
    if (remembers && Spend(kStepsPerResult)) results_[{&node, &value}] = failure;
    return failure;
  }

  bool gave_up() const { return gave_up_; }
  // Whether the other reading would have answered some question differently.
  bool readings_differ() const { return readings_differ_; }

 private:
  bool Spend(size_t steps) {
    steps_left_ -= static_cast<int64_t>(steps);
    gave_up_ |= steps_left_ < 0;
    return !gave_up_;
  }

  bool Answered(std::optional<bool> answer) {
    gave_up_ |= !answer.has_value();
    return answer.value_or(false);
  }

  template <typename Question>
  bool InOurReading(const Question& question) {
    const bool answer = question(reading_);
    if (reading_ == Reading::kSpecification && !readings_differ_)
      readings_differ_ = question(Reading::kPython) != answer;
    return answer;
  }

  bool Finds(const SearchPattern& pattern, std::string_view text) {
    return InOurReading(
        [&](Reading reading) { return Answered(pattern.Search(text, reading, steps_left_)); });
  }

  std::string KeyOf(const Json& value) {
    std::string key = EqualityKey(value);
    Spend(kStepsPerVisit + key.size());
    return key;
  }

  Failure VisitOnce(const Node& node, const Json& value, Evaluated outer) {
    if (const char* keyword = BrokenByItself(node, value)) return {keyword, &node, &value};
    const Node* unevaluated = value.is_object()  ? node.unevaluated_properties
                              : value.is_array() ? node.unevaluated_items
                                                 : nullptr;
    // What a node evaluates counts only if it passes, and it doesn't see what its siblings do.
    std::vector<bool> own;
    const Evaluated evaluated = outer != nullptr || unevaluated != nullptr ? &own : nullptr;
    if (evaluated != nullptr && Spend(value.size())) own.resize(value.size());
    if (gave_up_) return {"", &node, &value};

    Failure failure;
    if (value.is_object()) failure = VisitObject(node, value, evaluated);
    if (value.is_array()) failure = VisitArray(node, value, evaluated);
    if (!failure) failure = VisitInPlace(node, value, evaluated);
    if (failure) return failure;
    if (unevaluated != nullptr) {
      const char* keyword = value.is_object() ? "unevaluatedProperties" : "unevaluatedItems";
      size_t i = 0;
      for (const Json& part : value) {
        if (!own[i]) failure = VisitPart(keyword, *unevaluated, part);
        if (failure) return failure;
        own[i++] = true;
      }
    }
    for (size_t i = 0; outer != nullptr && i < own.size(); ++i) {
      if (own[i]) (*outer)[i] = true;
    }
    return {};
  }

  // The keywords that need no other node.
  const char* BrokenByItself(const Node& node, const Json& value) {
    const Types type = node.is_draft4 && value.is_number_float() ? kFraction : TypeOf(value);
    if ((node.types & type) == 0) return node.types == 0 ? "false" : "type";
    for (const Choices& choices : node.choices) {
      if (!choices.keys.contains(KeyOf(value))) return choices.keyword;
    }
    if (IsNumber(value)) {
      for (const Bound& bound : node.bounds) {
        const int beyond = CompareNumbers(value, *bound.number) * (bound.is_upper ? 1 : -1);
        if (beyond > 0 || (beyond == 0 && bound.is_exclusive)) return bound.keyword();
      }
      const auto divides = [&](Reading r) { return IsMultiple(value, *node.multiple_of, r); };
      if (node.multiple_of != nullptr && !InOurReading(divides)) return "multipleOf";
    } else if (value.is_string()) {
      const auto& text = value.get_ref<const std::string&>();
      if (!node.length.IsEverything() && Spend(text.size() / 8)) {
        const int64_t length = CountCodePoints(text);
        if (!node.length.Holds(length)) return length < node.length.min ? "minLength" : "maxLength";
      }
      if (node.pattern != nullptr && !Finds(*node.pattern, text)) return "pattern";
      if (node.format != nullptr && !Answered(node.format->accepts(text, steps_left_)))
        return node.format->keyword;
    } else if (value.is_array() && !node.item_count.Holds(std::ssize(value))) {
      return std::ssize(value) < node.item_count.min ? "minItems" : "maxItems";
    } else if (value.is_object() && !node.property_count.Holds(std::ssize(value))) {
      return std::ssize(value) < node.property_count.min ? "minProperties" : "maxProperties";
    }
    return nullptr;
  }

  Failure VisitPart(const char* keyword, const Node& node, const Json& part) {
    Failure failure = node.types == 0 ? Failure{keyword, &node, &part} : Visit(node, part, nullptr);
    ++failure.depth;
    return failure;
  }

  Failure VisitArray(const Node& node, const Json& array, Evaluated evaluated) {
    if ((node.ConstrainedTypes() & kArray) == 0) return {};
    absl::flat_hash_set<std::string> seen;
    int64_t contained = 0;
    for (size_t i = 0; i < array.size() && Spend(1); ++i) {
      const Node* schema = i < node.prefix_items.size() ? node.prefix_items[i] : node.items;
      if (schema != nullptr) {
        if (const Failure failure = VisitPart("items", *schema, array[i])) return failure;
      }
      const bool counts = node.contains != nullptr && !Visit(*node.contains, array[i], nullptr);
      contained += static_cast<int>(counts);
      if (evaluated != nullptr && (schema != nullptr || (counts && node.contains_evaluates)))
        (*evaluated)[i] = true;
      if (node.unique_items && !seen.insert(KeyOf(array[i])).second)
        return {"uniqueItems", &node, &array};
    }
    if (node.contains == nullptr || node.contains_count.Holds(contained)) return {};
    if (contained > node.contains_count.max) return {"maxContains", &node, &array};
    return {contained == 0 ? "contains" : "minContains", &node, &array};
  }

  Failure VisitObject(const Node& node, const Json& object, Evaluated evaluated) {
    if ((node.ConstrainedTypes() & kObject) == 0) return {};
    absl::flat_hash_set<std::string_view> keys;
    size_t i = 0;
    for (const auto& [key, member] : object.get_ref<const Json::object_t&>()) {
      if (!Spend(kStepsPerVisit + key.size() / 8)) return {};
      if (!node.required.empty() || !node.dependents.empty()) keys.insert(key);
      if (node.property_names != nullptr && Visit(*node.property_names, AsValue(key), nullptr))
        return {.keyword = "propertyNames", .node = &node, .value = &object, .bad_key = &key};
      bool applied = false;
      if (const Failure failure = VisitMember(node, key, member, applied)) return failure;
      if (evaluated != nullptr && applied) (*evaluated)[i] = true;
      ++i;
    }
    Spend(node.required.size() + node.dependents.size());
    for (const std::string_view& key : node.required) {
      if (!keys.contains(key)) return {"required", &node, &object, &key};
    }
    for (const Node::Dependent& dependent : node.dependents) {
      if (!keys.contains(dependent.key)) continue;
      if (Failure failure = Visit(*dependent.schema, object, evaluated)) {
        if (dependent.schema->source == nullptr) failure.keyword = dependent.keyword;
        return failure;
      }
    }
    return {};
  }

  Failure VisitMember(const Node& node, const std::string& key, const Json& member, bool& applied) {
    if (const auto listed = node.properties.find(key); listed != node.properties.end()) {
      applied = true;
      if (const Failure failure = VisitPart("properties", *listed->second, member)) return failure;
    }
    for (const auto& [pattern, schema] : node.pattern_properties) {
      if (gave_up_ || !Finds(*pattern, key)) continue;
      applied = true;
      if (const Failure failure = VisitPart("patternProperties", *schema, member)) return failure;
    }
    if (applied || node.additional_properties == nullptr) return {};
    applied = true;
    return VisitPart("additionalProperties", *node.additional_properties, member);
  }

  // Results are remembered by address, so the value must last.
  const Json& AsValue(const std::string& key) {
    std::unique_ptr<Json>& value = key_values_[&key];
    if (value == nullptr) value = std::make_unique<Json>(key);
    return *value;
  }

  Failure VisitInPlace(const Node& node, const Json& value, Evaluated evaluated) {
    for (const Node* part : node.all_of) {
      if (const Failure failure = Visit(*part, value, evaluated)) return failure;
    }
    if (const Failure failure = VisitUnion(node, /*only_one=*/false, value, evaluated))
      return failure;
    if (const Failure failure = VisitUnion(node, /*only_one=*/true, value, evaluated))
      return failure;
    if (node.negated != nullptr && !Visit(*node.negated, value, nullptr))
      return {"not", &node, &value};
    if (node.condition == nullptr) return {};
    const Node* branch = Visit(*node.condition, value, evaluated) ? node.otherwise : node.then;
    return branch == nullptr ? Failure() : Visit(*branch, value, evaluated);
  }

  Failure VisitUnion(const Node& node, bool only_one, const Json& value, Evaluated evaluated) {
    const std::vector<const Node*>& branches = only_one ? node.one_of : node.any_of;
    const Failure whole{only_one ? "oneOf" : "anyOf", &node, &value};
    // If just one branch is meant for such a value, as in Optional[T], its failure says more.
    Failure likely;
    int passed = 0, meant = 0;
    for (const Node* branch : branches) {
      const Failure failure = Visit(*branch, value, evaluated);
      if (!failure) {
        if (++passed > 1 && only_one) return whole;
        if (!only_one && evaluated == nullptr) break;
      } else if (const std::string_view keyword = failure.keyword;
                 !(failure.depth == 0 && keyword == "type") &&
                 !(failure.depth == 1 && keyword == "const")) {
        likely = failure;
        ++meant;
      }
    }
    if (passed > 0 || branches.empty()) return {};
    return meant == 1 ? likely : whole;
  }

  Reading reading_;
  int64_t& steps_left_;
  int depth_ = 0;
  bool gave_up_ = false;
  bool readings_differ_ = false;
  absl::flat_hash_map<std::pair<const Node*, const Json*>, Failure> results_;
  absl::flat_hash_map<const std::string*, std::unique_ptr<Json>> key_values_;
};

std::string Describe(const Failure& failure, const Json& whole) {
  const std::string pointer = Abbreviate(PointerTo(*failure.value, whole), 200);
  const std::string start = absl::StrCat(pointer.empty() ? "the value" : "the value at ", pointer,
                                         " breaks ", failure.keyword);
  if (failure.missing_key != nullptr)
    return absl::StrCat(start, ": it lacks ", PreviewJson(*failure.missing_key));
  if (failure.bad_key != nullptr)
    return absl::StrCat(start, ": it has the key ", PreviewJson(*failure.bad_key));
  if (failure.node->types == 0) return absl::StrCat(start, ": nothing is allowed there");
  const Json* rule = failure.node->source == nullptr
                         ? nullptr
                         : FindMember(*failure.node->source, failure.keyword);
  return absl::StrCat(start, rule == nullptr ? "" : " " + PreviewJson(*rule), ": it is ",
                      PreviewJson(*failure.value));
}

// No answer if it gave up.
std::optional<Failure> FindFailure(const Node& node, const Json& value, int64_t& steps_left) {
  for (const Reading reading : {Reading::kSpecification, Reading::kPython}) {
    Validator validator(reading, steps_left);
    Failure failure = validator.Visit(node, value, nullptr);
    failure.reading = reading;
    if (validator.gave_up()) return std::nullopt;
    if (failure || !validator.readings_differ()) return failure;
  }
  return Failure();
}

}  // namespace

absl::Status Validate(const Node& node, const Json& value, int64_t& steps_left) {
  const std::optional<Failure> failure = FindFailure(node, value, steps_left);
  if (!failure.has_value()) {
    return absl::ResourceExhaustedError(
        "checking the value takes more than the limit of work; simplify the schema's patterns, or "
        "its nested anyOf, oneOf and allOf");
  }
  if (!*failure) return absl::OkStatus();
  return Invalid(Describe(*failure, value),
                 failure->reading == Reading::kPython
                     ? " (by Python's arithmetic and regular expressions)"
                     : "");
}

bool IsValid(const Node& node, const Json& value, int64_t& steps_left) {
  const std::optional<Failure> failure = FindFailure(node, value, steps_left);
  return failure.has_value() && !*failure;
}

}  // namespace chorus::schema
