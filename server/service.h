// Rank 0's view of the server: the open calls, and when they, pauses and upkeep run.
// It has no sockets, and belongs to the HTTP server's thread.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/metrics.h"
#include "server/open_call.h"
#include "server/upkeep_request.h"

namespace chorus::server {

// A call is *held* until its tasks are handed to the replicas, all at once, and then it *runs*.
// Calls are held while generation is paused, memory is released, or upkeep waits or runs. Upkeep
// starts only when no call runs, so one version of the weights writes all of a response.
class Service {
 public:
  struct Options {
    std::vector<int> leads;  // each replica's first rank
    int32_t window_rows = 0;
    int64_t max_queue_length = 0;
    std::string model;
    std::string weight_version;
    // Each prompt gets the next index, which chooses the random numbers of a request without a
    // seed.
    int64_t first_index = 0;
  };
  struct Outlets {
    coordinator::SendOrder send;
    // All ranks are to carry this out. Unless it is kExit, OnOutcome follows.
    std::function<void(UpkeepRequest)> start;
    std::function<void()> on_ready;  // every replica has reported
  };

  Service(Options options, Outlets outlets);

  void Submit(std::unique_ptr<Call> call, const std::shared_ptr<http::Exchange>& exchange);
  void OnReport(coordinator::RankReport from);

  // Ends the calls of that name, or all. They are answered with their tokens so far.
  void Abort(std::optional<std::string_view> name);
  void AbortRunning();
  // `done` is called once no replica computes any more.
  void Pause(std::function<void()> done);
  void Continue();

  // Upkeep waits for the running calls. While paused they could never end, and are aborted.
  // If it reloads weights, they get `version`, or else the number of reloads.
  void RequestUpkeep(UpkeepRequest request, std::optional<std::string> version,
                     std::function<void(const absl::Status&)> done);
  void OnOutcome(const UpkeepOutcome& outcome);

  // Takes no new calls, finishes the open ones, and then starts kExit.
  void Stop();
  // The ranks cannot go on: fails every open call and all upkeep.
  void Fail(const std::string& cause);

  // Why it would refuse a call now, if it would.
  std::optional<HttpError> Unavailable() const;
  bool stopping() const { return stopping_; }
  const std::string& weight_version() const { return weight_version_; }
  int64_t held_calls() const { return std::ssize(calls_) - running_calls_; }
  Metrics& metrics() { return metrics_; }
  std::string MetricsText() const;

 private:
  using Calls = std::map<int64_t, OpenCall>;  // by their first places
  struct WaitingUpkeep {
    UpkeepRequest request;
    std::optional<std::string> version;
    std::function<void(const absl::Status&)> done;
  };

  bool IsRunning(int64_t place) const { return place < first_held_place_; }
  // The open call that has this place, or the end.
  Calls::iterator CallAt(int64_t place);
  void Accept(wire::Result result);
  void Cancel(int64_t first_place);
  void CancelIf(absl::FunctionRef<bool(const Calls::value_type&)> chosen);
  // Adds the places that must now be cancelled to `places`.
  void MarkCancelled(Calls::value_type& entry, std::vector<int64_t>& places);
  void CancelPlaces(std::span<const int64_t> places);
  // Does whatever the latest event has made possible. Every public method ends with it.
  void Advance();
  void EndCallsThatCannotRun();
  void RunHeldCalls();
  void StartUpkeep(UpkeepRequest request);
  void SetLeadsPaused(bool paused);

  const Options options_;
  const Outlets outlets_;
  coordinator::TaskBoard board_;
  Metrics metrics_;

  Calls calls_;
  int64_t next_place_ = 0;
  int64_t next_index_;
  int64_t first_held_place_ = 0;
  int64_t running_calls_ = 0;
  int64_t open_tasks_ = 0;
  size_t open_bytes_ = 0;  // what the open calls hold

  bool paused_ = false;
  bool leads_paused_ = false;  // they are told only if a call runs
  int64_t unanswered_pauses_ = 0;
  std::vector<std::function<void()>> awaiting_pause_;

  std::deque<WaitingUpkeep> upkeep_;
  bool ranks_busy_ = false;  // with the first of those, or for good
  UpkeepOutcome ranks_;      // of the last one
  std::string weight_version_;
  int64_t reloads_ = 0;
  bool stopping_ = false;
};

}  // namespace chorus::server
