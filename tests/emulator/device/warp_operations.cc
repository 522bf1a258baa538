// Votes, shuffles, ldmatrix, stmatrix and mma, each computed for a whole warp at once.
#include <cuda_fp16.h>

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/emulator/device/grid.h"
#include "tests/emulator/device/hooks.h"
#include "tests/emulator/device/shared_memory.h"
#include "tests/emulator/device/tile_engines.h"
#include "tests/emulator/settings.h"
#include "tests/emulator/stand_in.h"

namespace chorus::emulator {
namespace {

template <typename Request>
Request& Of(const LaneRequests& requests, int lane) {
  return *static_cast<Request*>(requests[lane]);
}

bool Has(uint32_t mask, int lane) { return (mask >> lane & 1) != 0; }

void RunBallot(const LaneRequests& requests, uint32_t mask) {
  uint32_t votes = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (Has(mask, lane)) votes |= Of<uint32_t>(requests, lane) << lane;
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    if (Has(mask, lane)) Of<uint32_t>(requests, lane) = votes;
  }
}

struct ShuffleRequest {
  uint64_t value;
  int source;
  uint64_t result;
};

void RunShuffle(const LaneRequests& requests, uint32_t mask) {
  for (int lane = 0; lane < kLanes; ++lane) {
    if (!Has(mask, lane)) continue;
    auto& request = Of<ShuffleRequest>(requests, lane);
    // What a lane outside the mask gives is undefined, so it is NaN.
    request.result = Has(mask, request.source) ? Of<ShuffleRequest>(requests, request.source).value
                                               : ~uint64_t{0};
  }
}

int ShuffleSource(int lane, ShuffleMode mode, int operand, int width) {
  const int first = lane & -width;
  const int last = first + width - 1;
  operand &= kLanes - 1;
  switch (mode) {
    case ShuffleMode::kIndex:
      return first + operand % width;
    case ShuffleMode::kUp:
      return lane - operand >= first ? lane - operand : lane;
    case ShuffleMode::kDown:
      return lane + operand <= last ? lane + operand : lane;
    case ShuffleMode::kXor:
      return (lane ^ operand) <= last ? lane ^ operand : lane;
  }
  return lane;
}

// In all the fragments, lane l holds columns 2 * (l % 4) and the next of row l / 4 of an 8 x 8
// tile.
int TileRow(int lane) { return lane / 4; }
int TileColumn(int lane) { return lane % 4 * 2; }

struct LoadRequest {
  uint32_t* to;
  const void* row;
};

template <bool kTransposed>
void RunLoad(const LaneRequests& requests, uint32_t /*mask*/) {
  uint16_t rows[kLanes][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    std::memcpy(rows[lane], Of<LoadRequest>(requests, lane).row, sizeof rows[lane]);
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    uint32_t* to = Of<LoadRequest>(requests, lane).to;
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto at = [&](int row, int column) -> uint32_t {
        return kTransposed ? rows[8 * matrix + column][row] : rows[8 * matrix + row][column];
      };
      to[matrix] = at(TileRow(lane), TileColumn(lane)) | at(TileRow(lane), TileColumn(lane) + 1)
                                                             << 16;
    }
  }
}

struct StoreRequest {
  void* row;
  const uint32_t* from;
};

void RunTransposedStore(const LaneRequests& requests, uint32_t /*mask*/) {
  for (int lane = 0; lane < kLanes; ++lane) {
    const int matrix = lane / 8;
    const int column = lane % 8;
    uint16_t values[8];
    for (int row = 0; row < 8; ++row)
      values[row] =
          Of<StoreRequest>(requests, 4 * row + column / 2).from[matrix] >> column % 2 * 16;
    std::memcpy(Of<StoreRequest>(requests, lane).row, values, sizeof values);
  }
}

struct MmaRequest {
  float* sums;
  std::array<uint32_t, 4> a;
  std::array<uint32_t, 2> b;
};

struct WidenBf16 {
  float operator()(uint16_t bits) const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct WidenFp16 {
  static const float* Table() {
    static const auto* const table = [] {
      auto* values = new std::vector<float>(1 << 16);
      for (int bits = 0; bits < 1 << 16; ++bits) {
        (*values)[bits] = __half2float(__half_raw{static_cast<uint16_t>(bits)});
      }
      return values;
    }();
    return table->data();
  }

  float operator()(uint16_t bits) const { return table[bits]; }

  const float* table = Table();
};

template <typename Widen>
void RunMma(const LaneRequests& requests, uint32_t /*mask*/) {
  const Widen widen;
  float a[16][16];
  float b[16][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& request = Of<MmaRequest>(requests, lane);
    for (int half = 0; half < 2; ++half) {
      const int k = TileColumn(lane) + half;
      for (int i = 0; i < 4; ++i) {
        a[TileRow(lane) + i % 2 * 8][k + i / 2 * 8] = widen(request.a[i] >> 16 * half);
      }
      for (int i = 0; i < 2; ++i) b[k + i * 8][TileRow(lane)] = widen(request.b[i] >> 16 * half);
    }
  }
  if (GetSettings().break_mma) std::memset(b[15], 0, sizeof b[15]);

  // Every output adds its products in the same order, wherever it lies in the tile.
  using Floats = float __attribute__((vector_size(16)));
  Floats b_rows[16][2];
  std::memcpy(b_rows, b, sizeof b);
  for (int row = 0; row < 8; ++row) {
    Floats products[2][2] = {};
    for (int k = 0; k < 16; ++k) {
      for (int i = 0; i < 4; ++i)
        products[i / 2][i % 2] += a[row + i / 2 * 8][k] * b_rows[k][i % 2];
    }
    for (int lane = 4 * row; lane < 4 * row + 4; ++lane) {
      float* sums = Of<MmaRequest>(requests, lane).sums;
      for (int i = 0; i < 4; ++i) {
        const int column = TileColumn(lane) + i % 2;
        sums[i] += products[i / 2][column / 4][column % 4];
      }
    }
  }
}

}  // namespace

uint32_t Ballot(uint32_t mask, bool vote, Site site) {
  uint32_t votes = vote;
  MeetWarp(mask, &votes, RunBallot, site);
  return votes;
}

uint64_t Shuffle(uint32_t mask, uint64_t value, ShuffleMode mode, int operand, int width,
                 Site site) {
  if (width > kLanes || width < 1 || (width & (width - 1)) != 0) {
    Fault(absl::StrCat("a shuffle of width ", width));
  }
  ShuffleRequest request{value, ShuffleSource(ThreadInBlock() % kLanes, mode, operand, width)};
  MeetWarp(mask, &request, RunShuffle, site);
  return request.result;
}

void LoadMatrices(uint32_t (&to)[4], const void* shared_row, bool transposed, Site site) {
  CheckSharedRow(shared_row, "ldmatrix");
  LoadRequest request{to, shared_row};
  MeetWarp(kAllLanes, &request, transposed ? RunLoad<true> : RunLoad<false>, site);
}

void StoreMatricesTransposed(void* shared_row, const uint32_t (&from)[4], Site site) {
  CheckSharedRow(shared_row, "stmatrix");
  StoreRequest request{shared_row, from};
  MeetWarp(kAllLanes, &request, RunTransposedStore, site);
}

void Mma(MmaType type, float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
         Site site) {
  MmaRequest request{sums, std::to_array(a), {b0, b1}};
  MeetWarp(kAllLanes, &request, type == MmaType::kBf16 ? RunMma<WidenBf16> : RunMma<WidenFp16>,
           site);
}

}  // namespace chorus::emulator
