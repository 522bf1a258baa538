// Finds how short the pieces of a split context can be.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <ranges>

namespace chorus::cuda {

// The least length from 1 on that `fits`, or else `most`. Any longer one must fit too.
template <typename Predicate>
int32_t LeastLength(int32_t most, Predicate fits) {
  if (fits(1)) return 1;
  const auto lengths = std::views::iota(1, most);
  return 1 + static_cast<int32_t>(std::ranges::partition_point(lengths, std::not_fn(fits)) -
                                  lengths.begin());
}

}  // namespace chorus::cuda
