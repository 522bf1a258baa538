// Rank 0's unfinished tasks, and what it knows of each replica. It turns the Dispatcher's decisions
// into orders. A job's Coordinator and the server each have one, on one thread.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "coordinator/dispatcher.h"
#include "coordinator/messages.h"
#include "runtime/engine/usage.h"

namespace chorus::coordinator {

struct SourceTask {
  wire::Task task;                         // without its row, which the samples of one row share
  std::shared_ptr<const std::string> row;  // a wire::Row, serialized
  size_t bytes = 0;  // the row's memory on rank 0, held until its result is written
  std::vector<uint64_t> prefix_keys;
};

struct RankReport {
  int rank = 0;
  wire::Report report;
};

using SendOrder = std::function<void(int rank, wire::Order)>;

class TaskBoard {
 public:
  // From a replica's latest report.
  struct Replica {
    int32_t seats = 0;
    int32_t running = 0;
    float cache_usage = 0;
    int64_t generated_tokens = 0;
    WorkCounts counts;
  };

  // `leads` has each replica's first rank. `window_rows` is as Dispatcher takes it.
  TaskBoard(std::vector<int> leads, int32_t window_rows, SendOrder send);

  // Takes in a report's counts and the tasks that it gives back, but not its results. Returns the
  // replica, or none if the rank leads none.
  std::optional<int> Note(const RankReport& from);
  // Whether every lead has reported. Else the first to do so would take all of a small job's tasks.
  bool ready() const { return dispatcher_.has_value(); }
  std::span<const Replica> replicas() const { return replicas_; }
  void SendToAll(const wire::Order& order) const;

  // The rest needs ready().
  void Add(SourceTask source);
  // Sends the tasks for which replicas have room.
  void Dispatch();
  // Returns the task's `bytes`. None, with nothing changed, if the replica doesn't hold that task.
  std::optional<size_t> Finish(int replica, int64_t place);
  // Has the replicas end these tasks, for which they then send results. Those that no replica holds
  // are dropped at once, and returned. A task that was being recalled may come back instead of a
  // result, and must then be cancelled again.
  std::vector<int64_t> Cancel(std::span<const int64_t> places);

  const absl::flat_hash_map<int64_t, SourceTask>& unfinished() const { return unfinished_; }
  const Dispatcher& dispatcher() const { return *dispatcher_; }

 private:
  const std::vector<int> leads_;
  const int32_t window_rows_;
  SendOrder send_;
  absl::flat_hash_map<int, int> replica_of_rank_;
  std::vector<Replica> replicas_;
  std::optional<Dispatcher> dispatcher_;
  absl::flat_hash_map<int64_t, SourceTask> unfinished_;
};

}  // namespace chorus::coordinator
