// One rank's share of a language model, as the engine sees it.
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/expert_ops.h"
#include "runtime/ops.h"

namespace chorus {

struct ModelStep {
  Batch batch;
  std::span<const KvCacheView> caches;               // one for each of CacheSpecs
  Tensor states;                                     // [seats, StateFloats], fp32
  int64_t cohort_tokens = std::ssize(batch.tokens);  // as in StepPlan
  bool replayed = false;  // its calls may be recorded, and replayed for other steps
};

// The routes that a model records of each token. With a `top_k` of 0 it records none.
struct RouteShape {
  int top_k = 0;
  std::vector<int> layers_by_stage;  // only the sparse ones count
};

class Model {
 public:
  virtual ~Model() = default;

  // What this rank keeps of earlier tokens: a paged cache, still without memory, for each layer
  // that attends, and a state for each sequence that covers all its recurrent layers.
  virtual std::vector<KvCacheView> CacheSpecs() const = 0;
  virtual int64_t StateFloats() const = 0;

  // The hidden states that pass between pipeline stages, for a step of `tokens`: a later stage's
  // Forward starts from them, and an earlier stage's leaves them there.
  virtual std::span<std::byte> HiddenStates(int64_t tokens) const = 0;

  // Runs this stage's layers, keeping the final hidden states. With no tokens of its own, a rank
  // still runs its experts for the cohort's.
  virtual absl::Status Forward(const ModelStep& step) = 0;
  // Whether Forward waits for the device in a step that is not replayed.
  virtual bool waits_within_steps() const = 0;

  virtual RouteShape route_shape() const { return {}; }
  // Where Forward leaves them on the device, in equal parts for this stage's sparse layers. Each
  // part starts with [token][top_k] for this rank's piece of the step's tokens.
  virtual std::span<Route> RecordedRoutes(int64_t /*cohort_tokens*/) const { return {}; }

  // Logits exist for this many positions at a time, however many a step asks for.
  virtual int64_t logits_rows() const = 0;
  // Whole rows of fp32 logits, [rows, vocabulary], for up to logits_rows() of the batch's requests.
  // Valid until the next call. Only on the last stage. The batch's forward pass may have been
  // replayed from a graph, so this cannot rely on anything that Forward leaves on the host.
  virtual absl::StatusOr<Tensor> Logits(const Batch& batch, Range rows) = 0;
};

}  // namespace chorus
