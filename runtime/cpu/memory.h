// Host memory for tensors: aligned, on huge pages where it is large, and free until it is touched.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/tensor.h"

namespace chorus::cpu {

// Zeroed pages of their own. The first few MiB are on small pages, so a small job touches little.
absl::StatusOr<Buffer> MapPages(size_t bytes);

// Packs weights back to back. A small model's matrices are each less than a huge page, and on small
// pages the processor's prefetcher stops every 4 KiB.
class WeightArena {
 public:
  explicit WeightArena(ThreadPool& pool) : pool_(pool) {}

  // Zeroed. The buffer keeps the memory alive, also after the arena is gone.
  absl::StatusOr<Buffer> Allocate(size_t bytes);

 private:
  ThreadPool& pool_;
  std::shared_ptr<Buffer> region_;
  size_t used_ = 0;
  size_t touched_ = 0;
};

// What the machine, and the control group if there is one, can still give without swapping.
int64_t AvailableMemoryBytes();

// What this process may still map under `ulimit -v` and `ulimit -d`, which count untouched pages.
int64_t AvailableAddressSpace();

}  // namespace chorus::cpu
