// Rank 0's input and output files: opens them, matches them to an earlier run, and writes rows.
#pragma once

#include <memory>
#include <optional>

#include "batch/journal/resumable_output.h"
#include "batch/journal/task_source.h"
#include "batch/options.h"
#include "data/output/html_page.h"
#include "data/output/row_writer.h"

namespace chorus {

// A file output goes through a journal. Standard output, a pipe or a device gets each row at once.
class JobFiles {
 public:
  // `for_terminal` is as in JobFacts.
  JobFiles(const JobOptions& options, bool for_terminal, Console& console)
      : options_(options), for_terminal_(for_terminal), input_(options.input), console_(console) {}

  absl::Status Open();
  const RowReader& reader() const { return *reader_; }
  // Null unless the output is a file.
  journal::ResumableOutput* resumable() const { return resumable_.get(); }
  // The job that the output holds already. Null for a new one.
  const journal::JobIdentity* earlier_job() const {
    return resumable_ ? resumable_->earlier() : nullptr;
  }

  // Adds the input to `identity`, finds the rows that earlier runs have done, and refuses an output
  // that belongs to another job.
  absl::Status Identify(journal::JobIdentity identity);
  // False for a finished job with nothing to retry or upload. The model's revision must then be
  // resolved afresh, not pinned, or the job would count as done although the weights have changed.
  bool has_work_left() const;
  // For a job that an earlier run finished: reports that, and returns its exit code.
  ExitCode ReportAlreadyFinished();
  absl::Status Begin(journal::Run run);

  // Valid only after Identify.
  const journal::JobIdentity& identity() const { return identity_; }
  const journal::Contents& kept() const { return resumable_ ? resumable_->kept() : nothing_; }
  journal::TaskSource& tasks() { return *tasks_; }
  // The row's origin for error messages, with the name that the input had at the job's first run.
  std::string PinnedOrigin(const InputRow& row) const;

  void Add(journal::FinishedRow row);
  absl::Status Flush();

  // Finishes the output once all rows are added. `record` is the content of OUTPUT.run.json.
  absl::Status Complete(Json record);
  // Called instead of Complete if the run stops or fails.
  void Leave(const journal::RunEnding& ending);

 private:
  absl::Status OpenInput();
  absl::Status OpenOutput();
  absl::Status PrepareForOpenAiBatch();
  absl::Status MatchInput();
  absl::Status CheckReadWhole();
  absl::Status CloseStream();
  absl::Status WritePage();

  const JobOptions& options_;
  const bool for_terminal_;
  InputOptions input_;  // with the commit of a Hub dataset
  std::optional<RowReader> reader_;

  Console& console_;
  std::unique_ptr<journal::ResumableOutput> resumable_;
  std::unique_ptr<RowWriter> stream_;
  bool in_banner_ = false;
  absl::Status write_failure_;
  std::optional<HtmlPage> page_;
  journal::JobIdentity identity_;
  const journal::Contents nothing_;
  std::optional<journal::TaskSource> tasks_;
};

}  // namespace chorus
