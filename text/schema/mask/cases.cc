#include "text/schema/mask/cases.h"

#include <algorithm>

#include "text/schema/validator.h"

namespace chorus::schema {
namespace {

// XGrammar compiles each case, and follows all that still fit at each token. So there are limits on
// the cases of one union, of unions that multiply, and of keywords that only rule values out.
constexpr size_t kMaxUnionCases = 10'000;
constexpr size_t kMaxProductCases = 128;
constexpr size_t kMaxConditionCases = 32;

constexpr size_t kMaxComparedBranches = 300;
constexpr size_t kMaxOppositeBranches = 8;
constexpr int kMaxLookDepth = 4;

bool HasPlainKeywords(const Node& node) {
  return node.types != kAnyType || !node.choices.empty() || node.ConstrainedTypes() != 0;
}

bool HasBranches(const Node& node) {
  return !node.any_of.empty() || !node.one_of.empty() || node.negated != nullptr ||
         node.condition != nullptr;
}

// Whether Opposite can spell out each way of breaking `node`.
bool IsInvertible(const Node& node) {
  return node.choices.empty() && (node.ConstrainedTypes() & (kString | kArray)) == 0 &&
         node.multiple_of == nullptr && node.pattern_properties.empty() &&
         node.additional_properties == nullptr && node.unevaluated_properties == nullptr &&
         node.property_names == nullptr && node.property_count.IsEverything() &&
         node.dependents.empty() && node.one_of.empty() && node.condition == nullptr &&
         node.required.size() + node.properties.size() + node.all_of.size() <= kMaxOppositeBranches;
}

}  // namespace

const Node& SkipReferences(const Node& node) {
  const Node* target = &node;
  while (target->all_of.size() == 1 && !HasPlainKeywords(*target) && !HasBranches(*target))
    target = target->all_of[0];
  return *target;
}

bool IsTrivial(const Node& node) {
  return node.all_of.empty() && !HasPlainKeywords(node) && !HasBranches(node);
}

std::vector<Case> CaseSplitter::Split(const Conjunction& nodes) {
  Cases cases(1);
  for (const Node* node : nodes) cases = Apply(std::move(cases), *node);
  return cases;
}

CaseSplitter::Cases CaseSplitter::Apply(Cases cases, const Node& node) {
  Cases done, open;
  for (Case& one : cases) {
    if (!context_.Spend(16 + one.nodes.size())) return {};
    if (std::ranges::count(one.nodes, &node) > 0) {
      done.push_back(std::move(one));
      continue;
    }
    one.nodes.push_back(&node);
    one.types &= node.types;
    if ((one.types & kObject) != 0 && ContradictsItself(one, node)) one.types &= ~kObject;
    if (one.types != 0) open.push_back(std::move(one));
  }
  if (open.empty()) return done;

  for (const Node* part : node.all_of) open = Apply(std::move(open), *part);
  if (!node.any_of.empty())
    open = ApplyEither(std::move(open), node.any_of, "anyOf", kMaxProductCases);
  if (!node.one_of.empty())
    open = ApplyEither(std::move(open), ExclusiveBranches(node), "oneOf", kMaxProductCases);
  // A `not` that we made up ourselves stands for what cannot be spelled out.
  if (node.negated != nullptr && node.source != nullptr) {
    context_.LeaveToCheck("not");
    open = ApplyEither(std::move(open), {{Opposite(*node.negated, 0)}}, "not", kMaxConditionCases);
  }
  if (node.then != nullptr || node.otherwise != nullptr) {
    context_.LeaveToCheck("if");
    open = ApplyEither(std::move(open), ConditionBranches(node), "if", kMaxConditionCases);
  }
  for (const Node::Dependent& dependent : node.dependents) {
    open = ApplyEither(std::move(open), DependentBranches(dependent), dependent.keyword,
                       kMaxConditionCases);
  }
  std::ranges::move(open, std::back_inserter(done));
  return done;
}

CaseSplitter::Cases CaseSplitter::ApplyEither(Cases cases, std::span<const Node* const> branches,
                                              const char* keyword, size_t max_cases) {
  max_cases = cases.size() == 1 ? kMaxUnionCases : std::max(max_cases, cases.size());
  Cases result;
  for (const Node* branch : branches) {
    std::ranges::move(Apply(cases, *branch), std::back_inserter(result));
    if (context_.steps_left < 0) return {};
    if (result.size() > max_cases) {
      context_.LeaveToCheck(keyword);
      return cases;
    }
  }
  return result;
}

// Whether, with `added`, a required key is left with no value. Finding that early keeps a row of
// `if`s on one key from doubling the cases each time.
bool CaseSplitter::ContradictsItself(const Case& one, const Node& added) {
  if (one.nodes.size() == 1) return false;
  const auto is_impossible = [&](std::string_view key) {
    Conjunction schemas;
    const Choices* choices = nullptr;
    bool is_forbidden = false;
    context_.Spend(2 * one.nodes.size());
    for (const Node* node : one.nodes) {
      const auto found = node->properties.find(key);
      if (found == node->properties.end()) continue;
      const Node& schema = *schemas.emplace_back(&SkipReferences(*found->second));
      if (!schema.choices.empty()) choices = &schema.choices[0];
      is_forbidden |= schema.types == 0;
    }
    if (!is_forbidden && (choices == nullptr || schemas.size() < 2)) return false;
    const auto requires_key = [&](const Node* node) {
      context_.Spend(node->required.size());
      return std::ranges::count(node->required, key) > 0;
    };
    if (std::ranges::none_of(one.nodes, requires_key)) return false;
    return is_forbidden || std::ranges::none_of(choices->values, [&](const Json* value) {
             return std::ranges::all_of(schemas, [&](const Node* schema) {
               return IsValid(*schema, *value, context_.steps_left);
             });
           });
  };
  return std::ranges::any_of(added.property_order, is_impossible) ||
         std::ranges::any_of(added.required, is_impossible);
}

// A key that has one constant in `a` and another in `b`, as in a discriminated union.
std::optional<std::string_view> CaseSplitter::FindTag(const Node& a, const Node& b) {
  const auto is_constant = [](const Node* schema) {
    const Node& node = SkipReferences(*schema);
    return !node.choices.empty() && node.choices[0].values.size() == 1;
  };
  for (const std::string_view key : a.property_order) {
    if (!context_.Spend(4)) break;
    const auto in_b = b.properties.find(key);
    if (in_b == b.properties.end()) continue;
    const Node* in_a = a.properties.at(key);
    if (is_constant(in_a) && is_constant(in_b->second) && AreDisjoint(*in_a, *in_b->second, 0))
      return key;
  }
  return std::nullopt;
}

// The branches of oneOf, each with what keeps it apart from the others, as far as that is simple.
const Conjunction& CaseSplitter::ExclusiveBranches(const Node& node) {
  const auto [place, is_new] = exclusive_branches_.try_emplace(&node, node.one_of);
  Conjunction& branches = place->second;
  if (!is_new) return branches;
  if (branches.size() > kMaxComparedBranches) {
    context_.LeaveToCheck("oneOf");
    return branches;
  }
  for (size_t i = 0; i < branches.size(); ++i) {
    const Node& branch = SkipReferences(*node.one_of[i]);
    Conjunction parts = {node.one_of[i]};
    std::vector<std::string_view> tags;
    Types crowded = 0;  // the types whose empty value another branch takes
    for (size_t j = 0; j < branches.size(); ++j) {
      const Node& other = SkipReferences(*node.one_of[j]);
      if (i == j) continue;
      // pydantic doesn't list a tag that has a default as required, and yet needs it.
      const std::optional<std::string_view> tag = FindTag(branch, other);
      if (tag.has_value() && std::ranges::count(tags, *tag) == 0) tags.push_back(*tag);
      if ((tag.has_value() && branch.types == kObject) || AreDisjoint(branch, other, 0) ||
          AreDisjoint(other, branch, 0))
        continue;
      context_.LeaveToCheck("oneOf");
      for (const Json& empty : {Json::object(), Json::array()}) {
        if (IsValid(other, empty, context_.steps_left)) crowded |= TypeOf(empty);
      }
      if (!other.required.empty() && other.properties.empty() && IsInvertible(other))
        parts.push_back(Opposite(other, 0));
    }
    if (!tags.empty() || crowded != 0) {
      Node& apart = NewNode();
      apart.required = std::move(tags);
      apart.property_count.min = (crowded & kObject) != 0 ? 1 : 0;
      apart.item_count.min = (crowded & kArray) != 0 ? 1 : 0;
      parts.push_back(&apart);
    }
    if (parts.size() > 1) branches[i] = AllOf(std::move(parts));
  }
  return branches;
}

const Conjunction& CaseSplitter::ConditionBranches(const Node& node) {
  Conjunction& branches = condition_branches_[&node];
  if (branches.empty()) {
    branches = {AllOf({node.condition, node.then}),
                AllOf({Opposite(*node.condition, 0), node.otherwise})};
  }
  return branches;
}

const Conjunction& CaseSplitter::DependentBranches(const Node::Dependent& dependent) {
  Conjunction& branches = dependent_branches_[&dependent];
  if (branches.empty()) {
    Node& with = NewNode(kObject);
    with.required = {dependent.key};
    with.all_of = {dependent.schema};
    branches = {Lacking(dependent.key), &with};
  }
  return branches;
}

// True only if it is plain that no value satisfies both. Of required keys, it reads those of `a`.
bool CaseSplitter::AreDisjoint(const Node& a, const Node& b, int depth) {
  const Node &x = SkipReferences(a), &y = SkipReferences(b);
  const Types common = x.types & y.types;
  if (common == 0) return true;
  if (!context_.Spend(16) || depth >= kMaxLookDepth) return false;
  for (const auto& [one, other] : {std::pair(&x, &y), std::pair(&y, &x)}) {
    if (!one->choices.empty()) {
      return std::ranges::none_of(one->choices[0].values, [&](const Json* value) {
        return IsValid(*other, *value, context_.steps_left);
      });
    }
  }
  if (common != kObject || !context_.Spend(4 * x.required.size())) return false;
  return std::ranges::any_of(x.required, [&](std::string_view key) {
    const auto in_x = x.properties.find(key), in_y = y.properties.find(key);
    if (in_y == y.properties.end()) {
      return y.pattern_properties.empty() && y.additional_properties != nullptr &&
             y.additional_properties->types == 0;
    }
    return in_x != x.properties.end() && AreDisjoint(*in_x->second, *in_y->second, depth + 1);
  });
}

// A node that all values satisfy which break `node`.
const Node* CaseSplitter::Opposite(const Node& original, int depth) {
  const Node& node = SkipReferences(original);
  if (const auto known = opposites_.find(&node); known != opposites_.end()) return known->second;
  Node& result = NewNode();
  if (depth >= kMaxLookDepth || !IsInvertible(node)) {
    result.negated = &node;  // which still sorts out the values of an enum
    return opposites_[&node] = &result;
  }
  Conjunction& ways = result.any_of;
  if (node.types != kAnyType) ways.push_back(&NewNode(kAnyType & ~node.types));
  for (const Bound& bound : node.bounds) {
    Node& beyond = NewNode(kNumber);
    beyond.bounds = {{bound.number, !bound.is_upper, !bound.is_exclusive}};
    ways.push_back(&beyond);
  }
  for (const std::string_view key : node.required) {
    Node& without = NewNode(kObject);
    without.all_of = {Lacking(key)};
    ways.push_back(&without);
  }
  for (const std::string_view key : node.property_order) {
    Node& wrong = NewNode(kObject);
    wrong.required = {key};
    wrong.AddProperty(key, Opposite(*node.properties.at(key), depth + 1));
    ways.push_back(&wrong);
  }
  for (const Node* part : node.all_of) ways.push_back(Opposite(*part, depth + 1));
  if (!node.any_of.empty()) {
    Conjunction none;
    for (const Node* branch : node.any_of) none.push_back(Opposite(*branch, depth + 1));
    ways.push_back(AllOf(std::move(none)));
  }
  if (node.negated != nullptr) ways.push_back(node.negated);
  if (ways.empty()) result.types = 0;
  return opposites_[&node] = &result;
}

const Node* CaseSplitter::Lacking(std::string_view key) {
  Node& node = NewNode();
  node.AddProperty(key, &NewNode(0));
  return &node;
}

const Node* CaseSplitter::AllOf(Conjunction nodes) {
  std::erase(nodes, nullptr);
  Node& node = NewNode();
  node.all_of = std::move(nodes);
  return &node;
}

Node& CaseSplitter::NewNode(Types types) {
  context_.Spend(sizeof(Node));
  Node& node = made_.emplace_back();
  node.types = types;
  return node;
}

}  // namespace chorus::schema
