#include "models/megatron/tensor_map.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"

namespace chorus {
namespace {

// Hands out the rows of Hugging Face's projections, some of which may share one stored tensor.
class HfStack {
 public:
  HfRows Take(const std::string& tensor, int64_t rows) {
    int64_t& used = used_[tensor];
    used += rows;
    return {tensor, {used - rows, used}};
  }

 private:
  std::map<std::string, int64_t> used_;
};

HfRows Slice(const HfRows& whole, int64_t index, int64_t pieces) {
  return {whole.tensor, Share(whole.rows.size(), index, pieces) + whole.rows.begin};
}

// Each run of a fused tensor, after the suffix of its key.
using Parts = std::vector<std::pair<std::string_view, HfRows>>;

class Mapper {
 public:
  Mapper(const DecoderConfig& config, LayerStack stack)
      : config_(config), names_(config.names), hidden_(config.hidden_size), stack_(stack) {}

  std::vector<MegatronTensor> Map() && {
    placement_ = Placement::kFirstStage;
    AddVocabulary("embedding.word_embeddings", names_.base + names_.embedding);
    if (!names_.positions.empty()) {
      Add({.name = "embedding.position_embeddings",
           .columns = hidden_,
           .pieces = {{names_.base + names_.positions, {0, config_.max_positions}}}},
          ".weight");
    }
    placement_ = Placement::kLayer;
    for (size_t i = 0; i < config_.layers.size(); ++i) {
      AddLayer(config_.layers[i], absl::StrCat(names_.base, names_.layers, i, "."));
    }
    placement_ = Placement::kLastStage;
    layer_ = 0;
    AddNorm(stack_ == LayerStack::kHybrid ? kHybridFinalNorm : "decoder.final_layernorm",
            names_.base + names_.final_norm, hidden_);
    if (!config_.tied_embeddings) AddVocabulary("output_layer", names_.head);
    return std::move(tensors_);
  }

 private:
  enum class Fusion : uint8_t { kFused, kApart };

  void AddLayer(const LayerConfig& layer, const std::string& prefix) {
    if (layer.recurrent) {
      config_.recurrent->shape.rule == RecurrenceRule::kMamba2 ? AddMamba(prefix)
                                                               : AddGatedDelta(prefix);
    } else {
      config_.latent ? AddLatentAttention(prefix) : AddAttention(prefix);
    }
    if (stack_ == LayerStack::kHybrid) ++layer_;
    AddNormBefore("mlp.linear_fc1", layer.sparse ? Fusion::kApart : Fusion::kFused,
                  "pre_mlp_layernorm", prefix + names_.mlp_norm, hidden_);
    if (layer.sparse) {
      AddExperts(prefix);
    } else {
      AddMlp("mlp.", prefix, {names_.gate, names_.up, names_.down}, config_.mlp_size,
             config_.mlp_bias);
    }
    ++layer_;
  }

  // `suffix` ends the names of both formats.
  MegatronTensor& Add(MegatronTensor tensor, std::string_view suffix = "") {
    tensor.name += suffix;
    tensor.placement = placement_;
    tensor.layer = layer_;
    tensor.expert = expert_;
    for (HfRows& piece : tensor.pieces) {
      piece.tensor += suffix;
      tensor.rows += piece.rows.size();
    }
    return tensors_.emplace_back(std::move(tensor));
  }

  void AddVocabulary(std::string name, const std::string& hf_name) {
    Add({.name = std::move(name),
         .columns = hidden_,
         .pieces = {{hf_name, {0, config_.vocab_size}}},
         .split_axis = 0,
         .vocabulary = true},
        ".weight");
  }

  // Returns what it added.
  std::span<MegatronTensor> AddNorm(std::string_view name, const std::string& hf_name,
                                    int64_t size) {
    MegatronTensor norm{.name = std::string(name), .pieces = {{hf_name, {0, size}}}};
    MegatronTensor& scale = Add(norm, ".weight");
    scale.norm_scale = scale.has_extra_state = true;
    scale.hf_zero_centred = config_.zero_centered_norms;
    if (config_.layer_norm) Add(std::move(norm), ".bias");
    return std::span(tensors_).last(config_.layer_norm ? 2 : 1);
  }

