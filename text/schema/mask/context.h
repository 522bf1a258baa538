// What the steps of rewriting one schema for XGrammar have in common.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

namespace chorus::schema {

struct MaskContext {
  // The work that is left, in the validator's steps. In all it is a few seconds.
  int64_t steps_left = 200'000'000;
  // The keywords that the mask doesn't enforce in full.
  std::set<std::string> afterwards;

  void LeaveToCheck(std::string_view keyword) { afterwards.emplace(keyword); }

  // Says whether the work is still within the limit.
  bool Spend(size_t steps) { return (steps_left -= static_cast<int64_t>(steps)) >= 0; }
};

}  // namespace chorus::schema
