// The state that a journal's records add up to. Its size depends on the rows in flight, not all.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "batch/journal/records.h"
#include "data/input/input_row.h"

namespace chorus::journal {

// The output positions of the finished rows, stored as contiguous ranges.
class FinishedPlaces {
 public:
  // False if that position was already present.
  bool Add(const RowKey& key);
  // The last row of the range that contains `place`, or null.
  const RowKey* EndOfStretch(int64_t place) const;

 private:
  std::map<int64_t, RowKey> last_by_first_;
};

struct Contents {
  void Add(const Record& record);
  int64_t partial_tokens() const;

  FinishedPlaces finished;
  std::map<int64_t, RowProgress> partial;  // unfinished rows' tokens so far, by output position
  Totals totals;
  InputMark furthest;  // the input up to the last row that has a record
  std::optional<Run> last_run;
  std::set<std::string> replaceable_outputs;
};

}  // namespace chorus::journal
