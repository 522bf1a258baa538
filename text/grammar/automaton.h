// A compiled grammar, before any vocabulary: finite automata over bytes that may call each other.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace chorus::grammars {

struct Edge {
  enum class Kind : int32_t {
    kBytes,   // reads one byte from `low` to `high`
    kToken,   // reads the token `what`, whatever its text
    kEmpty,   // reads nothing
    kCall,    // reads what the rule that starts at node `what` does
    kRepeat,  // the same, from `low` to `high` times; its node has no other edge
    kReturn,  // ends the rule, and has no target
  };
  static constexpr int32_t kUnbounded = std::numeric_limits<int32_t>::max();

  Kind kind;
  int32_t target = 0;
  int32_t what = 0;
  int32_t low = 0;
  int32_t high = 0;
};

// A text starts at node 0. From every node that it can reach, it can be finished.
struct Automaton {
  std::vector<int32_t> first_edge;  // of each node, and then the number of edges
  std::vector<Edge> edges;

  std::span<const Edge> EdgesOf(int32_t node) const {
    return {edges.data() + first_edge[node], edges.data() + first_edge[node + 1]};
  }
};

}  // namespace chorus::grammars
