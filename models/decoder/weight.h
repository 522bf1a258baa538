// The one declaration of a weight: where Hugging Face and Megatron store it, and its shape. A
// block cuts its rank's share from it, and the reader and writer of Megatron's format list it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/checkpoint/weight_spec.h"

namespace chorus {

// What a tensor is to Megatron.
struct MegatronRole {
  // The torch_dist name. In a layer, what follows "decoder.layers.N.".
  std::string name;
  // What other layer specs call it, such as a norm that they do or don't fuse into a linear.
  std::string other_name;
  std::optional<int> expert;
  bool before_layers = false;     // its name has no layer, and the first stage holds it
  std::optional<int> split_axis;  // the axis that TP, or ETP, cuts; none for a replicated tensor
  bool may_be_split = false;      // replicated, except that the local layer spec cuts its rows
  int sections = 1;               // equal runs of rows that TP cuts one by one: gate and up
  bool vocabulary = false;        // Megatron may add padding rows
  bool always_fp32 = false;       // in Megatron
  bool has_extra_state = false;   // its module, a linear or a norm, is Transformer Engine's
  bool norm_scale = false;        // stored less 1 under layernorm_zero_centered_gamma
  bool hf_zero_centred = false;   // Hugging Face stores it less 1
  // Megatron holds it and never computes with it. Hugging Face's rows only fill its place.
  bool unread = false;
  bool indices = false;  // both formats store integers, which we hold in fp32
};

// Some of a weight's rows, which Megatron stores next. A run with a suffix has a key of its own.
struct MegatronRun {
  Range rows;
  std::string suffix;
  bool unread = false;  // as in MegatronRole
};

// A whole matrix of [outputs, inputs], or with no columns a vector. A default one is absent.
struct Weight {
  explicit operator bool() const { return !segments.empty(); }
  int64_t rows() const;
  // The stored rows that these runs of its rows are made of.
  std::vector<Segment> Pick(const std::vector<Range>& runs) const;
  WeightSpec Share(const std::vector<Range>& runs) const;
  WeightSpec Whole() const { return Share({{0, rows()}}); }

  // Rows of Hugging Face's tensors, stacked in the order in which its block computes them.
  std::vector<Segment> segments;
  int64_t columns = 0;
  bool transposed = false;  // these five are as in WeightSpec
  bool gated = false;
  bool convolution = false;
  bool fp32 = false;
  MatrixRole role = MatrixRole::kProjection;

  MegatronRole megatron;
  std::vector<MegatronRun> megatron_order;  // empty if it is the same
};

// A linear layer or a norm. The bias, or both, may be absent.
struct Module {
  Weight weight;
  Weight bias;
};

// Weights in the order of the forward pass.
class WeightList {
 public:
  // Leaves out those that are absent.
  template <typename... Items>
  WeightList& Add(const Items&... items) {
    (AddOne(items), ...);
    return *this;
  }
  const std::vector<Weight>& weights() const { return weights_; }

 private:
  void AddOne(const Weight& weight) {
    if (weight) weights_.push_back(weight);
  }
  void AddOne(const Module& module) { Add(module.weight, module.bias); }

  std::vector<Weight> weights_;
};

struct NormConfig {
  explicit operator bool() const { return !name.empty(); }
  // A norm of the same kind.
  NormConfig Named(std::string other, std::string other_in_megatron = "") const {
    return {std::move(other), epsilon, layer_norm, zero_centered, std::move(other_in_megatron)};
  }
  bool operator==(const NormConfig&) const = default;

  std::string name;  // of the module; empty for no norm
  float epsilon = 0;
  bool layer_norm = false;     // with a bias; else RMSNorm
  bool zero_centered = false;  // it scales by 1 + weight
  std::string megatron_name;   // if that is not the usual one for its place
  std::string weight_suffix = ".weight";
};

// Megatron's usual name for a norm. Transformer Engine's layers can fuse it into the linear that
// follows, which then holds its weights.
struct MegatronNorm {
  std::string name;
  std::string linear;
  bool usually_fused = false;
};

// Declares the weights of one layer, or those outside the layers. Names follow its prefix.
struct WeightScope {
  Segment Rows(std::string_view name, int64_t rows) const;
  // `weight` names modules in both formats, to which this adds ".weight" and ".bias".
  Module Linear(Weight weight, bool with_bias) const;
  // A projection back to the hidden size, whose inputs Megatron's ranks share out.
  Module Output(std::string_view name, int64_t inputs, bool with_bias, std::string megatron) const;
  Module Norm(const NormConfig& norm, int64_t size, const MegatronNorm& megatron) const;
  // A vector that belongs to no linear or norm, and is used in fp32. Absent if it has no name.
  Weight Vector(std::string_view name, int64_t size, MegatronRole megatron) const;

  std::string prefix;
  int64_t hidden = 0;
  bool transposed = false;  // the matrices of linears are stored as [inputs, outputs]
};

}  // namespace chorus
