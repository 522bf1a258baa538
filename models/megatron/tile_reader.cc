#include "models/megatron/tile_reader.h"

#include <algorithm>

#include "models/torch/strided_read.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr size_t kMaxOpenFiles = 64;

// The view has the index's axes, even if the writer left out those of size 1.
absl::StatusOr<TensorView> ViewChunk(const File& file, const Shard& shard, const Tiling& tiling) {
  ASSIGN_OR_RETURN(const TorchArchive archive, TorchArchive::Open(file, shard.archive));
  ASSIGN_OR_RETURN(const AnyTensorView any, archive.ViewAny(archive.root()));
  const TensorView& stored = any.view;
  const absl::StatusOr<DType> dtype = ParseTorchDType(any.type);
  const bool same_type = tiling.integers ? any.type == "I32" : dtype.ok() && *dtype == tiling.dtype;
  const auto long_axes = [](std::vector<int64_t> sizes) {
    std::erase(sizes, 1);
    return sizes;
  };
  if (!same_type || long_axes(stored.sizes) != long_axes(shard.sizes)) {
    return Invalid("its shape or type is not what .metadata says");
  }
  TensorView view{tiling.dtype, stored.first_byte, shard.sizes};
  size_t axis = 0;
  for (const int64_t size : shard.sizes) {
    while (size != 1 && stored.sizes[axis] == 1) ++axis;
    view.strides.push_back(size == 1 ? 0 : stored.strides[axis++]);
  }
  return view;
}

}  // namespace

absl::StatusOr<const File*> TileReader::Open(size_t file) {
  if (!open_.contains(file)) {
    if (open_.size() == kMaxOpenFiles) open_.clear();
    ASSIGN_OR_RETURN(File opened, File::OpenToRead(paths_[file]));
    open_.emplace(file, std::move(opened));
  }
  return &open_.at(file);
}

absl::Status TileReader::Read(const Tiling& tiling, Range rows, Range columns,
                              const BlockTarget& target) {
  const auto value_bytes = static_cast<int64_t>(SizeOf(tiling.dtype));
  for (const Tile& tile : tiling.tiles) {
    const Range my_rows = Intersection(rows, tile.rows);
    const Range my_columns = Intersection(columns, tile.columns);
    if (my_rows.size() <= 0 || my_columns.size() <= 0) continue;
    Shard& shard = *tile.shard;
    ASSIGN_OR_RETURN(const File* file, Open(shard.file));
    if (!shard.view) {
      ASSIGN_OR_RETURN(shard.view,
                       Annotate(ViewChunk(*file, shard, tiling),
                                absl::StrCat(file->name(), ": a chunk of ", tiling.keys[0])));
    }
    const TensorView& view = *shard.view;
    const auto stride = [&](size_t axis) { return view.strides[axis] * value_bytes; };
    const StridedAxis down{my_rows.size(), stride(tile.row_axis), target.row_stride * value_bytes};
    const size_t last_axis = view.strides.size() - 1;
    const StridedAxis across{my_columns.size(), last_axis > tile.row_axis ? stride(last_axis) : 0,
                             target.column_stride * value_bytes};
    int64_t offset = view.first_byte +
                     (tile.first_row + my_rows.begin - tile.rows.begin) * down.in_file +
                     (my_columns.begin - tile.columns.begin) * across.in_file;
    for (size_t axis = 0; axis < tile.row_axis; ++axis) offset += tile.place[axis] * stride(axis);
    std::byte* first = target.first + (my_rows.begin - rows.begin) * down.in_memory +
                       (my_columns.begin - columns.begin) * across.in_memory;
    RETURN_IF_ERROR(ReadStrided(*file, offset, down, across, value_bytes, first, buffer_));
  }
  return absl::OkStatus();
}

}  // namespace chorus
