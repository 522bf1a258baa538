// Half a layer: what lies between a norm and the next addition to the residual stream.
#pragma once

#include <optional>
#include <string>

#include "models/checkpoint/weight_loader.h"
#include "models/decoder/decoder_config.h"
#include "models/decoder/workspace.h"
#include "runtime/expert_parallel.h"
#include "runtime/tensor_parallel.h"

namespace chorus {

// What all blocks share. It outlives them.
struct BlockContext {
  const DecoderConfig& config;
  DType dtype;
  CodeType cache_code;
  Backend& backend;
  TensorParallel& parallel;
  ExpertParallel& experts;
};

struct BlockStep {
  const Batch& batch;
  int64_t cohort_tokens;
  Tensor input;   // [tokens, hidden], normalised
  Tensor output;  // [tokens, hidden]; the block fills the rows MyTokens
  Tensor rope_table;
  KvCacheView cache;        // as CacheSpec asked
  Tensor states;            // as StateFloats asked
  bool replayed = false;    // as in ModelStep
  std::span<Route> routes;  // if not empty, a mixture of experts leaves its routes here

  int64_t tokens() const { return input.rows; }
};

class Block {
 public:
  explicit Block(const BlockContext& context)
      : context_(context),
        config_(context.config),
        backend_(context.backend),
        parallel_(context.parallel) {}
  virtual ~Block() = default;

  // Asks for this rank's weights. `prefix` is the layer's, up to its dot.
  virtual void Request(const std::string& prefix, WeightLoader& loader) = 0;
  // Takes the tensors that Forward works in. Called twice, once the weights are in; see Workspace.
  virtual absl::Status Reserve(Workspace& space) = 0;
  virtual std::optional<KvCacheView> CacheSpec() const { return std::nullopt; }
  virtual int64_t StateFloats() const { return 0; }

  // Of the weight that Forward first multiplies its input by.
  virtual WeightFormat input_format() const { return {}; }

  // Whether Forward must run for a step with no tokens too.
  virtual bool serves_other_ranks() const { return false; }
  // Whether Forward may take any rows of a step's input and output by themselves.
  virtual bool takes_tokens_apart() const { return false; }
  virtual absl::Status Forward(const BlockStep& step) const = 0;

 protected:
  // A projection back to the hidden size, from inputs that `ranks` compute in shares.
  WeightSpec OutputSpec(const TensorParallel& ranks, const std::string& name,
                        SplitAxis inputs) const;
  // Room for those inputs, and for joining them.
  absl::StatusOr<Tensor> TakeJoined(Workspace& space, SplitAxis inputs) const;

  const BlockContext& context_;
  const DecoderConfig& config_;
  Backend& backend_;
  TensorParallel& parallel_;
};

struct Norm {
  void Request(const DecoderConfig& config, const std::string& name, int64_t size,
               WeightLoader& loader);
  NormWeights weights() const { return {weight, bias, static_cast<bool>(bias), epsilon, shift}; }

  OwnedTensor weight;
  OwnedTensor bias;
  float epsilon = 0;
  float shift = 0;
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

// This rank's heads, and the key heads that they read. A key head whose readers lie on several
// ranks is held by each of them, so any group size up to the number of heads works.
struct HeadShare {
  HeadShare(int all_heads, int key_heads, const TensorParallel& parallel)
      : heads_per_key(all_heads / key_heads),
        heads(parallel.Mine({all_heads})),
        keys{heads.begin / heads_per_key, CeilDiv(heads.end, heads_per_key)} {}

  int head_count() const { return static_cast<int>(heads.size()); }
  int key_count() const { return static_cast<int>(keys.size()); }
  int head_offset() const { return static_cast<int>(heads.begin % heads_per_key); }

  int heads_per_key;
  Range heads;
  Range keys;
};

}  // namespace chorus
