// What the coordinator and the other ranks say to each other, as plain data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "runtime/engine/completion.h"
#include "runtime/engine/work_counts.h"

namespace chorus::coordinator {

// A sender starts another message once one holds this much text.
inline constexpr size_t kFullMessageBytes = size_t{16} << 20;

// An input row, as the reader found it.
struct Row {
  int64_t index = 0;
  std::string origin;  // "FILE line N"
  std::string text;    // a JSON object
  std::string error;
  uint32_t kind = 0;
  bool first_among_json = false;
  uint64_t digest = 0;  // of the input up to here
  std::vector<std::string> json_columns;
};

// One sample of a row, which becomes one output row.
struct Task {
  int64_t place = 0;  // in the output
  int32_t sample = 0;
  std::shared_ptr<const Row> row;
  std::string progress;  // what an earlier run saved of it: the bytes of each Progress, joined
};

// What a running task has added since its last Progress. Only leads read the bytes.
struct Progress {
  int64_t place = 0;
  int32_t first_token = 0;
  int32_t end_token = 0;
  std::string bytes;
};

struct Result {
  int64_t place = 0;
  std::string text;       // as it will be written
  std::string problem;    // for the console
  bool ends_job = false;  // then only `problem` counts, and no later place is written
  FinishReason reason = FinishReason::kError;
  bool cut_by_default_length = false;
  int32_t prompt_tokens = 0;
  int32_t cached_prompt_tokens = 0;
  int32_t generated_tokens = 0;
};

// From the coordinator to a replica's lead.
struct Order {
  std::vector<Task> tasks;
  int32_t recall = 0;  // give back up to this many tasks that haven't started
  bool save = false;   // report the progress of long tasks
  // Drop every task. Those that have tokens become progress with `save`, and else results.
  bool stop = false;
  bool finish = false;
};

// How a replica stands. Its counts run from the start of the job.
struct ReplicaState {
  bool operator==(const ReplicaState&) const = default;

  int32_t seats = 0;    // how many tasks it can run at once, which sets its credit
  int32_t waiting = 0;  // tasks that it holds and isn't running
  int64_t received = 0;
  int64_t generated_tokens = 0;
  WorkCounts counts;
};

// From a replica's lead to the coordinator.
struct Report {
  ReplicaState state;
  std::vector<Result> results;
  std::vector<Progress> progress;
  std::vector<std::string> notices;
  bool answers_recall = false;
  std::vector<int64_t> returned;
  bool answers_stop = false;
};

// The job cannot go on, and every rank exits.
struct Ending {
  enum class Cause { kError, kLostRank, kStop };

  Cause cause = Cause::kError;
  std::string message;  // empty once some rank has printed it
};

// Asks rank 0 to stop the job in good order.
struct StopRequest {
  std::string reason;
};

// Some rank is getting on with work that the others wait for, such as a download.
struct Advance {};

// Asks whether an address leads to rank 0, which answers in kind.
struct Probe {};
struct Heartbeat {};

using Body = std::variant<Probe, Heartbeat, Order, Report, Ending, StopRequest, Advance>;

struct Message {
  int32_t rank = 0;  // the sender's
  Body body;
};

}  // namespace chorus::coordinator
