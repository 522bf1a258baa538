// The blocks that decoders are made of. Each requests this rank's weights and issues its own ops.
#pragma once

#include <string>

#include "models/checkpoint/weight_loader.h"
#include "models/decoder/decoder_config.h"
#include "runtime/model.h"
#include "runtime/tensor_parallel.h"

namespace chorus {

// What every block needs to run.
struct LayerContext {
  const DecoderConfig& config;
  Backend& backend;
  TensorParallel& parallel;
};

struct Norm {
  void Request(const DecoderConfig& config, const std::string& name, int size,
               WeightLoader& loader);
  NormWeights weights() const { return {weight, bias, static_cast<bool>(bias), epsilon}; }

  OwnedTensor weight;
  OwnedTensor bias;
  float epsilon = 0;
};

struct Projection {
  // The segments' names lack ".weight" and ".bias".
  void Request(const WeightSpec& spec, bool with_bias, WeightLoader& loader);
  LinearOp Op(const Tensor& input, const Tensor& output) const {
    return {.input = input, .weight = &weight, .bias = bias, .output = output};
  }

  Matrix weight;
  OwnedTensor bias;
};

// This rank's query heads, and the key heads that they read. A key head whose queries lie on
// several ranks is held by each of them, so any group size up to the number of heads works.
struct HeadShare {
  HeadShare(const DecoderConfig& config, const TensorParallel& parallel);

  int64_t qkv_heads() const { return queries.size() + 2 * keys.size(); }

  Range queries;
  Range keys;
};

// Buffers that all layers share, cut to the step's tokens.
struct LayerBuffers {
  Tensor input;   // [tokens, hidden], normalised
  Tensor output;  // [tokens, hidden]
  Tensor qkv;
  Tensor attended;   // [tokens, heads * head_dim]
  Tensor activated;  // [tokens, mlp size]
  Tensor rope_table;
};

class SelfAttention {
 public:
  void Request(const LayerContext& context, const std::string& prefix, WeightLoader& loader);
  absl::Status Forward(const LayerContext& context, const LayerConfig& layer, const Batch& batch,
                       const KvCacheView& cache, const LayerBuffers& buffers) const;

 private:
  Projection qkv_;
  Norm query_norm_;
  Norm key_norm_;
  Projection output_;
};

class Mlp {
 public:
  void Request(const LayerContext& context, const std::string& prefix, WeightLoader& loader);
  absl::Status Forward(const LayerContext& context, const LayerBuffers& buffers) const;

 private:
  Projection up_;  // with the gate, if there is one
  Projection down_;
};

inline SplitAxis HeadAxis(const DecoderConfig& config) { return {config.heads, config.head_dim}; }

}  // namespace chorus
