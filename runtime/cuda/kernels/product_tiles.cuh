// The pipelined main loop of the 16-bit matrix products. An output is summed by one lane, 16 inputs
// at a time and in order, so neither the tile's size nor its place changes a bit.
#pragma once

#include "runtime/cuda/kernels/epilogue.cuh"
#include "runtime/cuda/kernels/tile.cuh"

namespace chorus::cuda {

// A block multiplies kTokens inputs by kRows rows of the weight, kDepth columns to a stage.
template <int tokens, int rows, int depth, int stages, int warp_tokens, int warp_rows,
          bool any_alignment = false>
struct Tiling {
  static constexpr int kTokens = tokens;
  static constexpr int kRows = rows;
  static constexpr int kDepth = depth;
  static constexpr int kStages = stages;
  static constexpr int kWarpTokens = warp_tokens;
  static constexpr int kWarpRows = warp_rows;
  static constexpr bool kAnyAlignment = any_alignment;  // of the inputs; it costs registers
  static constexpr int kThreads = kWarpLanes * (tokens / warp_tokens) * (rows / warp_rows);
};

// All tilings fit the 99 KiB of shared memory that every chip from sm_80 on has.
using MediumTiles = Tiling<64, 64, 64, 4, 32, 32>;
using LargeTiles = Tiling<128, 128, 64, 3, 64, 64>;

// Blocks that run together cover this many tiles of tokens, whose inputs then stay in the L2 cache.
inline constexpr int kBandTiles = 16;

template <typename T, typename Tiles>
struct Stages {
  Tile<T, Tiles::kTokens, Tiles::kDepth> inputs[Tiles::kStages];
  Tile<T, Tiles::kRows, Tiles::kDepth> weights[Tiles::kStages];
};

// How many tiles cover one part of a weight.
template <typename Tiles>
int RowTiles(const MatrixShape& weight) {
  return static_cast<int>(
      CeilDiv(weight.outputs(), weight.gated ? Tiles::kRows / 2 : Tiles::kRows));
}

// Copies a thread's chunks of a block's rows, a stage at a time. Rows that don't exist are left as
// they are, since they reach only outputs that don't exist.
template <typename T, int kRows, typename Tiles, bool kAnyAlignment = false>
class RowFetcher {
 public:
  // `row_of` gives each row's start, or null.
  template <typename RowOf>
  __device__ __forceinline__ explicit RowFetcher(RowOf row_of) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) rows_[pass] = row_of(RowIn(pass));
  }

  // Columns from `depth` on become zeros.
  __device__ __forceinline__ void Fetch(Tile<T, kRows, Tiles::kDepth>& tile, int first,
                                        int depth) const {
#pragma unroll
    for (int run = 0; run < Tiles::kDepth / kChunkValues; run += kRowThreads) {
      const int chunk = run + threadIdx.x % kRowThreads;
      const int column = first + chunk * kChunkValues;
      const int bytes = max(min(depth - column, kChunkValues), 0) * static_cast<int>(sizeof(T));
      const int offset = bytes > 0 ? column : 0;
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (rows_[pass] == nullptr) continue;
        const T* from = rows_[pass] + offset;
        T* to = tile.At(RowIn(pass), chunk);
        if (kAnyAlignment && reinterpret_cast<uintptr_t>(from) % kRowAlignment != 0) {
          *reinterpret_cast<Chunk<T>*>(to) = Chunk<T>::Load(from, depth - column);
        } else {
          CopyAsync(to, from, bytes);
        }
      }
    }
  }

 private:
  static constexpr int kRowThreads = 8;  // a cache line; more would give each thread more rows
  static constexpr int kPasses = kRows * kRowThreads / Tiles::kThreads;

  __device__ __forceinline__ static int RowIn(int pass) {
    return pass * (Tiles::kThreads / kRowThreads) + threadIdx.x / kRowThreads;
  }

  const T* rows_[kPasses];
};

template <typename T>
__device__ __forceinline__ void StoreOutputs(const Product<T>& product, int64_t row_start,
                                             int column, const float* sums, const float* ups) {
  const int left = product.epilogue.outputs - column;
  if (left <= 0) return;
  const float first = product.epilogue(column, sums[0], ups[0]);
  const float second = product.epilogue(column + 1, sums[1], ups[1]);
  if (product.float_output) {
    auto* output = reinterpret_cast<float*>(product.output.data);
    StorePair(output + row_start + column, first, second, left);
  } else {
    StorePair(product.output.data + row_start + column, first, second, left);
  }
}

// The tokens and the rows that a block takes.
struct TilePlace {
  int first_token;
  int first_row;
};

template <typename Tiles>
__device__ __forceinline__ TilePlace PlaceOfTile(int tokens, int block, int row_tiles) {
  const int token_tiles = CeilDiv(tokens, Tiles::kTokens);
  const int band_blocks = kBandTiles * row_tiles;
  const int band_start = block / band_blocks * kBandTiles;
  const int band_tiles = min(token_tiles - band_start, kBandTiles);
  return {(band_start + block % band_blocks % band_tiles) * Tiles::kTokens,
          block % band_blocks / band_tiles * Tiles::kRows};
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

// A warp's share of a tile's sums.
template <typename T, typename Tiles>
class WarpSums {
 public:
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

  template <typename Tokens>
  __device__ __forceinline__ void Store(const Product<T>& product, const Tokens& group,
                                        TilePlace place) const {
#pragma unroll
    for (int t = 0; t < kTokenFragments; ++t) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int token = place.first_token + FirstToken() + t * kFragment + SumRow(half);
        if (token >= group.tokens) continue;
        const int64_t row_start = group.OutputAt(token, product.output.stride);
#pragma unroll
        for (int r = 0; r < kRowFragments; ++r) {
          const int column =
              OutputColumn(product, place.first_row + FirstRow() + r * kFragment) + SumColumn();
          const float* low = &sums_[t][r][0][2 * half];
          const float* high = &sums_[t][r][1][2 * half];
          StoreOutputs(product, row_start, column, low, high);
          if (!product.epilogue.gated) StoreOutputs(product, row_start, column + 8, high, high);
        }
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
  const auto fetch = [&](int step) {
    const int first = step * Tiles::kDepth;
    if (first < product.depth) {
      input_rows.Fetch(stages.inputs[step % Tiles::kStages], first, product.depth);
      weight_rows.Fetch(stages.weights[step % Tiles::kStages], first, product.depth);
    }
    CommitCopies();  // also when empty, so that the waits count alike
  };

  WarpSums<T, Tiles> sums;
  for (int step = 0; step < Tiles::kStages - 1; ++step) fetch(step);
  for (int step = 0; step * Tiles::kDepth < product.depth; ++step) {
    WaitForCopies<Tiles::kStages - 2>();
    __syncthreads();  // this stage has landed, and the one before it is free
    fetch(step + Tiles::kStages - 1);
    sums.Add(stages.inputs[step % Tiles::kStages], stages.weights[step % Tiles::kStages]);
  }
  sums.Store(product, group, place);
}

}  // namespace chorus::cuda