  // A norm that `linear` may hold. `usual` is what Transformer Engine's layers do.
  void AddNormBefore(std::string_view linear, Fusion usual, std::string_view name,
                     const std::string& hf_name, int64_t size) {
    for (MegatronTensor& norm : AddNorm(name, hf_name, size)) {
      norm.other_name = absl::StrCat(linear, ".layer_norm_", norm.norm_scale ? "weight" : "bias");
      if (usual == Fusion::kApart) continue;
      std::swap(norm.name, norm.other_name);
      norm.has_extra_state = false;
    }
  }

  void AddLinear(MegatronTensor linear, bool with_bias) {
    MegatronTensor& weight = Add(linear, ".weight");
    weight.hf_transposed = names_.transposed;
    weight.has_extra_state = !linear.part || linear.part->first_row == 0;
    if (!with_bias) return;
    linear.columns = 0;
    if (linear.split_axis == 1) linear.split_axis.reset();
    Add(std::move(linear), ".bias");
  }

  void AddOutputLinear(std::string name, const std::string& hf_name, int64_t inputs, bool bias) {
    AddLinear({.name = std::move(name),
               .columns = inputs,
               .pieces = {{hf_name, {0, hidden_}}},
               .split_axis = 1},
              bias);
  }

  void AddAttention(const std::string& prefix) {
    const int64_t dim = config_.head_dim;
    const int groups = config_.kv_heads;
    MegatronTensor qkv{.name = "self_attention.linear_qkv", .columns = hidden_, .split_axis = 0};
    AddNormBefore(qkv.name, Fusion::kFused, "input_layernorm", prefix + names_.attention_norm,
                  hidden_);
    HfStack stack;
    const HfRows queries =
        stack.Take(prefix + names_.query, config_.heads * dim * (config_.attention_gate ? 2 : 1));
    const HfRows keys = stack.Take(prefix + names_.key, groups * dim);
    const HfRows values = stack.Take(prefix + names_.value, groups * dim);
    for (int group = 0; group < groups; ++group) {
      AppendQueries(Slice(queries, group, groups), qkv.pieces);
      qkv.pieces.push_back(Slice(keys, group, groups));
      qkv.pieces.push_back(Slice(values, group, groups));
    }
    AddLinear(std::move(qkv), config_.qkv_bias);
    if (!names_.query_norm.empty()) {
      AddNorm("self_attention.q_layernorm", prefix + names_.query_norm, dim);
      AddNorm("self_attention.k_layernorm", prefix + names_.key_norm, dim);
    }
    AddOutputLinear("self_attention.linear_proj", prefix + names_.attention_output,
                    config_.heads * dim, config_.attention_output_bias);
  }

  // Hugging Face has each head's gate after its query, and Megatron after all the group's queries.
  void AppendQueries(const HfRows& group, std::vector<HfRows>& pieces) const {
    if (!config_.attention_gate) return pieces.push_back(group);
    const int64_t runs = group.rows.size() / config_.head_dim;
    for (const int first : {0, 1}) {
      for (int64_t run = first; run < runs; run += 2) pieces.push_back(Slice(group, run, runs));
    }
  }

