// A model that is loaded on a set of ranks, and runs the requests that are submitted to it.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "absl/container/node_hash_map.h"
#include "parallel/world.h"
#include "runtime/engine/cache_layout.h"
#include "runtime/engine/engine.h"
#include "session/setup.h"

namespace chorus {

// Every rank holds one. Each replica's lead calls Submit and Step, and Dismiss when it has no more
// to do, while the replica's other ranks are in Follow. Replicas share no requests. It belongs to
// one thread, returns its errors, and never ends the process.
class Session {
 public:
  // Where the output of one request goes. These are called from Step and Cancel, never from Submit,
  // and may themselves submit and cancel.
  struct Sink {
    std::function<void(Completion)> on_finish;  // called exactly once
    // Optional. Gets each new token, in order.
    std::function<void(TokenId token)> on_token;
  };

  using ChooseLimits = absl::FunctionRef<RequestLimits(const ModelConfig&)>;

  // Collective: all ranks get a session, or the same error. `world` and `console` outlive it.
  // SessionLoader does the same in stages.
  static absl::StatusOr<std::unique_ptr<Session>> Open(const SessionOptions& options,
                                                       ChooseLimits limits, World& world,
                                                       Console& console);

  // The last stages of Open, for a caller that has its own setup. This loads this rank's weights.
  static absl::StatusOr<std::unique_ptr<Session>> LoadWeights(std::shared_ptr<SessionSetup> setup,
                                                              const Checkpoint& checkpoint);
  // This rank's, from which the replica's block tables are chosen before the cache is sized.
  std::vector<CacheNeed> CacheNeeds() const;
  // Lowers `sizes` to what fits in the remaining memory on all of the replica's ranks.
  absl::Status FitCache(std::optional<double> asked_gb, Console& console,
                        ExecutorOptions& sizes) const;
  absl::Status AllocateCache(const ExecutorOptions& sizes);

  // Refuses a request that is malformed or beyond the session's limits; the session stays usable.
  // If `earlier` has tokens, which SoFar returned in another run, the request resumes after them.
  absl::StatusOr<RequestId> Submit(Request request, StopRules rules, Sink sink,
                                   Completion earlier = {});
  // Ends a request as interrupted, with the tokens that it has. False if it had ended already.
  bool Cancel(RequestId id);
  void CancelAll();
  // Ends every request without calling its sink, for an owner of sinks that is being destroyed.
  void DropAll();
  // Drops a request that has not started, without calling its sink. False if it has started.
  bool TakeBack(RequestId id);
  // The tokens and scores of a request. Null once it has ended.
  const Completion* SoFar(RequestId id) { return engine_ ? engine_->SoFar(id) : nullptr; }

  // Runs one step of the model. When idle, it only tells the other ranks that their lead is alive.
  // A failed request is reported through its completion. An error here comes from a device or
  // another rank: requests then stay unfinished, and every later call returns the same error.
  absl::Status Step();
  bool idle() const { return events_.empty() && (!engine_ || engine_->idle()); }
  // Runs throwaway steps, so that the first real ones are as fast as later ones.
  absl::Status WarmUp();
  // See Engine::PauseAfter.
  void PauseAfter(std::optional<int64_t> steps) {
    if (engine_) engine_->PauseAfter(steps);
  }

  // Ranks other than the lead call Follow, which runs their part of each step until the lead calls
  // Dismiss. Dismiss first keeps serving the replicas that share this one's experts, until they
  // have called it too. The session can be used again afterwards.
  absl::Status Follow();
  absl::Status Dismiss();

  // Does nothing on a rank that is not a lead.
  void ClearPrefixCache() {
    if (engine_) engine_->ClearPrefixCache();
  }
  // False while memory is released or the weights are lost; see upkeep.h. Submit and Step then
  // return a kFailedPrecondition that does not last, and Step still shows that the lead is alive.
  bool can_run() const { return has_weights_ && !weights_released_ && !cache_released_; }
  // False after a reload that failed half-way, until another succeeds.
  bool has_weights() const { return has_weights_; }

  const SessionSetup& setup() const { return *setup_; }
  const Engine& engine() const { return *engine_; }  // only on a lead
  Model& model() { return *model_; }
  const WeightStore& weights() const { return model_->weights(); }

 private:
  friend class Upkeep;

  // A token or a completion that its sink has not seen yet.
  struct Event {
    RequestId id;
    TokenId token = kNoToken;
    std::unique_ptr<Completion> completion;
  };

  explicit Session(std::shared_ptr<SessionSetup> setup) : setup_(std::move(setup)) {}

  absl::Status CheckLeads() const;
  absl::Status CheckCanRun() const;
  absl::Status Check(const Request& request) const;
  void CallSinks();
  // Runs `work` unless the session has failed, and keeps its error.
  absl::Status Guarded(absl::FunctionRef<absl::Status()> work);

  std::shared_ptr<SessionSetup> setup_;
  std::unique_ptr<LoadedModel> model_;
  std::unique_ptr<Executor> executor_;
  std::optional<Engine> engine_;
  absl::Status failure_;
  bool has_weights_ = true;
  bool weights_released_ = false;
  bool cache_released_ = false;

  RequestId next_id_ = 0;
  absl::node_hash_map<RequestId, Sink> sinks_;
  std::deque<Event> events_;
  bool in_sink_ = false;
};

}  // namespace chorus
