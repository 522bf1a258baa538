// Finds the tokens of a product's tile: in one batch, or in the group of an expert or a head.
#pragma once

#include "runtime/cuda/kernels/reduce.cuh"

namespace chorus::cuda {

// The tokens that one part of a weight multiplies. Places count values from a tensor's start.
struct Group {
  __device__ __forceinline__ int64_t InputAt(int token, int64_t stride) const {
    return (routes != nullptr ? routes[token] / routes_per_input : token) * stride + input_column;
  }
  __device__ __forceinline__ int64_t OutputAt(int token, int64_t stride) const {
    return (routes != nullptr ? routes[token] : token) * stride + output_column;
  }

  int tokens = 0;
  int part = 0;
  int first_tile = 0;  // how many tiles of tokens the groups before it have
  const int32_t* routes = nullptr;
  int routes_per_input = 1;
  int input_column = 0;
  int output_column = 0;
};

// The group that holds `tile`, with no tokens if that is past the last. The whole warp calls it.
__device__ __forceinline__ Group FindGroup(const Grouping& grouping, int tile, int tile_tokens) {
  if (grouping.offsets == nullptr) {
    const int tiles = (grouping.rows + tile_tokens - 1) / tile_tokens;
    const int head = tile / tiles;
    if (head >= grouping.parts) return {};
    return {.tokens = grouping.rows,
            .part = head,
            .first_tile = head * tiles,
            .input_column = head * grouping.input_step,
            .output_column = head * grouping.output_step};
  }

  // Each lane counts the tiles of a run of experts, and then looks for the tile in its run.
  const int32_t* offsets = grouping.offsets;
  const auto tiles_of = [&](int expert) {
    return (offsets[expert + 1] - offsets[expert] + tile_tokens - 1) / tile_tokens;
  };
  const int end = grouping.parts * (Lane() + 1) / kWarpLanes;
  int expert = grouping.parts * Lane() / kWarpLanes;
  int run_tiles = 0;
  for (int other = expert; other < end; ++other) run_tiles += tiles_of(other);
  const int run_end = SumUpToLane(run_tiles);
  const unsigned later_runs = __ballot_sync(kAllLanes, tile < run_end);
  if (later_runs == 0) return {};
  const int holder = __ffs(static_cast<int>(later_runs)) - 1;
  int first_tile = run_end - run_tiles;
  while (Lane() == holder && first_tile + tiles_of(expert) <= tile)
    first_tile += tiles_of(expert++);
  expert = __shfl_sync(kAllLanes, expert, holder);
  return {.tokens = offsets[expert + 1] - offsets[expert],
          .part = expert,
          .first_tile = __shfl_sync(kAllLanes, first_tile, holder),
          .routes = grouping.order + offsets[expert],
          .routes_per_input = grouping.routes_per_input};
}

// Enough blocks for any routing. But most routes may go to other ranks, so there is a limit, and a
// block takes every gridDim.x-th piece of work until none is left.
inline int64_t GroupedBlocks(Queue queue, const Grouping& grouping, int tile_tokens,
                             int64_t blocks_per_tile) {
  constexpr int64_t kBlocksPerMultiprocessor = 64;
  const int64_t rows = grouping.rows;
  const int64_t most_tiles =
      grouping.offsets == nullptr
          ? grouping.parts * CeilDiv(rows, tile_tokens)
          : std::min(rows, (rows + int64_t{grouping.parts} * (tile_tokens - 1)) / tile_tokens);
  return std::min(most_tiles * blocks_per_tile, kBlocksPerMultiprocessor * queue.multiprocessors);
}

}  // namespace chorus::cuda
