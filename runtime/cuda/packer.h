// Lays arrays end to end in host memory, and says where they will be on the device.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>

#include "parallel/range.h"

namespace chorus::cuda {

inline constexpr int64_t kSectionAlignment = 16;

class Packer {
 public:
  Packer(std::span<std::byte> host, std::byte* device) : host_(host), device_(device) {}

  // Leaves room for at least `room` items, so that the next array's place need not depend on them.
  template <std::ranges::contiguous_range Items, typename T = std::ranges::range_value_t<Items>>
  std::span<T> Put(const Items& items, size_t room = 0) {
    const size_t count = std::ranges::size(items);
    const size_t bytes = RoundUp(std::max(count, room) * sizeof(T), kSectionAlignment);
    const std::span<T> placed(reinterpret_cast<T*>(device_ + size_), count);
    overflowed_ = overflowed_ || bytes > host_.size() - size_;
    if (overflowed_) return placed;
    std::ranges::copy(std::as_bytes(std::span(items)), host_.subspan(size_).begin());
    size_ += bytes;
    return placed;
  }

  // Whether an array has not fitted, so that the step must not run.
  bool overflowed() const { return overflowed_; }
  std::span<const std::byte> packed() const { return host_.first(size_); }

 private:
  std::span<std::byte> host_;
  std::byte* device_;
  size_t size_ = 0;
  bool overflowed_ = false;
};

}  // namespace chorus::cuda
