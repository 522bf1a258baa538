// A model that is loaded on a set of ranks, and runs the requests that are submitted to it.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "absl/container/node_hash_map.h"
#include "parallel/world.h"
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
    std::function<void(Completion)> on_finish;  // once
    // Optional. Gets each new token, in order. After the last one, on_finish follows at once.
    std::function<void(TokenId token, bool is_last)> on_token;
  };

  using ChooseLimits = absl::FunctionRef<RequestLimits(const ModelConfig&)>;

  // Collective: all ranks get a session, or the same error. `world` and `console` outlive it.
  // SessionLoader does the same in stages.
  static absl::StatusOr<std::unique_ptr<Session>> Open(const SessionOptions& options,
                                                       ChooseLimits limits, World& world,
                                                       Console& console);

  // Open's last stages, for a caller that has a setup of its own. First this rank's weights.
  static absl::StatusOr<std::unique_ptr<Session>> LoadWeights(std::shared_ptr<SessionSetup> setup,
                                                              const Checkpoint& checkpoint);
  // Then lowers `sizes` to what the memory that is left holds on all of the replica's ranks.
  absl::Status FitCache(std::optional<double> asked_gb, Console& console,
                        ExecutorOptions& sizes) const;
  absl::Status AllocateCache(const ExecutorOptions& sizes);

  // Refuses a request that is malformed or beyond the session's limits, which changes nothing else.
  // If `earlier` has tokens, the request goes on from them; it is what SoFar gave in another run.
  absl::StatusOr<RequestId> Submit(Request request, StopRules rules, Sink sink,
                                   Completion earlier = {});
  // Ends a request as interrupted, with the tokens that it has. False if it had ended already.
  bool Cancel(RequestId id);
  void CancelAll();
  // Forgets a request that has had no step, and never calls its sink. False if it has had one.
  bool TakeBack(RequestId id);
  // The tokens and scores of a request. Null once it has ended.
  const Completion* SoFar(RequestId id) { return engine_->SoFar(id); }

  // Runs one step of the model. While it is idle, a step only tells the other ranks that their lead
  // is alive. A request that fails is no error here, but a completion. An error is that of a device
  // or of another rank: requests then stay unfinished, and every later call returns it.
  absl::Status Step();
  bool idle() const { return events_.empty() && engine_->idle(); }
  // Runs throwaway steps, so that the first real ones are as fast as later ones.
  absl::Status WarmUp();
  // As in Engine.
  void PauseAfter(std::optional<int64_t> steps) { engine_->PauseAfter(steps); }

  // On a rank that is no lead: runs its part of each step, until the lead calls Dismiss. That first
  // serves the replicas that share its experts, until they have called it too. The ranks may then
  // begin again.
  absl::Status Follow();
  absl::Status Dismiss();

  const SessionSetup& setup() const { return *setup_; }
  const Engine& engine() const { return *engine_; }  // only on a lead
  Model& model() { return *model_; }

 private:
  // A token or a completion that its sink has not seen yet.
  struct Event {
    RequestId id;
    TokenId token = kNoToken;
    std::unique_ptr<Completion> completion;
  };

  explicit Session(std::shared_ptr<SessionSetup> setup) : setup_(std::move(setup)) {}

  absl::Status Check(const Request& request) const;
  void CallSinks();
  // Runs `work` unless the session has failed, and keeps its error.
  absl::Status Guarded(absl::FunctionRef<absl::Status()> work);

  std::shared_ptr<SessionSetup> setup_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Executor> executor_;
  std::optional<Engine> engine_;
  absl::Status failure_;

  RequestId next_id_ = 0;
  absl::node_hash_map<RequestId, Sink> sinks_;
  std::deque<Event> events_;
  bool in_sink_ = false;
};

}  // namespace chorus
