#include "text/grammar/program/flatten.h"

#include <grammar_impl.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "text/grammar/limits.h"

namespace chorus::grammars {
namespace {

using Nodes = std::vector<std::vector<Edge>>;
using enum Edge::Kind;

// Node 0 is our own start.
int32_t NodeOf(int32_t state) { return state + 1; }

int32_t StartOf(const xgrammar::Grammar& grammar, int32_t rule) {
  return NodeOf(grammar->per_rule_fsms[rule]->GetFsm().GetStart());
}

// These change what a rule matches, or how it is sampled, in ways that an Automaton cannot say.
void CheckAttributes(const xgrammar::Grammar& grammar, int32_t id) {
  const auto& rule = grammar->GetRule(id);
  const char* attribute = rule.max_tokens >= 0                        ? "max_tokens"
                          : rule.max_chars >= 0                       ? "max_chars"
                          : rule.temperature                          ? "temperature"
                          : grammar->GetSuffixStopInfo(id) != nullptr ? "stop or suffix"
                          : rule.is_lazy                              ? "lazy, stop or suffix"
                                                                      : nullptr;
  if (attribute != nullptr)
    throw std::runtime_error("rule " + rule.name + ": " + attribute + " is not supported");
}

void CopyEdge(const xgrammar::Grammar& grammar, const xgrammar::FSMEdge& edge, int32_t from,
              Nodes& nodes) {
  const int32_t target = NodeOf(edge.target);
  if (edge.IsCharRange()) {
    nodes[from].push_back({kBytes, target, 0, edge.min, edge.max});
  } else if (edge.IsEpsilon()) {
    nodes[from].push_back({kEmpty, target});
  } else if (edge.IsRuleRef()) {
    nodes[from].push_back({kCall, target, StartOf(grammar, edge.GetRefRuleId())});
  } else if (edge.IsRepeatRef()) {
    const auto repeat = grammar->complete_fsm.GetRepeatEdgeInfo(edge.GetAuxIndex());
    const int32_t high = repeat.Upper() < 0 ? Edge::kUnbounded : repeat.Upper();
    if (repeat.Lower() < 0 || repeat.Lower() > high)
      throw std::runtime_error("a repetition's lower bound is above its upper bound");
    nodes[from].push_back({kEmpty, static_cast<int32_t>(nodes.size())});
    nodes.push_back({{kRepeat, target, StartOf(grammar, repeat.RuleId()), repeat.Lower(), high}});
  } else if (edge.IsToken()) {
    const auto tokens = grammar->complete_fsm.GetTokenEdgeInfo(edge.GetAuxIndex());
    for (const int32_t token : std::span(tokens.TokenIds(), tokens.Count()))
      nodes[from].push_back({kToken, target, token});
  } else {
    throw std::runtime_error(
        "formats for any token but some, such as any_tokens and exclude_token, are not supported");
  }
}

Nodes CopyNodes(const xgrammar::Grammar& grammar) {
  const xgrammar::CompactFSM& all = grammar->complete_fsm;
  if (all.GetNumEdges() > kMaxEdges) {
    throw std::runtime_error("it is too large once compiled; the limit is " +
                             std::to_string(kMaxEdges) + " transitions");
  }
  Nodes nodes(NodeOf(all.NumStates()));
  for (int32_t rule = 0; rule < grammar->NumRules(); ++rule) {
    CheckAttributes(grammar, rule);
    for (const int32_t end : grammar->per_rule_fsms[rule]->GetFsm().GetEnds())
      nodes[NodeOf(end)].push_back({kReturn});
  }
  for (int32_t state = 0; state < all.NumStates(); ++state) {
    for (const xgrammar::FSMEdge& edge : all.GetEdges(state))
      CopyEdge(grammar, edge, NodeOf(state), nodes);
  }
  return nodes;
}

bool MustCall(const Edge& edge) {
  return edge.kind == kCall || (edge.kind == kRepeat && edge.low > 0);
}

bool CanFinishBy(const Edge& edge, const std::vector<bool>& can_finish) {
  return edge.kind == kReturn ||
         (can_finish[edge.target] && (!MustCall(edge) || can_finish[edge.what]));
}

// For each node, whether some text leads from it to its rule's end.
std::vector<bool> FindFinishingNodes(const Nodes& nodes) {
  using Way = std::pair<int32_t, const Edge*>;  // an edge, after the node that it leaves
  std::vector<Way> to_check;
  std::vector<std::vector<Way>> waiting_for(nodes.size());
  for (int32_t node = 0; node < std::ssize(nodes); ++node) {
    for (const Edge& edge : nodes[node]) {
      (edge.kind == kReturn ? to_check : waiting_for[edge.target]).emplace_back(node, &edge);
      if (MustCall(edge)) waiting_for[edge.what].emplace_back(node, &edge);
    }
  }
  std::vector<bool> can_finish(nodes.size());
  while (!to_check.empty()) {
    const auto [node, edge] = to_check.back();
    to_check.pop_back();
    if (can_finish[node] || !CanFinishBy(*edge, can_finish)) continue;
    can_finish[node] = true;
    to_check.insert(to_check.end(), waiting_for[node].begin(), waiting_for[node].end());
  }
  return can_finish;
}

// Otherwise a mask could lead a row to where no token is allowed, or into a rule with no end.
void RemoveDeadEnds(Nodes& nodes) {
  const std::vector<bool> can_finish = FindFinishingNodes(nodes);
  if (!can_finish[0]) throw std::runtime_error("no text can match it");
  for (std::vector<Edge>& edges : nodes)
    std::erase_if(edges, [&](const Edge& edge) { return !CanFinishBy(edge, can_finish); });
}

// A call at the end of a rule becomes a jump. XGrammar writes loops, such as that over a string's
// characters, as rules that end by calling themselves, and each round would be a new state.
void ReplaceLastCalls(Nodes& nodes) {
  for (std::vector<Edge>& edges : nodes) {
    for (Edge& edge : edges) {
      const std::vector<Edge>& after = nodes[edge.target];
      if (edge.kind == kCall && after.size() == 1 && after[0].kind == kReturn)
        edge = {kEmpty, edge.what};
    }
  }
}

}  // namespace

Automaton Flatten(const xgrammar::Grammar& grammar, bool may_start_with_space) {
  Nodes nodes = CopyNodes(grammar);
  const int32_t root = StartOf(grammar, grammar->GetRootRuleId());
  nodes[0].push_back({kEmpty, root});
  if (may_start_with_space) nodes[0].push_back({kBytes, root, 0, ' ', ' '});
  RemoveDeadEnds(nodes);
  ReplaceLastCalls(nodes);

  Automaton automaton{.first_edge = {0}};
  for (const std::vector<Edge>& edges : nodes) {
    automaton.edges.insert(automaton.edges.end(), edges.begin(), edges.end());
    automaton.first_edge.push_back(std::ssize(automaton.edges));
  }
  return automaton;
}

}  // namespace chorus::grammars
