// An output file that is made through a journal, over as many runs as it takes.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "batch/journal/lock.h"
#include "batch/journal/reader.h"
#include "batch/journal/run_record.h"
#include "batch/journal/writer.h"
#include "data/input/row_reader.h"
#include "data/options.h"
#include "data/output/row_writer.h"
#include "tasks/options.h"
#include "util/scratch_file.h"
#include "util/stopwatch.h"

namespace chorus::journal {

// Until Begin it changes nothing but the lock, so a job that never starts leaves an earlier one
// alone.
class ResumableOutput {
 public:
  // Takes the lock, and reads what earlier runs left. Refuses files that are no job's.
  static absl::StatusOr<std::unique_ptr<ResumableOutput>> Open(const OutputOptions& options,
                                                               const std::string& input_path,
                                                               Console& console);

  const OutputFiles& files() const { return files_; }
  // The job that is there, or null. The caller must make sure that it is its own.
  const JobIdentity* earlier() const;
  // The error for a job that isn't. OK if there are no differences.
  absl::Status RefuseOtherJob(std::span<const std::string> differences) const;
  // Set if that job has nothing left to do, unless its input has changed.
  const RunRecord* finished() const {
    return record_ && !retry_ && !carried_ ? &*record_ : nullptr;
  }
  // The start of the input, as far as that job has rows for it.
  InputMark known_input() const;
  bool has_output_record() const { return record_.has_value(); }
  bool retries() const { return retry_; }
  // For a changed input, or to retry errors: finds the earlier rows that still hold, reading
  // `input` from its start. Refuses an input that looks like another job's.
  absl::Status CarryOver(const JobIdentity& identity, RowReader& input, const TaskOptions& tasks,
                         int64_t unchanged_rows);
  // What this run need not compute.
  const Contents& kept() const { return journal_ && !carried_ ? journal_->contents() : kept_; }

  absl::Status Begin(const JobIdentity& identity, Run run);
  void Append(Record record) { writer_->Append(std::move(record)); }
  absl::Status Flush();

  // Writes the output from the journal's `rows` rows, and `record` beside it. The journal then
  // goes.
  absl::Status Publish(int64_t rows, Json record, const TableFacts& facts);
  // For a job that a row has ended: writes the rows before the first gap to OUTPUT.partial.
  void KeepFirstRows();
  // Gives up the lock. An unfinished job's ending is kept for `chorus status`.
  void Leave(const RunEnding& ending);

 private:
  ResumableOutput(const OutputOptions& options, Console& console)
      : options_(options),
        files_(options.path),
        console_(console),
        replaced_(ScratchFolderFor(options.path)) {}

  absl::Status ReadEarlierJob();
  void WarnOfDroppedRows() const;
  absl::Status CheckReplaceable(const Contents& contents) const;
  absl::Status VisitEarlierRows(absl::FunctionRef<absl::Status(FinishedRow)> visit) const;
  absl::Status SaveReplacedRows();
  absl::Status Restore();
  void NoteChanges(const Run& run) const;

  absl::StatusOr<std::unique_ptr<RowWriter>> OpenPartial(const Reader& journal) const;
  absl::Status WriteOutput(const Reader& journal, Json& record, const TableFacts& facts);
  absl::Status ClaimOutput(const Reader& journal, const std::filesystem::path& written,
                           Json& record);

  const OutputOptions& options_;
  const OutputFiles files_;
  Console& console_;
  std::unique_ptr<Lock> lock_;       // null for a finished job in a read-only folder
  std::optional<Reader> journal_;    // as it was found
  std::optional<RunRecord> record_;  // only without a journal
  bool retry_ = false;               // either of those has error rows to run again
  absl::Status lock_failure_;
  // What CarryOver has found, and the journal that holds it, until Begin.
  bool carried_ = false;
  Contents kept_;
  std::unique_ptr<Writer> draft_;
  ScratchFile replaced_;
  int64_t replaced_rows_ = 0;
  std::unique_ptr<Writer> writer_;
  Stopwatch since_restore_;
};

}  // namespace chorus::journal
