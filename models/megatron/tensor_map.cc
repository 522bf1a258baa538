#include "models/megatron/tensor_map.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"

namespace chorus {
namespace {

void MoveBesideGates(std::span<MegatronTensor> of_block) {
  for (MegatronTensor& tensor : of_block) {
    if (tensor.name.starts_with(kMegatronGates)) continue;
    tensor.name.insert(0, "inner_layer.");
    tensor.other_name.clear();
  }
}

class Mapper {
 public:
  std::vector<MegatronTensor> Map(const DecoderConfig& config, LayerStack stack) && {
    OuterWeights outer = config.Declare();
    Add(WeightList().Add(outer.embedding, outer.positions), Placement::kFirstStage);
    for (size_t i = 0; i < config.layers.size(); ++i) {
      const LayerConfig& layer = config.layers[i];
      const WeightScope scope = config.ScopeOf(i);
      for (const BlockConfig& block : layer.blocks) {
        const bool last = &block == &layer.blocks.back();
        WeightList list;
        block.List(scope, list);
        if (last) list.Add(layer.DeclareScale(scope));
        const size_t first = tensors_.size();
        Add(list, Placement::kLayer);
        if (block.gates) MoveBesideGates(std::span(tensors_).subspan(first));
        if (last || stack == LayerStack::kHybrid) ++layer_;
      }
    }
    if (stack == LayerStack::kHybrid) {
      outer.final_norm.weight.megatron.name = absl::StrCat(kHybridFinalNorm, ".weight");
      outer.final_norm.bias.megatron.name = absl::StrCat(kHybridFinalNorm, ".bias");
    }
    const auto [projection, bias, scales] =
        config.final_gates.Declare({config.names.base, config.hidden_size});
    Add(WeightList().Add(projection, bias, scales), Placement::kLastStage);
    Add(WeightList().Add(outer.final_norm, config.tied_embeddings ? Weight() : outer.head),
        Placement::kLastStage);
    FindPlacesInStacks();
    return std::move(tensors_);
  }

 private:
  void FindPlacesInStacks() {
    absl::flat_hash_map<std::string, std::vector<int>> layers_by_key;
    for (MegatronTensor& tensor : tensors_) {
      std::vector<int>& layers = layers_by_key[tensor.StackedKey()];
      if (layers.empty() || layers.back() != tensor.layer) layers.push_back(tensor.layer);
      tensor.place_in_stack = static_cast<int>(layers.size()) - 1;
    }
    for (MegatronTensor& tensor : tensors_)
      tensor.stacked_layers = static_cast<int>(layers_by_key[tensor.StackedKey()].size());
  }

  void Add(const WeightList& list, Placement placement) {
    for (const Weight& weight : list.weights())
      Add(weight, weight.megatron.before_layers ? Placement::kFirstStage : placement);
  }

  void Add(const Weight& weight, Placement placement) {
    MegatronTensor whole{weight.megatron};
    whole.placement = placement;
    whole.layer = placement == Placement::kLayer ? layer_ : 0;
    whole.columns = weight.columns;
    whole.filter = weight.convolution;
    whole.hf_transposed = weight.transposed;
    std::vector<MegatronRun> order = weight.megatron_order;
    if (order.empty()) order = {{.rows = {0, weight.rows()}}};
    int64_t first_row = 0;
    for (const MegatronRun& run : order) {
      if (first_row == 0 || !run.suffix.empty()) tensors_.push_back(whole);
      MegatronTensor& tensor = tensors_.back();
      if (!run.suffix.empty()) {
        tensor.part = FusedPart{run.suffix, first_row, weight.rows()};
        tensor.has_extra_state &= first_row == 0;
      }
      for (const Segment& segment : weight.Pick({run.rows}))
        tensor.pieces.push_back({segment.tensor, segment.share, run.unread || whole.unread});
      tensor.rows += run.rows.size();
      first_row += run.rows.size();
    }
  }

  int layer_ = 0;
  std::vector<MegatronTensor> tensors_;
};

}  // namespace

std::string MegatronTensor::NumberedKey() const {
  if (placement != Placement::kLayer) return name;
  return absl::StrCat(kMegatronLayers, layer, ".", name, part ? part->suffix : "");
}

std::string MegatronTensor::StackedKey() const {
  if (placement != Placement::kLayer) return name;
  return absl::StrCat(kMegatronLayers, name, part ? part->suffix : "");
}

LayerStack UsualStack(const DecoderConfig& config) {
  const RecurrentConfig* recurrent = config.Find<RecurrentConfig>();
  if (recurrent != nullptr && recurrent->inputs_by_key_head) return LayerStack::kGpt;
  const LatentConfig* latent = config.Find<LatentConfig>();
  if ((latent != nullptr && latent->indexer) || config.Has<CompressedConfig>())
    return LayerStack::kHybrid;
  const AttentionConfig* attention = config.Find<AttentionConfig>();
  const auto is_lone_block = [](const LayerConfig& layer) { return layer.blocks.size() == 1; };
  const bool hybrid = recurrent != nullptr || (attention != nullptr && attention->gated) ||
                      std::ranges::all_of(config.layers, is_lone_block);
  return hybrid ? LayerStack::kHybrid : LayerStack::kGpt;
}

int64_t CountMegatronLayers(const DecoderConfig& config, LayerStack stack) {
  int64_t count = 0;
  for (const LayerConfig& layer : config.layers)
    count += stack == LayerStack::kHybrid ? std::ssize(layer.blocks) : 1;
  return count;
}

std::vector<MegatronTensor> MapMegatronTensors(const DecoderConfig& config, LayerStack stack) {
  return Mapper().Map(config, stack);
}

std::map<std::string, std::vector<int64_t>> HfShapes(const std::vector<MegatronTensor>& tensors) {
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const MegatronTensor& tensor : tensors) {
    const int row_axis = tensor.hf_transposed ? 1 : 0;
    for (const HfRows& piece : tensor.pieces) {
      std::vector<int64_t>& shape = shapes[piece.tensor];
      if (shape.empty()) {
        shape.assign(tensor.columns == 0 ? 1 : 2, tensor.columns);
        shape[row_axis] = 0;
        if (tensor.filter) shape.insert(shape.begin() + 1, 1);
      }
      shape[row_axis] = std::max(shape[row_axis], piece.rows.end);
    }
  }
  return shapes;
}

}  // namespace chorus
