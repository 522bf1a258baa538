// Rank 0's thread that hands a job's rows to the replicas and gathers their results.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <future>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/mailbox.h"
#include "coordinator/task_board.h"

namespace chorus::coordinator {

// The job's input and output. Only the coordinator's thread calls it.
class RowStore {
 public:
  virtual ~RowStore() = default;

  // The next task, in order of place. None at the end of the input, or if no row is ready yet.
  virtual absl::StatusOr<std::optional<SourceTask>> Read() = 0;
  virtual bool exhausted() const = 0;
  // Without a journal, results come in order of place, with gaps only after a stop.
  virtual void Write(int replica, const wire::Result& result) = 0;
  // Called only if there is a journal.
  virtual void Save(wire::Progress progress) = 0;
  virtual absl::Status Flush() = 0;

  virtual void Notice(std::string_view text) = 0;
  // `finished` includes the results that are buffered behind an earlier, unfinished row.
  virtual void ShowProgress(int64_t finished, int64_t generated_tokens,
                            const WorkCounts& counts) = 0;
};

class Coordinator {
 public:
  struct Options {
    std::vector<int> leads;  // each replica's first rank
    // Reading pauses while the results buffered behind a slow row take this much memory. If the
    // unfinished rows take this much, it pauses at two tasks per seat.
    size_t buffer_bytes = size_t{256} << 20;
    // The store takes results out of order, and the progress of long tasks. Places may have gaps.
    bool journal = false;
    int32_t window_rows = 0;  // see Dispatcher's constructor
  };

  // Starts the thread, which begins once every lead has reported.
  Coordinator(Options options, RowStore& store, Mailbox<RankReport>& reports, SendOrder send);
  ~Coordinator() { stop_ = true; }

  // Waits until the leads have been told to finish. If a row or an input error ends the job, all
  // earlier rows are written; without a journal, no later row is.
  absl::Status Wait() const { return outcome_.get(); }
  // Tells the leads to send their partial results and then finish. Any thread may call it.
  void Interrupt() { interrupt_ = true; }
  // After Wait: whether Interrupt left any row unfinished.
  bool interrupted() const { return interrupted_; }
  // Writes the finished rows, even with gaps, and sends no order to the leads. Returns false if the
  // store is still blocked after `patience`. Any thread may call it.
  bool Stop(std::chrono::milliseconds patience);

 private:
  struct Finished {
    int replica;
    wire::Result result;
    size_t bytes;  // of the result and its input row
  };

  absl::Status Run();
  absl::Status Coordinate();
  absl::Status WindDown();
  bool Done() const;
  void ReadReports(std::chrono::milliseconds wait);
  void Accept(int replica, wire::Result result);
  bool WantsTask() const;
  // Returns false if there is room for a task, but the input has no row ready.
  bool ReadAhead();
  void WriteFirst();
  void EndAt(int64_t place, absl::Status reason);

  const Options options_;
  RowStore& store_;
  Mailbox<RankReport>& reports_;
  TaskBoard board_;

  int64_t next_place_ = 0;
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
  std::shared_future<absl::Status> outcome_;  // declared last, as its destructor joins the thread
};

}  // namespace chorus::coordinator
