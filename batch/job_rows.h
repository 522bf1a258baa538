// Rank 0's input and output as the coordinator sees them: it makes tasks of rows, and output rows
// of their results. It also keeps the totals and the progress line.
#pragma once

#include <memory>

#include "absl/container/flat_hash_map.h"
#include "batch/first_rows.h"
#include "batch/job_files.h"
#include "coordinator/coordinator.h"
#include "data/output/result_formatter.h"
#include "tasks/row_packer.h"
#include "util/scratch_file.h"
#include "util/stopwatch.h"

namespace chorus {

class JobRows final : public coordinator::RowStore {
 public:
  JobRows(const JobFacts& job, const TaskTools& tools, JobFiles& files, const FirstRows& first_rows,
          double load_seconds);

  // Call only after the coordinator has ended. Also journals the run's final tally.
  const Totals& Finish();

  absl::StatusOr<std::optional<coordinator::SourceTask>> Read() override;
  bool exhausted() const override { return files_.tasks().done(); }
  void Write(int replica, const wire::Result& result) override;
  void Save(wire::Progress progress) override;
  absl::Status Flush() override;
  void Notice(std::string_view text) override { console_.Notice(text); }
  void ShowProgress(int64_t finished, int64_t generated_tokens, const WorkCounts& counts) override;

 private:
  // What stays on rank 0 while the samples of a row run.
  struct HeldRow {
    int64_t index;
    RowEcho echo;
    // Large columns that no prompt uses wait in `scratch_`, so that memory follows the prompts.
    uint64_t scratch_offset = 0;
    size_t scratch_bytes = 0;
  };
  struct OpenTask {
    journal::RowKey key;
    std::shared_ptr<HeldRow> row;
  };

  absl::Status TakeRow(const InputRow& input, int samples);
  absl::StatusOr<RowEcho> EchoOf(OpenTask& task);
  void RecordTally();
  double EstimateOutputRows() const;

  JobFiles& files_;
  Console& console_;
  const RowPacker packer_;
  const ResultFormatter formatter_;
  const bool adds_columns_;
  const int max_new_tokens_;

  // The most recently read row, kept for its remaining samples.
  coordinator::SourceTask last_task_;
  std::shared_ptr<HeldRow> last_row_;
  absl::flat_hash_map<int64_t, OpenTask> open_tasks_;  // by position in the output
  ScratchFile scratch_;
  absl::Status scratch_failure_;

  Totals totals_;
  Stopwatch stopwatch_;
  Stopwatch since_tally_;
  bool changed_since_tally_ = false;
};

}  // namespace chorus
