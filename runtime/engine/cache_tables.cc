#include "runtime/engine/cache_tables.h"

#include <algorithm>

#include "parallel/range.h"

namespace chorus {

int64_t CacheTables::BlocksFor(int64_t length, int block_size) const {
  const int64_t all = CeilDiv(length, block_size);
  int64_t blocks = 0;
  for (const int window : windows())
    blocks += window == 0 ? all : std::min(all, CeilDiv(window - 1, block_size) + 1);
  return blocks;
}

int64_t CacheTables::LongestSequence(int64_t blocks, int block_size) const {
  int64_t fits = 0;
  for (int64_t too_many = int64_t{INT32_MAX} / block_size + 1; fits + 1 < too_many;) {
    const int64_t tried = (fits + too_many) / 2;
    (BlocksFor(tried * block_size, block_size) <= blocks ? fits : too_many) = tried;
  }
  return fits * block_size;
}

}  // namespace chorus
