// Turns requests into completions on a replica's lead rank: drives the scheduler and the executor,
// ends sequences, and decodes their text.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "runtime/engine/completion.h"
#include "runtime/engine/executor.h"
#include "runtime/engine/mask_maker.h"
#include "runtime/engine/scheduler.h"
#include "text/tokenizer/stop_matcher.h"
#include "text/tokenizer/tokenizer.h"
#include "util/stopwatch.h"

namespace chorus {

// What ends a sequence before its length limit, and how its text is cut.
struct StopRules {
  std::vector<TokenId> end_tokens;
  std::vector<std::string> stop_words;
  int tokens_before_stop_words = 0;     // a word that ends within so many is passed over
  Thinking thinking = Thinking::kNone;  // stop words wait for the answer
  bool keep_stop_word = false;
  bool keep_special_tokens = false;
  bool continues_text = false;  // the response goes on from its prompt, so it keeps its first space
  double timeout_seconds = 0;   // 0 for none
};

class Engine final : private Scheduler::Listener {
 public:
  using Deliver = std::function<void(RequestId, Completion)>;

  using Stream = std::function<void(RequestId, TokenId)>;

  // `deliver` is called once for each request, from Add, Step, Dismiss or Cancel. `stream` gets
  // each new token of the requests that ask for it. Neither may call the engine.
  Engine(const SchedulerOptions& options, Executor& executor, const Tokenizer& tokenizer,
         Deliver deliver, Stream stream = nullptr);

  // `id` was never used before. A request that cannot run is delivered as an error. It goes on
  // from `earlier`, which is what SoFar gave in another run, if that has tokens.
  void Add(RequestId id, Request request, StopRules rules, Completion earlier = {});

  // The tokens, scores and seconds of a request, without text. Null once it has been delivered.
  const Completion* SoFar(RequestId id);
  // These deliver requests now, as interrupted. False if that one has been delivered already.
  bool Cancel(RequestId id);
  void CancelAll();

  // Whether a request has neither had a step nor been delivered.
  bool IsWaiting(RequestId id) const;
  // Forgets a request that has had no step, which is then never delivered. False if it has had one.
  bool TakeBack(RequestId id);

  // Fills the executor's queue and commits its oldest plan. With nothing to do it runs an empty
  // step, which tells the other ranks that this one is alive.
  absl::Status Step();

  // Commits the plans that are in flight, and then dismisses the executor's other ranks.
  absl::Status Dismiss();

  void ClearPrefixCache() { scheduler_.ForgetPast(); }

  // Once this many steps have had tokens, requests wait where they are, and Step only serves the
  // other ranks. None lifts the limit.
  void PauseAfter(std::optional<int64_t> steps) { step_limit_ = steps.value_or(INT64_MAX); }
  // The limit is reached, and those steps' results are in.
  bool paused() const;

  // Whether a step would do nothing.
  bool idle() const {
    return (active_.empty() || paused()) && executor_.idle() && !executor_.needed_by_cohort();
  }
  size_t waiting() const { return scheduler_.waiting() + held_.size(); }
  int64_t waiting_tokens() const { return scheduler_.waiting_tokens() + held_tokens_; }
  size_t running() const { return scheduler_.running(); }
  // Of the KV cache. A block that only keeps an old prefix is not in use.
  int64_t blocks() const { return scheduler_.blocks(); }
  int64_t blocks_in_use() const { return scheduler_.blocks_in_use(); }
  int64_t generated_tokens() const { return generated_tokens_; }
  WorkCounts counts() const;

 private:
  struct Active : Record {
    double seconds() const {
      return earlier_seconds + (since_first_step ? since_first_step->seconds() : 0);
    }

    // What every token needs lies together.
    int32_t alternatives = 0;
    int32_t results_left = 0;
    int32_t routed_tokens = -1;  // how many tokens its latest result follows; -1 to keep no routes
    bool streams = false;
    std::unique_ptr<StopMatcher> matcher;
    StopRules rules;
    Completion completion;
    bool limited_by_cache = false;
    std::optional<Stopwatch> since_first_step;
    double earlier_seconds = 0;
  };

  void StartRoutes(Request& request, Active& active) const;
  void Schedule(RequestId id, Request request);
  absl::Status ScheduleHeld();
  void Unschedule(RequestId id);
  void MakeNextPlan();
  absl::StatusOr<bool> SubmitPlan();
  absl::Status SubmitMaskedPlan();
  absl::Status CommitOldestPlan();
  Record& OnStart(RequestId id, int32_t cached_tokens) override;
  bool OnResult(Record& record, bool generated, std::span<const ScoredToken> result) override;
  void Finish(RequestId id, FinishReason reason, std::optional<StopMatch> stop = std::nullopt);
  void Fail(RequestId id, std::string error);
  void FailForLackOfCache(RequestId id);
  void EndOverdue();

  Executor& executor_;
  const Tokenizer& tokenizer_;
  Deliver deliver_;
  Stream stream_;
  Scheduler scheduler_;
  std::deque<bool> own_plans_;  // for each plan in flight; the others only serve the cohort
  absl::node_hash_map<RequestId, Active> active_;
  std::map<RequestId, Request> held_;  // until their guide is ready
  int64_t held_tokens_ = 0;
  MaskMaker mask_maker_;
  int64_t masked_steps_ = 0;
  double mask_wait_seconds_ = 0;
  std::vector<RequestId> timed_;  // started, and with a timeout
  int64_t generated_tokens_ = 0;
  int64_t own_steps_ = 0;
  int64_t step_limit_ = INT64_MAX;
};

}  // namespace chorus
