#include "models/megatron/tiling.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "util/status.h"

namespace chorus {
namespace {

// Far above any model's, and low enough that no product of two overflows.
constexpr int64_t kMaxAxis = int64_t{1} << 31;

// Blocks fill a rectangle once if their areas add up to its own, and only its corners are the
// corner of an odd number of them.
bool FillsExactly(const std::vector<Tile>& tiles, int64_t rows, int64_t columns) {
  using Corners = std::set<std::pair<int64_t, int64_t>>;
  Corners odd;
  int64_t area = rows * columns;
  for (const Tile& tile : tiles) {
    area -= tile.rows.size() * tile.columns.size();
    if (area < 0) return false;
    for (const int64_t row : {tile.rows.begin, tile.rows.end}) {
      for (const int64_t column : {tile.columns.begin, tile.columns.end}) {
        if (!odd.emplace(row, column).second) odd.erase({row, column});
      }
    }
  }
  return area == 0 && odd == Corners{{0, 0}, {0, columns}, {rows, 0}, {rows, columns}};
}

absl::Status CheckShape(const MegatronTensor& tensor, const std::vector<int64_t>& shape,
                        std::vector<int64_t> expected) {
  if (tensor.filter) expected.push_back(1);
  if (tensor.columns > 0) expected.push_back(tensor.columns);
  std::vector<int64_t> used = shape;
  if (tensor.vocabulary && !used.empty() && used[0] <= kMaxAxis) {
    used[0] = std::min(used[0], tensor.rows);
  }
  if (used == expected && std::ranges::max(used) <= kMaxAxis) return absl::OkStatus();
  return Invalid("it has shape [", absl::StrJoin(shape, ", "), "], and the config calls for [",
                 absl::StrJoin(expected, ", "), "]");
}

// A legacy rank holds its share of each section or part, one after another.
absl::StatusOr<std::vector<Tile>> TileRanks(const MegatronTensor& tensor, SavedTensor& saved) {
  const int64_t fused_rows = tensor.part ? tensor.part->fused_rows : tensor.rows;
  const bool split = tensor.split_axis ||
                     (tensor.may_be_split && !saved.shape.empty() && saved.shape[0] != fused_rows);
  const int64_t ranks = split ? std::ssize(saved.shards) : 1;
  const size_t axis = tensor.split_axis.value_or(0);
  std::vector<int64_t> shape = saved.shape;
  if (axis < shape.size() && shape[axis] <= kMaxAxis) shape[axis] *= ranks;
  RETURN_IF_ERROR(CheckShape(tensor, shape, {fused_rows}));

  const int64_t runs = tensor.sections * (axis == 0 ? ranks : 1);
  const int64_t all_rows = tensor.part ? tensor.rows : shape[0];  // with any padding
  const int64_t earlier_rows = tensor.part ? tensor.part->first_row : 0;
  if (all_rows % runs != 0 || earlier_rows % ranks != 0) {
    return Invalid("TP does not divide the rows of each of its parts");
  }
  const int64_t rows = all_rows / runs;
  const int64_t columns = tensor.columns > 0 ? saved.shape.back() : 1;
  std::vector<Tile> tiles;
  for (int64_t section = 0; section < tensor.sections; ++section) {
    for (int64_t rank = 0; rank < ranks; ++rank) {
      tiles.push_back({.rows = Range{0, rows} + (axis == 0 ? section * ranks + rank : 0) * rows,
                       .columns = Range{0, columns} + (axis == 1 ? rank : 0) * columns,
                       .shard = &saved.shards[rank],
                       .first_row = earlier_rows / ranks + section * rows});
    }
  }
  return tiles;
}

Range Along(const Shard& shard, size_t axis) {
  return Range{0, shard.sizes[axis]} + shard.offsets[axis];
}

}  // namespace

const std::vector<Shard*>& Tiler::ShardsAt(const Stacking& stacking, SavedTensor& saved) {
  const size_t axes = stacking.sizes.size();
  const auto or_else = [](const std::vector<int64_t>& list, size_t axis, int64_t fallback) {
    return axis < list.size() ? list[axis] : fallback;
  };
  const int64_t width = or_else(stacking.sizes, 1, 1);
  std::vector<std::vector<Shard*>>& places = shards_[&saved];
  if (places.empty()) {
    places.resize(or_else(stacking.sizes, 0, 1) * width);
    for (Shard& shard : saved.shards) {
      const Range outer = axes > 0 ? Along(shard, 0) : Range{0, 1};
      const Range inner = axes > 1 ? Along(shard, 1) : Range{0, 1};
      for (int64_t i = outer.begin; i < outer.end; ++i) {
        for (int64_t j = inner.begin; j < inner.end; ++j) places[i * width + j].push_back(&shard);
      }
    }
  }
  return places[or_else(stacking.place, 0, 0) * width + or_else(stacking.place, 1, 0)];
}

// torch_dist's chunks say where they go. `rows` is how many `saved` should have.
absl::StatusOr<std::vector<Tile>> Tiler::TileChunks(const MegatronTensor& tensor, int64_t rows,
                                                    const Stacking& stacking, SavedTensor& saved) {
  const size_t row_axis = stacking.sizes.size();
  std::vector<int64_t> expected = stacking.sizes;
  expected.push_back(rows);
  RETURN_IF_ERROR(CheckShape(tensor, saved.shape, std::move(expected)));
  std::vector<Tile> tiles;
  for (Shard* shard : ShardsAt(stacking, saved)) {
    Tile tile{.rows = Along(*shard, row_axis),
              .columns = tensor.columns > 0 ? Along(*shard, saved.shape.size() - 1) : Range{0, 1},
              .shard = shard,
              .row_axis = row_axis};
    for (size_t axis = 0; axis < row_axis; ++axis) {
      tile.place[axis] = stacking.place[axis] - shard->offsets[axis];
    }
    tiles.push_back(tile);
  }
  if (!FillsExactly(tiles, saved.shape[row_axis], std::max<int64_t>(tensor.columns, 1))) {
    return Invalid("its chunks overlap or leave a gap");
  }
  return tiles;
}

// Tiles the saved tensors `keys`, which are equal runs of the tensor's rows.
absl::StatusOr<Tiling> Tiler::TileKeys(const MegatronTensor& tensor,
                                       const std::vector<std::string>& keys,
                                       const Stacking& stacking) {
  const int64_t rows = tensor.rows / std::ssize(keys);
  Tiling tiling;
  int64_t first_row = 0;
  for (const std::string& key : keys) {
    auto& [lasting_key, saved] = *model_.tensors.find(key);
    if (first_row > 0 && saved.dtype != tiling.dtype) {
      return Invalid(key, " and ", keys[0], " differ in type");
    }
    tiling.dtype = saved.dtype;
    tiling.integers = saved.integers;
    tiling.keys.push_back(lasting_key);
    ASSIGN_OR_RETURN(std::vector<Tile> tiles,
                     Annotate(model_.rank_local ? TileRanks(tensor, saved)
                                                : TileChunks(tensor, rows, stacking, saved),
                              "tensor " + key));
    for (Tile& tile : tiles) {
      tile.rows = tile.rows + first_row;
      tiling.tiles.push_back(tile);
    }
    first_row += rows;
  }
  return tiling;
}

absl::StatusOr<Tiling> Tiler::TileTensor(const MegatronTensor& tensor) {
  const auto has = [&](const std::string& key) { return model_.tensors.contains(key); };
  for (const std::string& name : {tensor.name, tensor.other_name}) {
    if (name.empty()) continue;
    MegatronTensor named{{.name = name}};
    if (!model_.rank_local) named.part = tensor.part;
    named.placement = tensor.placement;
    named.layer = tensor.layer;
    if (!model_.rank_local) {
      Stacking stacking;
      if (tensor.expert) stacking = {{experts_}, {*tensor.expert}};
      if (has(named.NumberedKey())) return TileKeys(tensor, {named.NumberedKey()}, stacking);
      stacking.sizes.insert(stacking.sizes.begin(), tensor.stacked_layers);
      stacking.place.insert(stacking.place.begin(), tensor.place_in_stack);
      if (has(named.StackedKey())) return TileKeys(tensor, {named.StackedKey()}, stacking);
    }
    // Legacy saves stack nothing. Nor does singleton_local_shards, which keeps gate and up apart.
    if (tensor.expert)
      named.name.insert(named.name.find(kMegatronExperts) + kMegatronExperts.size(),
                        absl::StrCat(*tensor.expert, "."));
    const std::string key = named.NumberedKey();
    if (has(key)) return TileKeys(tensor, {key}, {});
    if (!model_.rank_local && tensor.sections == 2 && has(key + "_w") && has(key + "_v")) {
      return TileKeys(tensor, {key + "_w", key + "_v"}, {});
    }
  }
  return Invalid("tensor ", tensor.NumberedKey(),
                 tensor.expert ? absl::StrCat(" of expert ", *tensor.expert) : "",
                 ", which the config calls for, is missing");
}

}  // namespace chorus
