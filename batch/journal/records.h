// The records of a journal as plain structs, and their serialization.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "batch/totals.h"
#include "journal.pb.h"

namespace chorus::journal {

// Which output row a record is about.
struct RowKey {
  int64_t place = 0;  // position in the output, where each sample is a row
  int64_t index = 0;  // of the input row
  int32_t sample = 0;
  uint64_t input_digest = 0;  // of the input, up to and including that row
};

// A journal's first record, which occurs only once.
struct Job {
  std::string identity;  // a JobIdentity, as JSON
};

using proto::Run;

struct FinishedRow {
  RowKey key;
  RowCounts counts;
  std::string text;  // a line of JSON
};

// Newly generated tokens of an unfinished row. A `first_token` of 0 starts the row afresh.
struct RowProgress {
  RowKey key;
  int32_t first_token = 0;
  int32_t end_token = 0;
  std::string bytes;
};

// The digest of an OUTPUT that the job may replace: its own, or one given up by --overwrite.
struct ReplaceableOutput {
  std::string digest;
};

using Record = std::variant<Job, Run, FinishedRow, RowProgress, Tally, ReplaceableOutput>;
using RecordVisitor = absl::FunctionRef<absl::Status(Record record)>;

std::string Encode(Record record);
// None if it is malformed, or of a kind that a later release has added.
std::optional<Record> Decode(std::string_view bytes);

}  // namespace chorus::journal
