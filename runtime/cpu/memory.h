// Host memory for tensors: aligned, on huge pages where it is large, and free until it is touched.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "runtime/tensor.h"

namespace chorus::cpu {

// Zeroed pages of their own.
absl::StatusOr<Buffer> MapPages(size_t bytes);

// Packs weights back to back. A small model's matrices are each less than a huge page, and on small
// pages the processor's prefetcher stops every 4 KiB.
class WeightArena {
 public:
  // Zeroed. The buffer keeps the memory alive, also after the arena is gone.
  absl::StatusOr<Buffer> Allocate(size_t bytes);

 private:
  std::shared_ptr<Buffer> region_;
  std::span<std::byte> unused_;
};

// What the machine, and the control group if there is one, can still give without swapping.
int64_t AvailableMemoryBytes();

}  // namespace chorus::cpu
