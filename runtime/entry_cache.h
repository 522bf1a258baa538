// The paged caches of sparse attention, whose entries are read one by one and not in runs.
//
// So an entry is one row of memory, in the same layout on every back end. The engine knows only the
// room that such a cache takes.
#pragma once

#include <cstdint>

#include "runtime/cache_codes.h"
#include "runtime/ops.h"

namespace chorus {

// Entry e of a sequence stands for the `rate` positions from e * rate on. It lies in the block of
// the last of them, so sequences that share the block agree on the entry.
struct EntryCache {
  DType dtype = DType::kF32;
  int dim = 0;
  // kInt8 or kFp8 for 8-bit entries, as in cache_codes.h. The dimensions from `rotated_from` on,
  // a multiple of 8, have a scale of their own.
  CodeType code = CodeType::kNone;
  int rotated_from = 0;
  int rate = 1;
  int window = 0;  // as in KvCacheView
  int block_size = 1;
  KvCacheView room;  // RoomSpec(), once the engine has given it memory

  explicit constexpr operator bool() const { return dim > 0; }

  constexpr int entry_bytes() const {
    const auto values = static_cast<int>(dim * SizeOf(dtype));
    return static_cast<int>(
        RoundUp(code == CodeType::kNone ? values : scales_at() + kCacheScales * sizeof(float), 16));
  }
  constexpr int scales_at() const { return static_cast<int>(RoundUp(dim, 8)); }
  // Room for as many entries as can end in one block.
  constexpr int64_t block_bytes() const { return CeilDiv(block_size, rate) * entry_bytes(); }

  // What to ask the engine for.
  constexpr KvCacheView RoomSpec() const {
    return {.dtype = dtype,
            .heads = 1,
            .head_dim = static_cast<int>(CeilDiv(block_bytes(), block_size * SizeOf(dtype))),
            .kind = CacheKind::kLatents,
            .window = window,
            .whole_blocks = true};
  }
  constexpr EntryCache In(const KvCacheView& memory) const {
    EntryCache placed = *this;
    placed.room = memory;
    return placed;
  }

  // How many entries the token at `position` can see, and whether it completes the last of them.
  constexpr int32_t EntriesAt(int32_t position) const { return (position + 1) / rate; }
  constexpr bool EndsEntry(int32_t position) const { return (position + 1) % rate == 0; }
};

// Finds a cache's entries during a step.
class EntryTable {
 public:
  EntryTable(const Batch& batch, const EntryCache& cache)
      : cache_(cache),
        block_table_(batch.For(cache.room).block_tables.data()),
        blocks_per_seat_(batch.blocks_per_seat),
        entry_bytes_(cache.entry_bytes()),
        block_stride_(cache.room.slot_stride > 0
                          ? int64_t{cache.room.slot_stride} * cache.block_size
                          : cache.block_bytes()) {}

  constexpr const EntryCache& cache() const { return cache_; }

  constexpr std::byte* At(int32_t seat, int32_t entry) const {
    const int32_t last = (entry + 1) * cache_.rate - 1;
    const int32_t block = block_table_[int64_t{seat} * blocks_per_seat_ + last / cache_.block_size];
    return cache_.room.data + block * block_stride_ +
           int64_t{last % cache_.block_size / cache_.rate} * entry_bytes_;
  }

  // Of an 8-bit entry: the scale of the dimensions before `rotated_from`, and that of the rest.
  constexpr float* Scales(std::byte* entry) const {
    void* scales = entry + cache_.scales_at();
    return static_cast<float*>(scales);
  }
  // Not yet rounded to the cache's dtype.
  constexpr float CodedValue(std::byte* entry, int dim) const {
    return CacheValue(cache_.code, static_cast<uint8_t>(entry[dim]),
                      Scales(entry)[dim < cache_.rotated_from ? 0 : 1]);
  }

 private:
  EntryCache cache_;
  const int32_t* block_table_;
  int32_t blocks_per_seat_;
  int32_t entry_bytes_;
  int64_t block_stride_;
};

}  // namespace chorus
