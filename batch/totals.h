// What a job has done so far, in all its runs.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "runtime/engine/completion.h"
#include "util/json.h"

namespace chorus {

// What one output row adds to the totals.
struct RowCounts {
  FinishReason reason = FinishReason::kError;
  bool cut_by_default_length = false;
  Usage usage;
};

// The totals that cannot be attributed to individual rows.
struct Tally {
  WorkCounts counts;
  double load_seconds = 0;
  double run_seconds = 0;
};

// Rows are output rows: one for each sample.
struct Totals : Tally {
  int64_t count(FinishReason reason) const { return by_reason[static_cast<size_t>(reason)]; }
  int64_t succeeded() const {
    return rows - count(FinishReason::kSkipped) - count(FinishReason::kError);
  }

  void Add(const RowCounts& row) {
    ++rows;
    ++by_reason[static_cast<size_t>(row.reason)];
    if (row.cut_by_default_length) ++cut_by_default_length;
    usage += row.usage;
  }

  int64_t input_rows = 0;
  int64_t rows = 0;
  int64_t resumed_rows = 0;              // rows that earlier runs finished
  int64_t resumed_tokens = 0;            // tokens that earlier runs saved of unfinished rows
  std::vector<int64_t> rows_by_replica;  // in this run
  std::array<int64_t, kFinishReasonNames.size()> by_reason{};
  int64_t cut_by_default_length = 0;
  Usage usage;
};

// How many rows ended for each reason, by its name.
Json ReasonsAsJson(const Totals& totals);
// ": 3 eos, 1 length", or nothing.
std::string DescribeReasons(const Totals& totals);
std::string DescribeTokens(const Totals& totals);

// Progress in rows, counting an unfinished row as the fraction of `max_new_tokens` that it has.
double RowsDone(int64_t finished_rows, int64_t unfinished_tokens, int max_new_tokens,
                double all_rows);

}  // namespace chorus
