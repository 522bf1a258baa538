// Works out which shards of a save make up a Megatron tensor, and checks that they do so exactly.
#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "models/megatron/saved_model.h"
#include "models/megatron/tensor_map.h"

namespace chorus {

// A shard's axes may start with that of the layers and that of the experts.
inline constexpr size_t kMaxStackedAxes = 2;

// A block of a tensor that one shard holds. A vector counts as one column.
struct Tile {
  Range rows;
  Range columns;
  Shard* shard = nullptr;
  // These are the shard's. The columns' axis is its last.
  size_t row_axis = 0;
  std::array<int64_t, kMaxStackedAxes> place = {};  // along the axes before it
  int64_t first_row = 0;
};

struct Tiling {
  DType dtype = DType::kF32;
  bool integers = false;               // as in SavedTensor
  std::vector<std::string_view> keys;  // of the saved tensors that it uses
  std::vector<Tile> tiles;
};

class Tiler {
 public:
  // Tilings point into `model`. `experts` is how many the config has.
  Tiler(SavedModel& model, int64_t experts) : model_(model), experts_(experts) {}

  absl::StatusOr<Tiling> TileTensor(const MegatronTensor& tensor);

 private:
  // The axes that go before a saved tensor's rows, and where along them the wanted one is.
  struct Stacking {
    std::vector<int64_t> sizes;
    std::vector<int64_t> place;
  };

  absl::StatusOr<Tiling> TileKeys(const MegatronTensor& tensor,
                                  const std::vector<std::string>& keys, const Stacking& stacking);
  absl::StatusOr<std::vector<Tile>> TileChunks(const MegatronTensor& tensor, int64_t rows,
                                               const Stacking& stacking, SavedTensor& saved);
  const std::vector<Shard*>& ShardsAt(const Stacking& stacking, SavedTensor& saved);

  SavedModel& model_;
  int64_t experts_;
  // For each place in a saved tensor, the shards that reach it. One key can have tens of thousands.
  std::map<const SavedTensor*, std::vector<std::vector<Shard*>>> shards_;
};

}  // namespace chorus
