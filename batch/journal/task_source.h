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

// Reads `reader` to its end or to the plan's.
absl::StatusOr<InputSurvey> SurveyInput(RowReader& reader, const SamplingSettings& sampling,
                                        SurveyPlan plan, Console& console);

int CountSamples(const InputRow& row, const RowReader& reader, const SamplingSettings& sampling);

struct PendingTask {
  RowKey key;
  std::shared_ptr<const InputRow> row;
  int samples = 1;  // of that row
  const RowProgress* progress = nullptr;
};

class TaskSource {
 public:
  // Reads no more than `input_rows`, if that isn't 0. The references outlive it.
  TaskSource(RowReader& reader, const SamplingSettings& sampling, const Contents& done,
             int64_t input_rows)
      : reader_(reader), sampling_(sampling), done_(done), input_rows_(input_rows) {}

  // None at the end, or if a pipe has no row within `wait`.
  absl::StatusOr<std::optional<PendingTask>> Next(std::chrono::milliseconds wait);
  bool done() const { return !ready_ && row_ == nullptr && input_ended(); }

  const InputMark& read() const { return read_; }
  // How many output rows it has passed, finished ones included.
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
  std::shared_ptr<const InputRow> row_;  // that of `next_`, once it is read
  int samples_ = 0;
  std::optional<PendingTask> ready_;
};

}  // namespace chorus::journal
