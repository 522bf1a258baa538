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
  // Call on rank 0, before the job has touched any file.
  absl::Status CheckPath();
  // Start and Finish are collective. An unwritable file is reported, but doesn't fail the job.
  absl::Status Start();
  absl::Status Finish();

  // Whether every rank has ended its rows, and only the trace is left to write.
  bool gathering() const { return gathering_; }
  // Writes only rank 0's events, when the job ends early. Any thread may call it.
  void SaveRankZero();
  // Tells the user that there is no trace, as no rows were left to run.
  void NoteUnused();

 private:
  using Sink = absl::FunctionRef<void(std::string_view)>;

  int64_t limit() const;
  std::string RankName() const;
  absl::Status SendEvents(const trace::RankTrack& track);
  absl::Status ReceiveEvents(int rank, Sink write);
  // `write_others` adds the other ranks' events. Only its error is returned.
  absl::Status WriteFile(const trace::RankTrack& track,
                         absl::FunctionRef<absl::Status(Sink)> write_others);
  void NoteLimit(std::span<const trace::StepCounts> ranks);

  const JobOptions& options_;
  Communicator& ranks_;
  SessionSetup& setup_;
  Console& console_;
  std::filesystem::path path_;
  std::optional<trace::Recorder> recorder_;
  trace::ClockPair start_;             // this host's clock and the trace's clock at Start
  int64_t origin_ = 0;                 // rank 0's time at the trace's start
  std::atomic<bool> unsaved_ = false;  // on rank 0; the thread that clears it writes the file
  std::atomic<bool> gathering_ = false;
};

}  // namespace chorus
