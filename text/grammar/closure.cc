#include "text/grammar/closure.h"

#include <algorithm>
#include <tuple>

#include "text/grammar/limits.h"

namespace chorus::grammars {

Closure ClosureFinder::Find(std::span<const Item> items) {
  closure_ = {};
  to_follow_.clear();
  seen_.clear();
  calls_.clear();
  call_of_rule_.clear();
  for (const Item& item : items) Add(item);
  while (!to_follow_.empty() && closure_.work <= kMaxStateWork) {
    const Item item = to_follow_.back();
    to_follow_.pop_back();
    Follow(item);
  }
  if (closure_.work > kMaxStateWork) return {.work = kMaxStateWork + 1};
  if (!calls_.empty()) NameCalls();
  closure_.readers = WithFinalNames(std::move(closure_.readers));
  return std::move(closure_);
}

void ClosureFinder::Add(const Item& item) {
  ++closure_.work;
  if (seen_.insert(item).second) to_follow_.push_back(item);
}

void ClosureFinder::Follow(const Item& item) {
  bool reads = false;
  for (const Edge& edge : automaton_.EdgesOf(item.node)) {
    ++closure_.work;
    const Item after{edge.target, 0, item.callers};
    switch (edge.kind) {
      case Edge::Kind::kBytes:
      case Edge::Kind::kToken:
        reads = true;
        break;
      case Edge::Kind::kEmpty:
        Add(after);
        break;
      case Edge::Kind::kCall:
        Enter(edge.what, after);
        break;
      case Edge::Kind::kRepeat: {
        if (item.count >= edge.low) Add(after);
        // With no upper bound, all counts from the lower one on are alike.
        const int32_t highest = edge.high == Edge::kUnbounded ? std::max(edge.low, 1) : edge.high;
        if (item.count < edge.high)
          Enter(edge.what, {item.node, std::min(item.count + 1, highest), item.callers});
        break;
      }
      case Edge::Kind::kReturn:
        End(item.callers);
        break;
    }
  }
  if (reads) closure_.readers.push_back(item);
}

void ClosureFinder::Enter(int32_t rule, const Item& caller) {
  const auto [entry, is_new] = call_of_rule_.try_emplace(rule, calls_.size());
  const int32_t index = entry->second;
  if (is_new) {
    calls_.emplace_back();
    Add({rule, 0, ~index});
  }
  calls_[index].callers.push_back(caller);
  if (calls_[index].has_ended) ResumeAfterNothing(caller);
}

void ClosureFinder::End(int32_t callers) {
  if (callers == Item::kNoCallers) {
    closure_.complete = true;
  } else if (callers > 0) {
    for (const Item& caller : callers_[callers]) Add(caller);
  } else if (Call& call = calls_[~callers]; !std::exchange(call.has_ended, true)) {
    for (const Item& caller : call.callers) ResumeAfterNothing(caller);
  }
}

void ClosureFinder::ResumeAfterNothing(const Item& caller) {
  // If a round can be empty, so can all that are still required. There is no need to count them.
  const bool repeats = caller.count > 0;
  Add({repeats ? automaton_.EdgesOf(caller.node)[0].target : caller.node, 0, caller.callers});
}

// A call's name depends on its callers' names, so this goes from the outermost calls inward.
void ClosureFinder::NameCalls() {
  std::vector<int> unnamed_callers(calls_.size());
  std::vector<std::vector<int32_t>> callees(calls_.size());
  std::vector<int32_t> ready;
  for (int32_t index = 0; index < std::ssize(calls_); ++index) {
    for (const Item& caller : calls_[index].callers) {
      if (caller.callers >= 0) continue;
      ++unnamed_callers[index];
      callees[~caller.callers].push_back(index);
    }
    if (unnamed_callers[index] == 0) ready.push_back(index);
  }
  const size_t first_new = callers_.size();
  while (!ready.empty()) {
    const int32_t index = ready.back();
    ready.pop_back();
    const auto [entry, is_new] =
        names_.try_emplace(WithFinalNames(calls_[index].callers), callers_.size());
    if (is_new) callers_.push_back(entry->first);
    calls_[index].name = entry->second;
    for (const int32_t callee : callees[index]) {
      if (--unnamed_callers[callee] == 0) ready.push_back(callee);
    }
  }

  // The rest are left-recursive, or called by a rule that is. They get names that nothing shares.
  std::vector<Call*> rest;
  for (Call& call : calls_) {
    if (call.name != Item::kNoCallers) continue;
    call.name = std::ssize(callers_) + std::ssize(rest);
    rest.push_back(&call);
  }
  for (const Call* call : rest) callers_.push_back(WithFinalNames(call->callers));

  for (const std::vector<Item>& callers : std::span(callers_).subspan(first_new))
    bytes_ += 2 * (sizeof(std::vector<Item>) + callers.size() * sizeof(Item));
}

std::vector<Item> ClosureFinder::WithFinalNames(std::vector<Item> items) const {
  for (Item& item : items) {
    if (item.callers < 0) item.callers = calls_[~item.callers].name;
  }
  std::ranges::sort(items, {},
                    [](const Item& item) { return std::tie(item.node, item.callers, item.count); });
  size_t kept = 0;
  for (const Item& item : items) {
    if (kept == 0 || !Covers(items[kept - 1], item)) items[kept++] = item;
  }
  items.resize(kept);
  return items;
}

// Once a repetition has enough rounds, fewer rounds allow all that more do. Without this,
// (\w+ ?){1,500} would keep every number of words that a text can be cut into.
bool ClosureFinder::Covers(const Item& one, const Item& other) const {
  if (one.node != other.node || one.callers != other.callers) return false;
  return one.count == other.count ||
         (one.count < other.count && one.count >= automaton_.EdgesOf(one.node)[0].low);
}

}  // namespace chorus::grammars
