// The pipelined main loop of the 16-bit matrix products. An output is summed by one lane, 16 inputs
// at a time and in order, so neither the tile's size nor its place changes a bit.
#pragma once

#include "runtime/cuda/kernels/epilogue.cuh"
#include "runtime/cuda/kernels/tile.cuh"

namespace chorus::cuda {

// A block multiplies kTokens inputs by kRows rows of the weight, kDepth columns to a stage.
template <int tokens, int rows, int depth, int stages, int warp_tokens, int warp_rows,
          bool any_alignment = false, int fetching_warps = 0>
struct Tiling {
  static constexpr int kTokens = tokens;
  static constexpr int kRows = rows;
  static constexpr int kDepth = depth;
  static constexpr int kStages = stages;
  static constexpr int kWarpTokens = warp_tokens;
  static constexpr int kWarpRows = warp_rows;
  static constexpr bool kAnyAlignment = any_alignment;  // of the inputs; it costs registers
  // The largest tiles have no registers to spare for rows that end inside a chunk.
  static constexpr bool kAnyDepth = tokens <= 64;
  static constexpr int kSummingWarps = (tokens / warp_tokens) * (rows / warp_rows);
  static constexpr int kFetchingWarps = fetching_warps;  // which only help with the copies
  static constexpr int kThreads = kWarpLanes * (kSummingWarps + fetching_warps);
};

// All tilings fit the 99 KiB of shared memory that every chip from sm_80 on has.
using MediumTiles = Tiling<64, 64, 64, 4, 32, 32>;
using LargeTiles = Tiling<128, 128, 64, 3, 64, 32>;

// Blocks that run together cover this many tiles of tokens, whose inputs then stay in the L2 cache.
inline constexpr int kBandTiles = 16;

template <typename T, typename Tiles>
struct Stages {
  Tile<T, Tiles::kTokens, Tiles::kDepth> inputs[Tiles::kStages];
  Tile<T, Tiles::kRows, Tiles::kDepth> weights[Tiles::kStages];
};

template <typename Tiles>
bool FitsDepth(const MatrixShape& weight) {
  return Tiles::kAnyDepth || weight.columns % kChunkValues == 0;
}

// How many tiles cover one part of a weight.
inline int RowTiles(const MatrixShape& weight, int tile_rows) {
  return static_cast<int>(CeilDiv(weight.outputs(), weight.gated ? tile_rows / 2 : tile_rows));
}

// Copies a thread's chunks of a block's rows, a stage at a time. Rows that don't exist reach only
// outputs that don't exist, so they may hold anything.
template <typename T, int kRows, typename Tiles, bool kAnyAlignment = false>
class RowFetcher {
 public:
  // `row_of` gives each row's start, or null. The first row exists.
  template <typename RowOf>
  __device__ __forceinline__ explicit RowFetcher(RowOf row_of) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      rows_[pass] = row_of(RowIn(pass));
      if (!kSkipsRows && rows_[pass] == nullptr) rows_[pass] = row_of(0);
    }
  }

  // Columns from `depth` on become zeros.
  __device__ __forceinline__ void Fetch(Tile<T, kRows, Tiles::kDepth>& tile, int first,
                                        int depth) const {
    if (first + Tiles::kDepth <= depth) return Copy</*kWhole=*/true>(tile, first, depth);
    Copy</*kWhole=*/false>(tile, first, depth);
  }

 private:
  // At least a cache line, and as many more as leave no thread without a row.
  static constexpr int kRowThreads = std::max(8, Tiles::kThreads / kRows);
  static constexpr int kPassRows = Tiles::kThreads / kRowThreads;
  static constexpr int kPasses = kRows / kPassRows;
  // In a larger tile, testing for absent rows would cost more than copying another in their place.
  static constexpr bool kSkipsRows = kRows <= 64;
  // The tile permutes rows alike that are this many passes apart, so those share an address.
  static constexpr int kPeriod = std::max(8 / kPassRows, 1);

  __device__ __forceinline__ static int RowIn(int pass) {
    return pass * kPassRows + threadIdx.x / kRowThreads;
  }

  // CopyAsync could take part of a chunk too, but compute-sanitizer reports that as a read of all.
  __device__ __forceinline__ static void CopyRowEnd(T* to, const T* from, int values) {
    *reinterpret_cast<uint4*>(to) = {};
#pragma unroll 1
    for (int i = 0; i < values; ++i) to[i] = from[i];
  }

  template <bool kWhole>
  __device__ __forceinline__ void Copy(Tile<T, kRows, Tiles::kDepth>& tile, int first,
                                       int depth) const {
#pragma unroll
    for (int run = 0; run < Tiles::kDepth / kChunkValues; run += kRowThreads) {
      const int chunk = threadIdx.x % kRowThreads;
      const int column = first + (run + chunk) * kChunkValues;
      const int values = kWhole ? kChunkValues : max(min(depth - column, kChunkValues), 0);
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (kSkipsRows && rows_[pass] == nullptr) continue;
        const T* from = rows_[pass] + (values > 0 ? column : 0);
        T* to = tile.At(RowIn(pass % kPeriod), chunk) + run * kChunkValues +
                pass / kPeriod * kPeriod * kPassRows * Tiles::kDepth;
        if (Tiles::kAnyDepth && values % kChunkValues != 0) {
          CopyRowEnd(to, from, values);
        } else if (kAnyAlignment && reinterpret_cast<uintptr_t>(from) % kRowAlignment != 0) {
          Chunk<T>::At(to) = Chunk<T>::Load(from, values);
        } else {
          CopyAsync(to, from, values * sizeof(T));
        }
      }
    }
  }

  const T* rows_[kPasses];
};

