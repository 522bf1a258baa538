// Brings the experts that each token went to from all ranks of a replica to its lead.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "parallel/communicator.h"
#include "runtime/backend.h"
#include "runtime/engine/block_pool.h"
#include "runtime/engine/completion.h"
#include "runtime/model.h"

namespace chorus {

// Each rank routes a piece of a step's tokens in its stage's layers. The lead keeps them all by
// cache slot, so that a request which finds a prefix in the cache finds its routes too.
class RouteLog {
 public:
  struct Sizes {
    int max_batch_tokens;
    int plans_in_flight;
    int block_size;
  };

  // Null if the model records no routes. All arguments outlive it.
  static absl::StatusOr<std::unique_ptr<RouteLog>> Create(Sizes sizes, Backend& backend,
                                                          const Model& model,
                                                          Communicator& tensor_hosts,
                                                          Communicator& pipeline_hosts);

  // Every rank calls these two for every plan, in order: the first after it has queued the forward
  // pass, and the second once that has run. `tokens` are the plan's, without padding.
  void Download(std::span<const PlannedToken> tokens, const ModelStep& step);
  absl::Status CollectOldest();

  // The routes of no tokens, with this model's shape.
  TokenRoutes Empty() const { return {.layers = layers_, .per_layer = shape_.top_k}; }
  // On the lead: lengthens `routes` to the first `tokens` tokens of the sequence that has `blocks`.
  // Their plans must have been collected.
  void Extend(std::span<const BlockId> blocks, int64_t tokens, TokenRoutes& routes) const;

 private:
  struct Step {
    Buffer routes;               // on the host, as Model::RecordedRoutes has them
    int64_t route_count = 0;     // of those that are in use
    int64_t piece_tokens = 0;    // of each rank, padding included
    std::vector<int32_t> slots;  // of the plan's tokens
  };

  RouteLog(Sizes sizes, Backend& backend, const Model& model, Communicator& tensor_hosts,
           Communicator& pipeline_hosts);
  absl::Status GatherStage(const Step& step);
  void Store(const Step& step, int first_layer, int layers);

  Backend& backend_;
  const Model& model_;
  Communicator& tensor_hosts_;
  Communicator& pipeline_hosts_;
  const int block_size_;
  const RouteShape shape_;
  const int layers_;         // of all stages
  std::vector<Step> steps_;  // a ring
  size_t downloaded_ = 0;
  size_t collected_ = 0;
  // These are all [token or slot][layer][top_k].
  std::vector<int16_t> of_piece_;
  std::vector<int16_t> of_stage_;
  std::vector<int16_t> by_slot_;  // grows as the cache fills
};

}  // namespace chorus