  void AddLatentAttention(const std::string& prefix) {
    const LatentConfig& latent = *config_.latent;
    const LatentNames& names = names_.latent;
    const auto down = [&](const char* name, const std::string& hf_name, int64_t rows) {
      AddLinear({.name = name,
                 .columns = hidden_,
                 .pieces = {{prefix + hf_name, {0, rows}}},
                 .may_be_split = true},
                config_.qkv_bias);
    };
    const auto to_heads = [&](const char* name, const std::string& hf_name, int64_t inputs,
                              int64_t dim) {
      AddLinear({.name = name,
                 .columns = inputs,
                 .pieces = {{prefix + hf_name, {0, config_.heads * dim}}},
                 .split_axis = 0},
                /*with_bias=*/false);
    };
    AddNormBefore("self_attention.linear_qkv", Fusion::kApart, "input_layernorm",
                  prefix + names_.attention_norm, hidden_);
    if (latent.query_rank == 0) {
      to_heads("self_attention.linear_q_proj", names_.query, hidden_, config_.head_dim);
    } else {
      constexpr const char* kQueryUp = "self_attention.linear_q_up_proj";
      down("self_attention.linear_q_down_proj", names.query_down, latent.query_rank);
      AddNormBefore(kQueryUp, Fusion::kFused, "self_attention.q_layernorm",
                    prefix + names.query_norm, latent.query_rank);
      to_heads(kQueryUp, names.query_up, latent.query_rank, config_.head_dim);
    }
    constexpr const char* kLatentUp = "self_attention.linear_kv_up_proj";
    down("self_attention.linear_kv_down_proj", names.latent_down,
         int64_t{latent.latent_rank} + latent.rope_dim);
    AddNormBefore(kLatentUp, Fusion::kFused, "self_attention.kv_layernorm",
                  prefix + names.latent_norm, latent.latent_rank);
    to_heads(kLatentUp, names.latent_up, latent.latent_rank,
             int64_t{config_.head_dim} - latent.rope_dim + latent.value_dim);
    AddOutputLinear("self_attention.linear_proj", prefix + names_.attention_output,
                    int64_t{config_.heads} * latent.value_dim, config_.attention_output_bias);
  }

  static std::vector<MegatronTensor> Unfuse(const std::string& name, const Parts& parts) {
    int64_t fused_rows = 0;
    for (const auto& [suffix, piece] : parts) fused_rows += piece.rows.size();
    std::vector<MegatronTensor> tensors;
    int64_t first_row = 0;
    for (const auto& [suffix, piece] : parts) {
      tensors.push_back({.name = name,
                         .part = FusedPart{std::string(suffix), first_row, fused_rows},
                         .pieces = {piece},
                         .split_axis = 0});
      first_row += piece.rows.size();
    }
    return tensors;
  }

  // What Mamba and Gated DeltaNet have in common.
  void AddMixer(const std::string& module, const std::string& hf, const Parts& projection,
                const Parts& convolution) {
    const RecurrentConfig& recurrent = *config_.recurrent;
    for (MegatronTensor& part : Unfuse(module + "in_proj", projection)) {
      part.columns = hidden_;
      AddLinear(std::move(part), recurrent.projection_bias);
    }
    for (MegatronTensor& part : Unfuse(module + "conv1d", convolution)) {
      if (recurrent.conv_bias) Add(part, ".bias").other_name = module + "conv1d_bias";
      part.columns = recurrent.shape.conv_width;
      part.filter = true;
      Add(std::move(part), ".weight").other_name = module + "conv1d_weight";
    }
    AddSplitVector(module, hf, "A_log", recurrent.shape.heads);
    AddSplitVector(module, hf, "dt_bias", recurrent.shape.heads);
    AddOutputLinear(module + "out_proj", hf + "out_proj", recurrent.shape.value_size(),
                    recurrent.projection_bias);
  }

  void AddSplitVector(const std::string& module, const std::string& hf, std::string_view name,
                      int64_t size) {
    Add({.name = module, .pieces = {{hf, {0, size}}}, .split_axis = 0}, name);
  }

  void AddMamba(const std::string& prefix) {
    const RecurrentShape& shape = config_.recurrent->shape;
    const std::string hf = prefix + names_.recurrent;
    AddNormBefore("mixer.in_proj", Fusion::kFused, "norm", prefix + names_.attention_norm, hidden_);
    HfStack stack;
    const auto in = [&](int64_t rows) { return stack.Take(hf + "in_proj", rows); };
    const auto conv = [&](int64_t rows) { return stack.Take(hf + "conv1d", rows); };
    const int64_t keys = shape.key_size();
    const int64_t values = shape.value_size();
    AddMixer("mixer.", hf,
             {{".z", in(values)},
              {".x", in(values)},
              {".B", in(keys)},
              {".C", in(keys)},
              {".dt", in(shape.heads)}},
             {{".x", conv(values)}, {".B", conv(keys)}, {".C", conv(keys)}});
    AddSplitVector("mixer.", hf, "D", shape.heads);
    AddSplitVector("mixer.", hf, "norm.weight", values);  // never zero-centred
  }

