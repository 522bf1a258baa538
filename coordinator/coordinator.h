// Rank 0's thread that hands rows to the replicas and gathers their results.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "coordinator/dispatcher.h"
#include "coordinator/mailbox.h"
#include "coordinator/messages.h"
#include "runtime/engine/usage.h"

namespace chorus::coordinator {

struct SourceTask {
  wire::Task task;  // without its row, which the samples of one row share
  std::shared_ptr<const wire::Row> row;
  size_t bytes = 0;  // that the row takes on rank 0 until its result is written
  std::vector<uint64_t> prefix_keys;
};

// The job's input and output. Only the coordinator's thread calls it.
class RowStore {
 public:
  virtual ~RowStore() = default;

  // In order of place. None at the end, or if no row has come yet.
  virtual absl::StatusOr<std::optional<SourceTask>> Read() = 0;
  virtual bool exhausted() const = 0;
  // Without a journal, in order of place, with gaps only after the job was stopped.
  virtual void Write(int replica, const wire::Result& result) = 0;
  // Only with a journal.
  virtual void Save(wire::Progress progress) = 0;
  virtual absl::Status Flush() = 0;

  virtual void Notice(std::string_view text) = 0;
  // `finished` includes the results that wait for an earlier one.
  virtual void ShowProgress(int64_t finished, int64_t generated_tokens,
                            const WorkCounts& counts) = 0;
};

struct RankReport {
  int rank = 0;
  wire::Report report;
};

class Coordinator {
 public:
  struct Options {
    std::vector<int> leads;  // each replica's first rank
    // No more is read while the results behind a slow row take this much, nor more than
    // two tasks for each seat while the unfinished rows do.
    size_t buffer_bytes = size_t{256} << 20;
    // The store takes results as they come, and the progress of long tasks. Places may have gaps.
    bool journal = false;
    int32_t window_rows = 0;  // as Dispatcher takes it
  };
  using SendOrder = std::function<void(int rank, wire::Order)>;

  // Starts the thread, which begins once every lead has reported.
  Coordinator(Options options, RowStore& store, Mailbox<RankReport>& reports, SendOrder send);
  ~Coordinator() { stop_ = true; }

  // Waits until the leads were told to finish. If a row or the input ends the job, all rows before
  // it are written, and without a journal none after it.
  absl::Status Wait() const { return outcome_.get(); }
  // Has the leads hand in what they have, and then finish. Any thread may call it.
  void Interrupt() { interrupt_ = true; }
  // After Wait: whether that left anything undone.
  bool interrupted() const { return interrupted_; }
  // Writes the finished rows, gaps or not, and tells the leads nothing. False if the store still
  // blocks after `patience`. Any thread may call it.
  bool Stop(std::chrono::milliseconds patience);

 private:
  struct Finished {
    int replica;
    wire::Result result;
    size_t bytes;  // with its row's
  };
  // From a replica's latest report.
  struct Replica {
    int32_t seats = 0;
    int64_t generated_tokens = 0;
    WorkCounts counts;
  };

  absl::Status Run();
  absl::Status Coordinate();
  absl::Status WindDown();
  bool Done() const;
  void SendToAll(const wire::Order& order);
  void ReadReports(std::chrono::milliseconds wait);
  void Accept(int replica, wire::Result result);
  bool WantsTask() const;
  // Returns false if it wants a row that hasn't come.
  bool ReadAhead();
  void Dispatch();
  void WriteFirst();
  void EndAt(int64_t place, absl::Status reason);

  const Options options_;
  RowStore& store_;
  Mailbox<RankReport>& reports_;
  SendOrder send_;
  absl::flat_hash_map<int, int> replica_of_rank_;
  std::vector<Replica> replicas_;
  std::optional<Dispatcher> dispatcher_;

  int64_t next_place_ = 0;
  absl::flat_hash_map<int64_t, SourceTask> unfinished_;
  size_t unfinished_bytes_ = 0;
  std::map<int64_t, Finished> unwritten_;
  size_t unwritten_bytes_ = 0;
  int64_t written_ = 0;
  size_t leads_stopped_ = 0;
  bool interrupted_ = false;
  int64_t end_ = INT64_MAX;  // the first place that is not written, once that is known
  absl::Status end_reason_;

  std::atomic<bool> interrupt_ = false;
  std::atomic<bool> stop_ = false;
  std::shared_future<absl::Status> outcome_;  // last, as its destructor joins the thread
};

}  // namespace chorus::coordinator
