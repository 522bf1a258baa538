// Rank 0's input and output, from the check that they are this job's to the end of the run.
#pragma once

#include <memory>
#include <optional>

#include "launch/journal/resumable_output.h"
#include "launch/journal/task_source.h"
#include "launch/output/row_writer.h"
#include "launch/scoring/html_page.h"

namespace chorus {

// A file goes through a journal. Standard output, a pipe or a device gets each row at once.
class JobFiles {
 public:
  JobFiles(const Options& options, Console& console)
      : options_(options), input_(options.input), console_(console) {}

  absl::Status Open();
  const RowReader& reader() const { return *reader_; }
  // Null unless the output is a file.
  journal::ResumableOutput* resumable() const { return resumable_.get(); }

  // Adds the input to `identity`, finds the rows that earlier runs have done, and refuses an output
  // that belongs to another job.
  absl::Status Identify(journal::JobIdentity identity);
  // False for a finished job with nothing to retry or upload. Its model's name must then stand for
  // what it does now, or newer weights would pass for done.
  bool has_work_left() const;
  // For a job that is finished: says so, and gives its code.
  ExitCode RepeatEnding();
  absl::Status Begin(journal::Run run);

  // These hold after Identify.
  const journal::JobIdentity& identity() const { return identity_; }
  const journal::Contents& kept() const { return resumable_ ? resumable_->kept() : nothing_; }
  journal::TaskSource& tasks() { return *tasks_; }
  // With the input's name as it was at the job's first start, since error rows hold it.
  std::string PinnedPlace(const InputRow& row) const;

  void Add(journal::FinishedRow row);
  absl::Status Flush();

  // Once every row is there. `record` is that of OUTPUT.run.json.
  absl::Status Complete(Json record);
  // For a run that ends before that.
  void Leave(const journal::RunEnding& ending);

 private:
  absl::Status OpenInput();
  absl::Status OpenOutput();
  absl::Status PrepareForOpenAiBatch();
  absl::Status MatchInput();
  absl::Status CheckReadWhole();
  absl::Status CloseStream();
  absl::Status WritePage();

  const Options& options_;
  InputOptions input_;  // pinned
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
