// Reads a journal as it was when it was opened, also while its job runs.
#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "batch/journal/contents.h"
#include "batch/journal/frames.h"
#include "batch/journal/identity.h"

namespace chorus::journal {

class Reader {
 public:
  // Scans the whole journal once. Damage is skipped, and is an error only in the header.
  static absl::StatusOr<Reader> Open(const std::filesystem::path& path);

  const JobIdentity& identity() const { return identity_; }
  const Contents& contents() const { return contents_; }
  // The offset after the last valid record, and the counts of invalid bytes before and after it.
  uint64_t end() const { return end_; }
  uint64_t damaged_bytes() const { return damaged_bytes_; }
  uint64_t torn_bytes() const { return size_ - end_; }

  // Visits the records after the first (the Job), in the order in which they were written.
  absl::Status VisitRecords(RecordVisitor visit) const;
  // Visits the finished rows in output order.
  absl::Status VisitRows(absl::FunctionRef<absl::Status(const FinishedRow&)> visit) const;

 private:
  explicit Reader(File file) : file_(std::move(file)) {}

  absl::Status Scan();
  absl::Status VisitExtent(Extent extent,
                           absl::FunctionRef<absl::Status(Record&, Extent)> visit) const;

  File file_;
  uint64_t size_ = 0;
  uint64_t body_begin_ = 0;
  uint64_t end_ = 0;
  uint64_t damaged_bytes_ = 0;
  JobIdentity identity_;
  Contents contents_;
  // Rows are sorted one window of output positions at a time. This maps each window to the byte
  // ranges with its rows, so a straggler doesn't force reading everything in between.
  std::map<int64_t, std::vector<Extent>> windows_;
};

}  // namespace chorus::journal
