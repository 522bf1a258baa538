// Rank 0's input and output as the coordinator sees them, with the totals and the progress line.
#pragma once

#include "coordinator/coordinator.h"
#include "launch/input/prompt_builder.h"
#include "launch/job/column_stash.h"
#include "launch/job/job_files.h"
#include "util/stopwatch.h"

namespace chorus {

class JobRows final : public coordinator::RowStore {
 public:
  // `max_new_tokens` is as in FirstRows.
  JobRows(const Options& options, JobFiles& files, int replicas, double load_seconds,
          int max_new_tokens, const PromptBuilder& prompts, Console& console);

  // Only once the coordinator has ended. Records the run's last seconds too.
  const Totals& Finish();

  absl::StatusOr<std::optional<coordinator::SourceTask>> Read() override;
  bool exhausted() const override { return files_.tasks().done(); }
  void Write(int replica, const coordinator::Task& task, coordinator::Result result) override;
  void Save(const coordinator::Task& task, coordinator::Progress progress) override;
  absl::Status Flush() override;
  void Notice(std::string_view text) override { console_.Notice(text); }
  void ShowProgress(int64_t finished, int64_t generated_tokens, const WorkCounts& counts) override;

 private:
  void RecordTally();
  double EstimateOutputRows() const;

  JobFiles& files_;
  const PromptBuilder& prompts_;
  Console& console_;
  const int max_new_tokens_;
  ColumnStash stash_;
  absl::Status stash_failure_;
  coordinator::SourceTask last_read_;  // its row's other samples are alike
  Totals totals_;
  Stopwatch stopwatch_;
  Stopwatch since_tally_;
  bool has_news_ = false;  // since the last tally
};

}  // namespace chorus
