// Appends records to a journal. A background thread calls fdatasync once a second.
#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <string>
#include <thread>

#include "batch/journal/identity.h"
#include "batch/journal/records.h"
#include "util/file.h"

namespace chorus::journal {

class Writer {
 public:
  // Writes to a temporary file until Commit renames it, so an existing journal stays intact. The
  // file gets the permissions of `like`.
  static absl::StatusOr<std::unique_ptr<Writer>> Draft(const std::filesystem::path& path,
                                                       const JobIdentity& identity,
                                                       const std::filesystem::path& like = {});
  // Opens an existing journal for appending, and truncates it to `end`.
  static absl::StatusOr<std::unique_ptr<Writer>> Reopen(const std::filesystem::path& path,
                                                        uint64_t end);

  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer();

  absl::Status Commit();
  // Puts the journal back if someone has deleted it. True if it had to.
  absl::StatusOr<bool> Restore();

  // Buffers the record. The next Flush reports any write error.
  void Append(Record record);
  // Writes the buffer, so the records survive a process crash. An error stops all further writes.
  absl::Status Flush();
  // Flushes and fsyncs, so the records survive a power cut.
  absl::Status Sync();

 private:
  Writer(File file, std::filesystem::path path);

  File file_;
  const std::filesystem::path path_;
  std::filesystem::path draft_;  // the temporary file; empty after Commit
  std::string ready_;
  absl::Status failure_;
  std::atomic<bool> unsynced_ = false;
  std::atomic<int> sync_errno_ = 0;
  std::jthread syncer_;
};

}  // namespace chorus::journal
