#include "text/schema/node.h"

namespace chorus::schema {

Types Node::ConstrainedTypes() const {
  Types result = 0;
  if (!bounds.empty() || multiple_of != nullptr) result |= kNumber;
  if (!length.IsEverything() || pattern != nullptr || format != nullptr) result |= kString;
  if (!prefix_items.empty() || items != nullptr || unevaluated_items != nullptr ||
      !item_count.IsEverything() || unique_items || contains != nullptr)
    result |= kArray;
  if (lists_properties || !properties.empty() || !pattern_properties.empty() ||
      additional_properties != nullptr || unevaluated_properties != nullptr ||
      property_names != nullptr || !required.empty() || !property_count.IsEverything() ||
      !dependents.empty())
    result |= kObject;
  return result;
}

std::vector<const Node*> Node::InPlace() const {
  std::vector<const Node*> result = {negated, condition, then, otherwise};
  std::erase(result, nullptr);
  for (const auto* list : {&all_of, &any_of, &one_of})
    result.insert(result.end(), list->begin(), list->end());
  for (const Dependent& dependent : dependents) result.push_back(dependent.schema);
  return result;
}

}  // namespace chorus::schema
