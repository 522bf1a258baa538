// What lies between a norm and the next addition to the residual stream.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "models/checkpoint/weight_loader.h"
#include "models/decoder/carried.h"
#include "models/decoder/decoder_config.h"
#include "models/decoder/rope_tables.h"
#include "models/decoder/workspace.h"
#include "runtime/expert_parallel.h"
#include "runtime/tensor_parallel.h"

namespace chorus {

// The caches that blocks of other layers attend to, by the layer that computes their keys and the
// stage that holds them. The holder brings its entry up to date in each step.
using LentCaches = std::map<std::pair<int, int>, KvCacheView>;

// What a block is made with. All that it refers to outlives the block.
struct BlockContext {
  int layer = 0;
  int stage = 0;  // that holds the layer
  int64_t hidden = 0;
  DType dtype;
  CodeType cache_code;
  bool cache_latents;
  int block_size;
  int max_sequence_length;
  Backend& backend;
  TensorParallel& parallel;
  ExpertParallel& experts;
  const RopeTables& ropes;
  CarriedTensors& carried;
  LentCaches& lent_caches;
};

struct BlockStep {
  const Batch& batch;
  int64_t cohort_tokens;
  Tensor input;   // [tokens, hidden]; it may be the stream itself, so a block must not change it
  Tensor output;  // [tokens, hidden]; the block fills the rows MyTokens
  std::span<const KvCacheView> caches;  // as CacheSpecs asked
  Tensor states;                        // as StateFloats asked
  bool replayed = false;                // as in ModelStep
  std::span<Route> routes;              // if not empty, a mixture of experts leaves its routes here

  int64_t tokens() const { return input.rows; }
};

class Block {
 public:
  explicit Block(const BlockContext& context)
      : context_(context), backend_(context.backend), parallel_(context.parallel) {}
  virtual ~Block() = default;

  // Asks for this rank's share of the weights that its config declares.
  virtual void Request(const WeightScope& scope, WeightLoader& loader) = 0;
  // Takes the tensors that Forward works in. Called twice, once the weights are in; see Workspace.
  virtual absl::Status Reserve(Workspace& space) = 0;
  virtual std::vector<KvCacheView> CacheSpecs() const { return {}; }
  virtual int64_t StateFloats() const { return 0; }

  // Of the weight that Forward first multiplies its input by.
  virtual WeightFormat input_format() const { return {}; }

  // Whether Forward must run for a step with no tokens too.
  virtual bool serves_other_ranks() const { return false; }
  // Whether a row's output follows from that row of the input alone, whatever token it is.
  virtual bool reads_only_input() const { return false; }
  // Whether Forward may also take any rows of a step's input and output by themselves.
  virtual bool takes_tokens_apart() const { return false; }
  // Without one, it only fills carried tensors.
  virtual bool has_output() const { return true; }
  virtual absl::Status Forward(const BlockStep& step) const = 0;

 protected:
  // Room for inputs that the ranks compute in shares, and for joining them.
  absl::StatusOr<Tensor> TakeJoined(Workspace& space, SplitAxis inputs) const;

  const BlockContext context_;
  Backend& backend_;
  TensorParallel& parallel_;
};

std::unique_ptr<Block> MakeBlock(const BlockKind& kind, const BlockContext& context);

// A rank's share of a projection whose inputs `ranks` compute in shares.
WeightSpec OutputShare(const Weight& weight, const TensorParallel& ranks, SplitAxis inputs);

struct Norm {
  // An absent module makes an absent norm.
  void Request(const Module& module, float norm_epsilon, WeightLoader& loader);
  explicit operator bool() const { return present; }
  NormWeights weights() const { return {weight, bias, static_cast<bool>(bias), epsilon, shift}; }
  // `output` may be `input`.
  void Apply(Backend& backend, const Tensor& input, const Tensor& output) const;

  bool present = false;
  OwnedTensor weight;
  OwnedTensor bias;
  float epsilon = 0;
  float shift = 0;
};

struct Projection {
  // These runs of the module's rows, with all their columns.
  void Request(const Module& module, const std::vector<Range>& runs, WeightLoader& loader);
  void RequestWhole(const Module& module, WeightLoader& loader) {
    Request(module, {{0, module.weight.rows()}}, loader);
  }
  // For TensorParallel::Project.
  void RequestOutput(const Module& module, const TensorParallel& ranks, SplitAxis inputs,
                     WeightLoader& loader);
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