using EightSums = Chunk<float, kChunkValues>;

// Finishes the outputs from `column` on, in the token's row that begins at `row_start`.
template <typename T>
__device__ __forceinline__ void StoreOutputs(const Product<T>& product, int part, int64_t row_start,
                                             int column, EightSums sums, EightSums ups) {
  const EightSums values = product.epilogue(column, sums, ups, part);
  const int left = product.epilogue.outputs - column;
  if (product.float_output) {
    values.Store(reinterpret_cast<float*>(product.output.data) + row_start + column, left);
  } else {
    Narrow<T>(values).Store(product.output.data + row_start + column, left);
  }
}

// The tokens and the rows that a block takes.
struct TilePlace {
  int first_token;
  int first_row;
};

__device__ __forceinline__ TilePlace PlaceInBands(int block, int token_tiles, int tile_tokens,
                                                  int row_tiles, int tile_rows) {
  const int band_blocks = kBandTiles * row_tiles;
  const int band_start = block / band_blocks * kBandTiles;
  const int band_tiles = min(token_tiles - band_start, kBandTiles);
  return {(band_start + block % band_blocks % band_tiles) * tile_tokens,
          block % band_blocks / band_tiles * tile_rows};
}

template <typename Tiles>
__device__ __forceinline__ TilePlace PlaceOfTile(int tokens, int block, int row_tiles) {
  return PlaceInBands(block, CeilDiv(tokens, Tiles::kTokens), Tiles::kTokens, row_tiles,
                      Tiles::kRows);
}

// In tiles, a gated weight alternates 8 rows of the gate with 8 of the other half, so that a lane
// gets both.
template <typename T>
__device__ __forceinline__ int OutputColumn(const Product<T>& product, int row) {
  return product.epilogue.gated ? row / kFragment * 8 + row % 8 : row;
}

// The row of a weight's part that has this place in the tiles, or -1.
template <typename T>
__device__ __forceinline__ int WeightRow(const Product<T>& product, int row) {
  const int outputs = product.epilogue.outputs;
  const int column = OutputColumn(product, row);
  const int half = product.epilogue.gated && row % kFragment >= 8 ? outputs : 0;
  return column < outputs ? half + column : -1;
}

// Here and below, `group` is like a Group.
template <typename Tiles, typename T, typename Tokens>
__device__ __forceinline__ auto InputFetcher(const Product<T>& product, const Tokens& group,
                                             TilePlace place) {
  return RowFetcher<T, Tiles::kTokens, Tiles, Tiles::kAnyAlignment>([&](int row) {
    const int token = place.first_token + row;
    return token < group.tokens ? product.input.data + group.InputAt(token, product.input.stride)
                                : nullptr;
  });
}

// A warp adds to the sums of 16 rows by 8 tokens. A sum may take its columns in any order, so each
// four lanes just have the same four chunks: of an upper row, of a lower row, and of a token.
template <typename T>
__device__ __forceinline__ void MultiplyChunks(float (&sums)[4], uint4 upper, uint4 lower,
                                               uint4 token) {
  MultiplyAccumulate<T>(sums, {upper.x, lower.x, upper.y, lower.y}, token.x, token.y);
  MultiplyAccumulate<T>(sums, {upper.z, lower.z, upper.w, lower.w}, token.z, token.w);
}

// A warp's share of a tile's sums.
template <typename T, typename Tiles>
class WarpSums {
 public:
  // The padding spreads the rows over the banks.
  using StagedFragment = float[kFragment][Tiles::kWarpRows + 8];
  using Staging = StagedFragment[Tiles::kSummingWarps];

  __device__ __forceinline__ void Add(Tile<T, Tiles::kTokens, Tiles::kDepth>& input_tile,
                                      Tile<T, Tiles::kRows, Tiles::kDepth>& weight_tile) {
#pragma unroll
    for (int column = 0; column < Tiles::kDepth; column += kFragment) {
      uint32_t inputs[kTokenFragments][4];
#pragma unroll
      for (int t = 0; t < kTokenFragments; ++t) {
        input_tile.LoadLeft(inputs[t], FirstToken() + t * kFragment, column);
      }
#pragma unroll
      for (int r = 0; r < kRowFragments; ++r) {
        uint32_t weights[4];
        weight_tile.LoadRight(weights, FirstRow() + r * kFragment, column);
#pragma unroll
        for (int t = 0; t < kTokenFragments; ++t) {
          MultiplyAccumulate<T>(sums_[t][r][0], inputs[t], weights[0], weights[1]);
          MultiplyAccumulate<T>(sums_[t][r][1], inputs[t], weights[2], weights[3]);
        }
      }
    }
  }