  void AddGatedDelta(const std::string& prefix) {
    const RecurrentShape& shape = config_.recurrent->shape;
    const std::string hf = prefix + names_.recurrent;
    AddNormBefore("self_attention.in_proj", Fusion::kFused, "input_layernorm",
                  prefix + names_.attention_norm, hidden_);
    HfStack stack;
    const auto qkv = [&](const char* tensor) {
      return Parts{{".query", stack.Take(hf + tensor, shape.key_size())},
                   {".key", stack.Take(hf + tensor, shape.key_size())},
                   {".value", stack.Take(hf + tensor, shape.value_size())}};
    };
    Parts projection = qkv("in_proj_qkv");
    projection.emplace_back(".z", stack.Take(hf + "in_proj_z", shape.value_size()));
    projection.emplace_back(".beta", stack.Take(hf + "in_proj_b", shape.heads));
    projection.emplace_back(".alpha", stack.Take(hf + "in_proj_a", shape.heads));
    AddMixer("self_attention.", hf, projection, qkv("conv1d"));
    AddNorm("self_attention.out_norm", hf + "norm", shape.value_dim)[0].hf_zero_centred = false;
  }

  struct MlpNames {
    std::string_view gate;  // may be empty
    std::string_view up;
    std::string_view down;
  };

  void AddMlp(std::string_view module, const std::string& prefix, const MlpNames& names,
              int64_t size, bool bias) {
    MegatronTensor fc1{
        .name = absl::StrCat(module, "linear_fc1"), .columns = hidden_, .split_axis = 0};
    HfStack stack;
    for (const std::string_view name : {names.gate, names.up}) {
      if (!name.empty()) fc1.pieces.push_back(stack.Take(absl::StrCat(prefix, name), size));
    }
    fc1.sections = static_cast<int>(fc1.pieces.size());
    AddLinear(std::move(fc1), bias);
    AddOutputLinear(absl::StrCat(module, "linear_fc2"), absl::StrCat(prefix, names.down), size,
                    bias);
  }

  void AddExperts(const std::string& prefix) {
    const ExpertsConfig& experts = *config_.experts;
    const ExpertNames& names = names_.experts;
    const Range all = {0, experts.count};
    Add({.name = "mlp.router", .columns = hidden_, .pieces = {{prefix + names.router, all}}},
        ".weight");
    if (!names.router_bias.empty()) {
      Add({.name = "mlp.router.expert_bias",
           .pieces = {{prefix + names.router_bias, all}},
           .always_fp32 = true});
    }
    for (int expert = 0; expert < experts.count; ++expert) {
      expert_ = expert;
      AddMlp(kMegatronExperts, absl::StrCat(prefix, names.experts, expert, "."),
             {names.gate, names.up, names.down}, experts.size, /*bias=*/false);
    }
    expert_.reset();
    if (experts.shared_size == 0) return;
    AddMlp("mlp.shared_experts.", prefix, {names.shared_gate, names.shared_up, names.shared_down},
           experts.shared_size, /*bias=*/false);
    if (!names.shared_switch.empty()) {
      Add({.name = "mlp.shared_experts.gate_weight",
           .columns = hidden_,
           .pieces = {{prefix + names.shared_switch + ".weight", {0, 1}}}});
    }
  }

  const DecoderConfig& config_;
  const TensorNames& names_;
  int64_t hidden_;
  LayerStack stack_;
  Placement placement_ = Placement::kFirstStage;
  int layer_ = 0;
  std::optional<int> expert_;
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
  return config.recurrent || config.attention_gate ? LayerStack::kHybrid : LayerStack::kGpt;
}

std::vector<MegatronTensor> MapMegatronTensors(const DecoderConfig& config, LayerStack stack) {
  return Mapper(config, stack).Map();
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
