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

// Nothing but the lock file changes before Begin, so a job that fails to start leaves an earlier
// job's files intact.
class ResumableOutput {
 public:
  // Takes the lock, and reads what earlier runs left. Refuses existing files that no job wrote.
  static absl::StatusOr<std::unique_ptr<ResumableOutput>> Open(const OutputOptions& options,
                                                               const std::string& input_path,
                                                               Console& console);

  const OutputFiles& files() const { return files_; }
  // The job found in the journal or run record, or null. The caller must check that it matches.
  const JobIdentity* earlier() const;
  // An error saying that the output is another job's, or OK if `differences` is empty.
  absl::Status RefuseOtherJob(std::span<const std::string> differences) const;
  // The earlier job's record if it has nothing left to do, else null. CarryOver clears this.
  const RunRecord* finished() const {
    return record_ && !retry_ && !carried_ ? &*record_ : nullptr;
  }
  // The leading input rows that the earlier job has reached, with their digest.
  InputMark known_input() const;
  bool has_output_record() const { return record_.has_value(); }
  bool retries() const { return retry_; }
  // For a changed input, or to retry errors: finds the earlier results that are still valid,
  // reading `input` from its start. Refuses an input that looks like another job's.
  absl::Status CarryOver(const JobIdentity& identity, RowReader& input, const TaskOptions& tasks,
                         int64_t unchanged_rows);
  // The results of earlier runs, which this run need not compute.
  const Contents& kept() const { return journal_ && !carried_ ? journal_->contents() : kept_; }

  absl::Status Begin(const JobIdentity& identity, Run run);
  void Append(Record record) { writer_->Append(std::move(record)); }
  absl::Status Flush();

  // Writes the output from the journal, which must have `rows` rows, and `record` as
  // OUTPUT.run.json. Then deletes the journal.
  absl::Status Publish(int64_t rows, Json record, const TableFacts& facts);
  // After a fatal error: writes the finished rows before the first gap to OUTPUT.partial.
  void KeepFirstRows();
  // Releases the lock. If the job is unfinished, `ending` is saved for `chorus status`.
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
  std::optional<Reader> journal_;    // as it was at Open
  std::optional<RunRecord> record_;  // only without a journal
  bool retry_ = false;               // --retry-errors was given, and there are error rows
  absl::Status lock_failure_;
  // CarryOver's findings, and the draft journal that holds them until Begin commits it.
  bool carried_ = false;
  Contents kept_;
  std::unique_ptr<Writer> draft_;
  ScratchFile replaced_;
  int64_t replaced_rows_ = 0;
  std::unique_ptr<Writer> writer_;
  Stopwatch since_restore_;
};

}  // namespace chorus::journal
