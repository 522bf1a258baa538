// What a journal's records add up to. Its size follows the rows that were running, not the job.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "batch/journal/records.h"
#include "data/input/input_row.h"

namespace chorus::journal {

// The places of the finished rows, as stretches without a gap.
class FinishedPlaces {
 public:
  // False if it had that place.
  bool Add(const RowKey& key);
  // The last row of the stretch that holds `place`, or null.
  const RowKey* EndOfStretch(int64_t place) const;

 private:
  std::map<int64_t, RowKey> last_by_first_;
};

struct Contents {
  void Add(const Record& record);
  int64_t partial_tokens() const;

  FinishedPlaces finished;
  std::map<int64_t, RowProgress> partial;  // by place, each from its first token
  Totals totals;
  InputMark furthest;  // the input up to the last row that has a record
  std::optional<Run> last_run;
  std::set<std::string> replaceable_outputs;
};

}  // namespace chorus::journal
