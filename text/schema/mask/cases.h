// Takes allOf, anyOf, oneOf, not, if and dependencies apart into a list of plain alternatives.
#pragma once

#include <map>
#include <span>

#include "text/schema/mask/context.h"
#include "text/schema/node.h"

namespace chorus::schema {

// Nodes that all apply to one value.
using Conjunction = std::vector<const Node*>;

// One way to satisfy a schema. Of its nodes, the keywords that lead to other nodes on the same
// value have been dealt with, so that only the plain ones are left to read.
struct Case {
  Conjunction nodes;
  Types types = kAnyType;
};

class CaseSplitter {
 public:
  explicit CaseSplitter(MaskContext& context) : context_(context) {}

  // Every valid value is in some case. What would make too many cases is left to the check.
  std::vector<Case> Split(const Conjunction& nodes);

 private:
  using Cases = std::vector<Case>;

  Cases Apply(Cases cases, const Node& node);
  Cases ApplyEither(Cases cases, std::span<const Node* const> branches, const char* keyword,
                    size_t max_cases);
  bool ContradictsItself(const Case& one, const Node& added);

  const Conjunction& ExclusiveBranches(const Node& node);
  const Conjunction& ConditionBranches(const Node& node);
  const Conjunction& DependentBranches(const Node::Dependent& dependent);
  std::optional<std::string_view> FindTag(const Node& a, const Node& b);
  bool AreDisjoint(const Node& a, const Node& b, int depth);
  const Node* Opposite(const Node& node, int depth);
  const Node* Lacking(std::string_view key);
  const Node* AllOf(Conjunction nodes);
  Node& NewNode(Types types = kAnyType);

  MaskContext& context_;
  std::deque<Node> made_;
  absl::flat_hash_map<const Node*, const Node*> opposites_;
  // In a std::map, as references to them must outlast later additions.
  std::map<const Node*, Conjunction> exclusive_branches_, condition_branches_;
  std::map<const Node::Dependent*, Conjunction> dependent_branches_;
};

// Follows a node that is nothing but a $ref or an allOf of one.
const Node& SkipReferences(const Node& node);

// Whether every value satisfies it.
bool IsTrivial(const Node& node);

}  // namespace chorus::schema
