// Carries the results of earlier runs over to an input that may have changed since. A result
// includes its input row's columns, so comparing them shows whether the row is unchanged.
#pragma once

#include <map>
#include <optional>

#include "batch/journal/records.h"
#include "data/input/row_reader.h"
#include "data/output_files.h"
#include "tasks/sampling_settings.h"

namespace chorus::journal {

class Carrier {
 public:
  struct Rules {
    // How the results are stored: kJsonLines in a journal.
    OutputFormat format = OutputFormat::kJsonLines;
    bool from_output = false;              // the results come from a finished output, not a journal
    std::vector<std::string> own_columns;  // the columns that the job adds to each input row
    int64_t unchanged_rows = 0;            // leading input rows whose digest still matches
    bool retries_errors = false;
    bool from_first_release = false;
  };

  // Counts of successful results. Error rows and skipped rows are not counted.
  struct Counts {
    int64_t kept = 0;
    int64_t changed = 0;
    int64_t beyond_input = 0;
  };

  using Keep = std::function<void(Record)>;
  using Drop = std::function<absl::Status(std::string_view text)>;

  // `input` must be at its first row. `keep` gets records for the new journal, and `drop` the
  // results whose rows have changed or gone. `partial` is Contents::partial.
  Carrier(RowReader& input, const SamplingSettings& sampling, Rules rules,
          const std::map<int64_t, RowProgress>& partial, Keep keep, Drop drop);

  // Call Take for each earlier row in order, and then Finish.
  absl::Status Take(FinishedRow earlier);
  absl::StatusOr<Counts> Finish();

 private:
  // False if the input ends before that row.
  absl::StatusOr<bool> AdvanceTo(int64_t index);
  absl::Status CheckComparable() const;
  bool IsResultOfRow(std::string_view result) const;
  std::string WithCurrentColumns(std::string_view result) const;

  RowReader& input_;
  const SamplingSettings& sampling_;
  const Rules rules_;
  const std::map<int64_t, RowProgress>& partial_;
  std::map<int64_t, RowProgress>::const_iterator next_partial_;
  Keep keep_;
  Drop drop_;
  Counts counts_;

  InputRow row_{{.index = -1}};
  int64_t first_place_ = 0;  // output position of row_'s first sample
  int samples_ = 0;
  std::optional<bool> answered_;  // whether row_'s earlier results are valid, once known
};

}  // namespace chorus::journal
