// Carries the results of earlier runs over to an input that may have changed since. A result holds
// its row's columns, so it tells by itself whether that row is still at its place.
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
    bool from_output = false;              // of a finished job, and not from a journal
    std::vector<std::string> own_columns;  // which a result has beside its row's
    int64_t unchanged_rows = 0;            // at the input's start, as its digest has shown
    bool retries_errors = false;
    bool from_first_release = false;
  };

  // These count results, which error rows and skipped ones are not.
  struct Counts {
    int64_t kept = 0;
    int64_t changed = 0;
    int64_t beyond_input = 0;
  };

  using Keep = std::function<void(Record)>;
  using Drop = std::function<absl::Status(std::string_view text)>;

  // `input` is at its first row. `keep` gets records for the new journal, and `drop` the results
  // whose rows have changed or gone. `partial` is as in Contents.
  Carrier(RowReader& input, const SamplingSettings& sampling, Rules rules,
          const std::map<int64_t, RowProgress>& partial, Keep keep, Drop drop);

  // Give it the earlier rows in order, and then call Finish.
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
  int64_t first_place_ = 0;  // of that row
  int samples_ = 0;
  std::optional<bool> answered_;  // whether its earlier results hold, once one has told
};

}  // namespace chorus::journal
