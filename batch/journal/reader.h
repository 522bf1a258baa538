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
  // Reads it once from end to end. Only damage to its start is an error.
  static absl::StatusOr<Reader> Open(const std::filesystem::path& path);

  const JobIdentity& identity() const { return identity_; }
  const Contents& contents() const { return contents_; }
  // The end of its last whole record, and how many bytes before and after that are in none.
  uint64_t end() const { return end_; }
  uint64_t damaged_bytes() const { return damaged_bytes_; }
  uint64_t torn_bytes() const { return size_ - end_; }

  // The records after the first, as they were written.
  absl::Status VisitRecords(RecordVisitor visit) const;
  // The finished rows, in order of place.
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
  // Rows are sorted a window of places at a time. These are the parts of the file that hold each
  // window's rows, so a row that finished long after its neighbours costs only its own bytes.
  std::map<int64_t, std::vector<Extent>> windows_;
};

}  // namespace chorus::journal
