// Puts finished rows in input order and writes them, to a file or to standard output.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "launch/console.h"
#include "launch/options/options.h"
#include "runtime/util/file.h"

namespace chorus {

// A file grows as OUTPUT.partial and takes its name only when it is whole.
class RowWriter {
 public:
  // With no path, or "-", writes to standard output.
  static absl::StatusOr<std::unique_ptr<RowWriter>> Open(const Options& options, Console& console);
  RowWriter(const RowWriter&) = delete;
  RowWriter& operator=(const RowWriter&) = delete;
  ~RowWriter();

  bool writes_file() const { return !partial_.empty(); }

  // Each place from 0 on is given once, in any order.
  void Add(int64_t place, std::string text);
  // Writes the rows that have none missing before them.
  absl::Status Flush();

  absl::Status Complete();
  // For a job that failed: writes every finished row, gaps or not, and says where they are.
  void KeepFinishedRows();

 private:
  RowWriter(File file, Console& console) : file_(std::move(file)), console_(console) {}

  File file_;
  Console& console_;
  std::filesystem::path path_;
  std::filesystem::path partial_;
  std::map<int64_t, std::string> early_;
  int64_t next_place_ = 0;
  std::string ready_;
  bool started_ = false;  // writing to the file
  bool broken_ = false;   // a write failed, perhaps halfway
};

}  // namespace chorus
