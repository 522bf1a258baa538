// Makes a task of each sample of each input row, except those that a journal has finished.
#pragma once

#include <memory>
#include <optional>

#include "batch/journal/contents.h"
#include "data/input/row_reader.h"
#include "tasks/sampling_settings.h"
#include "util/console.h"

namespace chorus::journal {

struct InputSurvey {
  InputMark whole;
  int64_t output_rows = 0;
  InputMark checkpoint;
};

struct SurveyPlan {
  int64_t checkpoint_rows = 0;
  int64_t most_rows = INT64_MAX;
  bool for_table = false;  // refuses more columns than a table may have
};

// Counts and digests the rows of `reader`, up to its end or `plan.most_rows`.
absl::StatusOr<InputSurvey> SurveyInput(RowReader& reader, const SamplingSettings& sampling,
                                        SurveyPlan plan, Console& console);

int CountSamples(const InputRow& row, const RowReader& reader, const SamplingSettings& sampling);

struct PendingTask {
  RowKey key;
  std::shared_ptr<const InputRow> row;
  int samples = 1;  // how many samples `row` has
  const RowProgress* progress = nullptr;
};

class TaskSource {
 public:
  // Reads at most `input_rows` rows; 0 means no limit. The references must outlive this object.
  TaskSource(RowReader& reader, const SamplingSettings& sampling, const Contents& done,
             int64_t input_rows)
      : reader_(reader), sampling_(sampling), done_(done), input_rows_(input_rows) {}

  // None at the end, or if a pipe has no row within `wait`.
  absl::StatusOr<std::optional<PendingTask>> Next(std::chrono::milliseconds wait);
  bool done() const { return !ready_ && row_ == nullptr && input_ended(); }

  const InputMark& read() const { return read_; }
  // How many output rows it has handed out, or skipped as already finished.
  int64_t places() const { return next_.place; }

 private:
  bool input_ended() const {
    return reader_.done() || (input_rows_ > 0 && read_.rows == input_rows_);
  }
  // Reads one row or makes one task. False if no row came.
  absl::StatusOr<bool> Advance(std::chrono::milliseconds wait);

  RowReader& reader_;
  const SamplingSettings& sampling_;
  const Contents& done_;
  const int64_t input_rows_;
  InputMark read_;
  RowKey next_;
  std::shared_ptr<const InputRow> row_;  // the input row of `next_`, once it is read
  int samples_ = 0;
  std::optional<PendingTask> ready_;
};

}  // namespace chorus::journal
