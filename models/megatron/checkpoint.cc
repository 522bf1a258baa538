#include "models/megatron/checkpoint.h"

#include <cstring>
#include <mutex>
#include <ranges>
#include <set>
#include <utility>

#include "models/megatron/legacy.h"
#include "models/megatron/tile_reader.h"
#include "models/megatron/torch_dist.h"
#include "runtime/dtype.h"
#include "util/status.h"

namespace chorus {
namespace {

// Rows of a Hugging Face tensor, and where they start in a Megatron one.
struct Source {
  Range hf_rows;
  size_t tiling = 0;
  int64_t first_row = 0;
};

struct HfTensor {
  std::vector<int64_t> shape;
  DType stored_dtype = DType::kF32;
  bool transposed = false;
  // Added to a scale that only one format centres on zero. The sum is given in fp32.
  int shift = 0;
  int index_limit = 0;  // above 0 for integers, which must be below it, and are given in fp32
  std::vector<Source> sources;
};

class MegatronCheckpoint final : public Checkpoint {
 public:
  MegatronCheckpoint(std::string folder, SavedModel model)
      : folder_(std::move(folder)), model_(std::move(model)), reader_(model_.files) {}

  absl::Status Map(const DecoderConfig& config, bool zero_centred) {
    const LayerStack stack = model_.tensors.contains(absl::StrCat(kHybridFinalNorm, ".weight"))
                                 ? LayerStack::kHybrid
                                 : LayerStack::kGpt;
    const std::vector<MegatronTensor> tensors = MapMegatronTensors(config, stack);
    const ExpertsConfig* experts = config.Find<ExpertsConfig>();
    Tiler tiler(model_, experts ? experts->count : 0);
    std::set<std::string_view> used;
    for (const MegatronTensor& tensor : tensors) {
      ASSIGN_OR_RETURN(Tiling tiling, tiler.TileTensor(tensor));
      used.insert(tiling.keys.begin(), tiling.keys.end());
      if (tiling.integers != tensor.indices) {
        return Invalid("tensor ", tiling.keys[0], tensor.indices ? " is not" : " is", " int32");
      }
      int64_t next_row = 0;
      for (const HfRows& piece : tensor.pieces) {
        const int64_t first_row = std::exchange(next_row, next_row + piece.rows.size());
        if (piece.unread) continue;
        HfTensor& hf = tensors_[piece.tensor];
        if (!hf.sources.empty() && hf.stored_dtype != tiling.dtype) {
          return Invalid(tiling.keys[0], " and ", tilings_[hf.sources[0].tiling].keys[0],
                         " differ in type");
        }
        hf.stored_dtype = tiling.dtype;
        hf.transposed = tensor.hf_transposed;
        hf.shift = tensor.Shift(zero_centred);
        hf.index_limit = tensor.indices ? experts->count : 0;
        hf.sources.push_back({piece.rows, tilings_.size(), first_row});
      }
      tilings_.push_back(std::move(tiling));
    }
    for (const auto& [name, shape] : HfShapes(tensors)) tensors_[name].shape = shape;
    for (const auto& [key, tensor] : model_.tensors) {
      if (!used.contains(key)) {
        return Invalid("the config has no use for tensor ", key, ", so it is not this model's");
      }
    }
    return absl::OkStatus();
  }

  std::vector<std::string> Names() const override {
    const auto names = std::views::keys(tensors_);
    return {names.begin(), names.end()};
  }

  bool Has(std::string_view name) const override { return tensors_.contains(name); }

  absl::StatusOr<StoredTensor> Describe(std::string_view name) const override {
    ASSIGN_OR_RETURN(const HfTensor* tensor, Find(name));
    return StoredTensor{folder_, tensor->shift != 0 ? DType::kF32 : tensor->stored_dtype,
                        tensor->shape};
  }

  absl::Status Read(std::string_view name, Range rows, Range columns,
                    std::span<std::byte> values) const override {
    ASSIGN_OR_RETURN(const HfTensor* tensor, Find(name));
    RETURN_IF_ERROR(ReadStored(*tensor, rows, columns, values.data()));
    if (tensor->index_limit > 0) return WidenIndices(name, tensor->index_limit, values);
    if (tensor->shift == 0) return absl::OkStatus();
    std::vector<float> scales(rows.size());
    ConvertValues(values.data(), tensor->stored_dtype, scales.data(), DType::kF32, scales.size());
    for (float& scale : scales) scale += tensor->shift;
    std::memcpy(values.data(), scales.data(), values.size());
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<const HfTensor*> Find(std::string_view name) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) return Invalid(folder_, ": tensor ", name, " is missing");
    return &found->second;
  }

  absl::Status WidenIndices(std::string_view name, int limit, std::span<std::byte> values) const {
    for (size_t at = 0; at < values.size(); at += sizeof(int32_t)) {
      int32_t index = 0;
      std::memcpy(&index, &values[at], sizeof(index));
      if (index < 0 || index >= limit) {
        return Invalid(folder_, ": tensor ", name, " has the value ", index,
                       ", and the config calls for 0 to ", limit - 1);
      }
      const auto value = static_cast<float>(index);
      std::memcpy(&values[at], &value, sizeof(value));
    }
    return absl::OkStatus();
  }

  absl::Status ReadStored(const HfTensor& tensor, Range rows, Range columns,
                          std::byte* values) const {
    BlockTarget target{.row_stride = columns.size(), .column_stride = 1};
    if (tensor.transposed) {
      std::swap(rows, columns);
      std::swap(target.row_stride, target.column_stride);
    }
    const std::scoped_lock lock(mutex_);
    for (const Source& source : tensor.sources) {
      const Range part = Intersection(rows, source.hf_rows);
      if (part.size() <= 0) continue;
      target.first =
          values + (part.begin - rows.begin) * target.row_stride * SizeOf(tensor.stored_dtype);
      RETURN_IF_ERROR(reader_.Read(tilings_[source.tiling],
                                   part + (source.first_row - source.hf_rows.begin), columns,
                                   target));
    }
    return absl::OkStatus();
  }

  std::string folder_;
  SavedModel model_;
  std::vector<Tiling> tilings_;
  std::map<std::string, HfTensor, std::less<>> tensors_;
  mutable std::mutex mutex_;
  mutable TileReader reader_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenMegatron(const std::filesystem::path& folder,
                                                         const MegatronSettings& settings,
                                                         const DecoderConfig& config) {
  ASSIGN_OR_RETURN(SavedModel model, FirstRankFolder(folder).empty()
                                         ? IndexTorchDist(folder)
                                         : IndexLegacy(folder, settings.values));
  auto checkpoint = std::make_unique<MegatronCheckpoint>(folder, std::move(model));
  const bool zero_centred = settings.IsZeroCentred().value_or(config.final_norm.zero_centered);
  RETURN_IF_ERROR(Annotate(checkpoint->Map(config, zero_centred), folder.string()));
  return checkpoint;
}

}  // namespace chorus
