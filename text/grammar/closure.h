// Follows the edges of an Automaton that read nothing, as an Earley parser predicts and completes.
#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "text/grammar/automaton.h"

namespace chorus::grammars {

// One way to have read a text.
struct Item {
  static constexpr int32_t kNoCallers = 0;  // the grammar ends with this rule

  int32_t node;
  int32_t count;    // the rounds that are done, if the node repeats; else 0
  int32_t callers;  // names the items that go on when this rule ends

  auto operator<=>(const Item&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Item& item) {
    return Hash::combine(std::move(hash), item.node, item.count, item.callers);
  }
};

struct Closure {
  std::vector<Item> readers;  // the items that can read a byte or a token
  bool complete = false;
  // Above kMaxStateWork the closure was given up, and has nothing else. This is the same whatever
  // was computed before, so that a row's outcome doesn't depend on other rows.
  int64_t work = 0;
};

// Unlike in Earley's parser, an item doesn't say where in the text its rule began, but who called
// it, and equal sets of callers share a name. So texts that can go on in the same ways mostly have
// equal items, and can share a mask.
class ClosureFinder {
 public:
  explicit ClosureFinder(const Automaton& automaton) : automaton_(automaton) {}

  Closure Find(std::span<const Item> items);
  size_t bytes() const { return bytes_; }

 private:
  // A rule that is entered in this closure. It can gain callers until the closure is done, so items
  // name it by the complement (~) of its index until then.
  struct Call {
    std::vector<Item> callers;
    bool has_ended = false;
    int32_t name = Item::kNoCallers;
  };

  void Add(const Item& item);
  void Follow(const Item& item);
  void Enter(int32_t rule, const Item& caller);
  void End(int32_t callers);
  void ResumeAfterNothing(const Item& caller);
  void NameCalls();
  // Also sorts them, and leaves out those that another covers.
  std::vector<Item> WithFinalNames(std::vector<Item> items) const;
  bool Covers(const Item& one, const Item& other) const;

  const Automaton& automaton_;
  std::vector<std::vector<Item>> callers_{1};  // by name
  absl::flat_hash_map<std::vector<Item>, int32_t> names_;
  size_t bytes_ = 0;

  // Of the closure in progress.
  Closure closure_;
  std::vector<Item> to_follow_;
  absl::flat_hash_set<Item> seen_;
  std::vector<Call> calls_;
  absl::flat_hash_map<int32_t, int32_t> call_of_rule_;
};

}  // namespace chorus::grammars
