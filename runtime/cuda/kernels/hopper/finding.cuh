// Finds a tile's expert, tokens and rows from its number.
#pragma once

#include "runtime/cuda/kernels/groups.cuh"
#include "runtime/cuda/kernels/hopper/tiles.cuh"

namespace chorus::cuda::hopper {

// The fetching warp group calls it once. FindGroup would read the offsets again for each tile, and
// those loads queue behind the copies of tokens.
__device__ __forceinline__ void ListExperts(const Job& job) {
  ExpertStart* starts = Head().experts;
  const int experts = job.grouping.parts;
  for (int e = ThreadInGroup(); e <= experts; e += kGroupThreads)
    starts[e].routes = job.grouping.offsets[e];
  MeetWarpGroup();
  if (Warp() == 0) {
    const auto tiles_of = [&](int e) {
      return (starts[e + 1].routes - starts[e].routes + job.cut.tile_tokens - 1) /
             job.cut.tile_tokens;
    };
    const int begin = experts * Lane() / kWarpLanes;
    const int end = experts * (Lane() + 1) / kWarpLanes;
    int own = 0;
    for (int e = begin; e < end; ++e) {
      starts[e].tiles = own;
      own += tiles_of(e);
    }
    const int earlier = SumUpToLane(own) - own;
    for (int e = begin; e < end; ++e) starts[e].tiles += earlier;
    if (Lane() == kWarpLanes - 1) starts[experts].tiles = earlier + own;
  }
  MeetWarpGroup();
}

// As FindGroup. The lanes first find the run of 32 experts, and then the expert in it.
__device__ __forceinline__ Group FindExpert(const Grouping& grouping, int tile) {
  static_assert(kMaxExperts <= kWarpLanes * kWarpLanes);
  const ExpertStart* starts = Head().experts;
  if (tile >= starts[grouping.parts].tiles) return {};
  const auto last_begun = [&](int e) {
    return __popc(__ballot_sync(kAllLanes, starts[min(e, grouping.parts)].tiles <= tile)) - 1;
  };
  int expert = kWarpLanes * last_begun(kWarpLanes * Lane());
  expert += last_begun(expert + Lane());
  return {.tokens = starts[expert + 1].routes - starts[expert].routes,
          .part = expert,
          .first_tile = starts[expert].tiles,
          .routes = grouping.order + starts[expert].routes};
}

// The whole warp calls it. A group's tokens are shared out evenly, as a narrow tile takes about as
// long to fetch as a full one.
template <typename Form>
__device__ __forceinline__ TileOfWork FindTile(const Job& job, int number) {
  const Cut& cut = job.cut;
  const Group group = job.gathers() ? FindExpert(job.grouping, number / cut.row_tiles)
                                    : Group{.tokens = job.grouping.rows};
  const int token_tiles = (group.tokens + cut.tile_tokens - 1) / cut.tile_tokens;
  const int in_group = number - group.first_tile * cut.row_tiles;
  if (in_group >= token_tiles * cut.row_tiles) return {};
  const int each = ((group.tokens - 1) / token_tiles / kTokenStep + 1) * kTokenStep;
  const TilePlace place = PlaceInBands(in_group, token_tiles, each, cut.row_tiles, Form::kRows);
  return {group.routes, group.part, place.first_token, min(each, group.tokens - place.first_token),
          place.first_row};
}

}  // namespace chorus::cuda::hopper
