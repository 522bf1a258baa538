// A model's block tables, and how many blocks of the cache a sequence needs with them.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace chorus {

// The layers are divided among the tables, and a block holds its positions for the layers of one
// table. All blocks are equally large, so one pool serves every table. A table with a window keeps
// only the blocks that the window still reaches.
struct CacheTables {
  static constexpr int kMost = 64;

  std::span<const int> windows() const { return std::span(window_of).first(count); }

  // Token ids and routes are kept for all positions, in the device's first table. If all of these
  // tables have windows, that is a further one, whose blocks hold nothing else.
  bool has_id_table() const { return window_of[0] > 0; }
  int device_tables() const { return DeviceTable(count); }
  int DeviceTable(int table) const { return table + (has_id_table() ? 1 : 0); }

  // What a sequence of `length` needs, if no step computes more than one of its blocks.
  int64_t BlocksFor(int64_t length, int block_size) const;
  // The longest sequence that `blocks` hold.
  int64_t LongestSequence(int64_t blocks, int block_size) const;

  int count = 1;
  std::array<int, kMost> window_of{};  // the longest first; 0 stands for all positions
};

// What BlockUpdate::seat is for one of the device's tables. Each has a further row, for padding.
constexpr int32_t TableRow(int device_table, int32_t seat, int seats) {
  return device_table * (seats + 1) + seat;
}

}  // namespace chorus