  // The sums pass through `staging`, so that one short loop can finish them and store whole chunks.
  // Unrolled for each register, that code would take longer to fetch than the product to compute.
  template <typename Tokens>
  __device__ __forceinline__ void Store(const Product<T>& product, const Tokens& group,
                                        TilePlace place, Staging& staging) const {
    auto& staged = staging[Warp()];
    const bool gated = product.epilogue.gated;
    const int row_chunks = Tiles::kWarpRows / (gated ? kFragment : kChunkValues);
#pragma unroll 1
    for (int t = 0; t < kTokenFragments; ++t) {
      __syncwarp();
      Stage(t, staged);
      __syncwarp();
#pragma unroll 1
      for (int item = Lane(); item < kFragment * row_chunks; item += kWarpLanes) {
        const int in_fragment = gated ? item / kRowFragments : item / (2 * kRowFragments);
        const int row = (item - in_fragment * row_chunks) * (gated ? kFragment : kChunkValues);
        const int token = place.first_token + FirstToken() + t * kFragment + in_fragment;
        const int column = OutputColumn(product, place.first_row + FirstRow() + row);
        if (token >= group.tokens || column >= product.epilogue.outputs) continue;
        const auto* sums = reinterpret_cast<const EightSums*>(&staged[in_fragment][row]);
        StoreOutputs(product, group.part, group.OutputAt(token, product.output.stride), column,
                     sums[0], sums[gated ? 1 : 0]);
      }
    }
  }

 private:
  static constexpr int kTokenFragments = Tiles::kWarpTokens / kFragment;
  static constexpr int kRowFragments = Tiles::kWarpRows / kFragment;
  static constexpr int kRowWarps = Tiles::kRows / Tiles::kWarpRows;

  __device__ __forceinline__ static int FirstToken() {
    return Warp() / kRowWarps * Tiles::kWarpTokens;
  }
  __device__ __forceinline__ static int FirstRow() { return Warp() % kRowWarps * Tiles::kWarpRows; }

  // Registers cannot be indexed at run time, so this looks for the fragment.
  __device__ __forceinline__ void Stage(int fragment, StagedFragment& staged) const {
#pragma unroll
    for (int t = 0; t < kTokenFragments; ++t) {
      if (t != fragment) continue;
#pragma unroll
      for (int piece = 0; piece < 2 * kRowFragments; ++piece) {
        const float (&sums)[4] = sums_[t][piece / 2][piece % 2];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          Chunk<float, 2>::At(&staged[SumRow(half)][8 * piece + SumColumn()]) = {
              {sums[2 * half], sums[2 * half + 1]}};
        }
      }
    }
  }

  float sums_[kTokenFragments][kRowFragments][2][4] = {};
};

// The whole block computes tile number `block` of a group's outputs.
template <typename T, typename Tiles, typename Tokens>
__device__ __forceinline__ void MultiplyTile(const Product<T>& product, const Tokens& group,
                                             int block, int row_tiles) {
  auto& stages = SharedMemory<Stages<T, Tiles>>();
  const TilePlace place = PlaceOfTile<Tiles>(group.tokens, block, row_tiles);
  const auto input_rows = InputFetcher<Tiles>(product, group, place);
  const RowFetcher<T, Tiles::kRows, Tiles> weight_rows([&](int tile_row) {
    const int row = WeightRow(product, place.first_row + tile_row);
    return row >= 0 ? product.weight[group.part * product.part_rows + row] : nullptr;
  });
  const unsigned steps = (product.depth + Tiles::kDepth - 1) / Tiles::kDepth;
  const auto fetch = [&](unsigned step) {
    if (step < steps) {
      const int first = step * Tiles::kDepth;
      input_rows.Fetch(stages.inputs[step % Tiles::kStages], first, product.depth);
      weight_rows.Fetch(stages.weights[step % Tiles::kStages], first, product.depth);
    }
    CommitCopies();  // also when empty, so that the waits count alike
  };

  WarpSums<T, Tiles> sums;
  const bool multiplies = Tiles::kFetchingWarps == 0 || Warp() < Tiles::kSummingWarps;
#pragma unroll 1
  for (int step = 0; step < Tiles::kStages - 1; ++step) fetch(step);
#pragma unroll 1
  for (unsigned step = 0; step < steps; ++step) {
    WaitForCopies<Tiles::kStages - 2>();
    __syncthreads();  // this stage has landed, and the one before it is free
    fetch(step + Tiles::kStages - 1);
    if (multiplies)
      sums.Add(stages.inputs[step % Tiles::kStages], stages.weights[step % Tiles::kStages]);
  }
  __syncthreads();  // all stages are free
  if (multiplies)
    sums.Store(product, group, place, Reuse<typename WarpSums<T, Tiles>::Staging>(stages));
}

}  // namespace chorus::cuda
