// The one decoder that every family shares: embeddings, the loop over layers, and the head.
#pragma once

#include <memory>

#include "models/checkpoint/checkpoint.h"
#include "models/decoder/decoder_config.h"
#include "models/quantize/options.h"
#include "runtime/expert_parallel.h"
#include "runtime/model.h"

namespace chorus {

struct DecoderOptions {
  DType dtype = DType::kBF16;  // of the weights and the cache
  QuantizeOptions quantize;
  int loading_threads = 1;  // that quantise the weights
  int max_batch_tokens = 0;
  int max_sequence_length = 0;
  int block_size = 1;  // of the caches
  bool deterministic = true;
  int logits_rows = 64;
  bool sequence_parallel = false;
  int stage = 0;
  int stages = 1;
  ExpertGroups expert_groups;  // they outlive the model
  bool register_expert_buffers = false;
  bool cache_latents = true;
  bool records_routes = false;  // the model must have experts
  TensorLinks tensor_links;     // its window outlives the model
};

class WeightLoader;
class WeightStore;

// A model whose weights can be replaced, and whose memory can be given up for a while.
class LoadedModel : public Model {
 public:
  // Checks the names and shapes of the tensors, and changes nothing. The loader's LoadAll then
  // overwrites the weights. `checkpoint` outlives the loader.
  virtual absl::StatusOr<std::unique_ptr<WeightLoader>> RequestWeights(
      const Checkpoint& checkpoint) = 0;
  virtual WeightStore& weights() = 0;

  // All the memory that a step works in, the back end's too. Freeing it forgets what was recorded
  // for replay, and also cleans up after an allocation that failed.
  virtual absl::Status AllocateWorkspace() = 0;
  virtual void FreeWorkspace() = 0;
};

// Loads this rank's share. Calls no collective. `backend` and `tensor_group` outlive the model.
absl::StatusOr<std::unique_ptr<LoadedModel>> LoadDecoder(const DecoderConfig& config,
                                                         const DecoderOptions& options,
                                                         const Checkpoint& checkpoint,
                                                         Backend& backend,
                                                         Communicator& tensor_group);

}  // namespace chorus
