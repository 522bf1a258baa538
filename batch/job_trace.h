// --trace: records on every rank while rows run, and brings it all to one file on rank 0.
#pragma once

#include <atomic>
#include <filesystem>
#include <optional>
#include <string>

#include "batch/options.h"
#include "runtime/trace/chrome_format.h"
#include "session/setup.h"

namespace chorus {

// Without --trace, none of this does anything.
class JobTrace {
 public:
  JobTrace(const JobOptions& options, Communicator& ranks, SessionSetup& setup, Console& console)
      : options_(options), ranks_(ranks), setup_(setup), console_(console) {}

  bool wanted() const { return !options_.trace.path.empty(); }
  // On rank 0, before the job has touched any file.
  absl::Status CheckPath();
  // These two are collective. A file that cannot be written is reported, and fails nothing.
  absl::Status Start();
  absl::Status Finish();

  // Whether every rank has ended its rows, and only the trace is left to write.
  bool gathering() const { return gathering_; }
  // For a job that ends without the other ranks. Any thread may call it.
  void SaveRankZero();
  // For a job that has no rows left to run.
  void NoteUnused();

 private:
  using Sink = absl::FunctionRef<void(std::string_view)>;

  int64_t limit() const;
  std::string RankName() const;
  absl::Status SendEvents(const trace::RankTrack& track);
  absl::Status ReceiveEvents(int rank, Sink write);
  // Gives the error of `write_others`, which adds the other ranks' events.
  absl::Status WriteFile(const trace::RankTrack& track,
                         absl::FunctionRef<absl::Status(Sink)> write_others);
  void NoteLimit(std::span<const trace::StepCounts> ranks);

  const JobOptions& options_;
  Communicator& ranks_;
  SessionSetup& setup_;
  Console& console_;
  std::filesystem::path path_;
  std::optional<trace::Recorder> recorder_;
  trace::ClockPair start_;             // this host's time, and the trace's
  int64_t origin_ = 0;                 // rank 0's time at the trace's start
  std::atomic<bool> unsaved_ = false;  // on rank 0; whoever clears it writes the file
  std::atomic<bool> gathering_ = false;
};

}  // namespace chorus
