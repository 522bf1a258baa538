// Appends records to a journal. A thread of its own waits for the disk, once a second.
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
  // The file takes its name only with Commit, so a journal that is there stays whole. It gets the
  // access of `like`.
  static absl::StatusOr<std::unique_ptr<Writer>> Draft(const std::filesystem::path& path,
                                                       const JobIdentity& identity,
                                                       const std::filesystem::path& like = {});
  // Drops what comes after `end`.
  static absl::StatusOr<std::unique_ptr<Writer>> Reopen(const std::filesystem::path& path,
                                                        uint64_t end);

  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer();

  absl::Status Commit();
  // Puts the journal back if someone has deleted it. True if it had to.
  absl::StatusOr<bool> Restore();

  // An error comes from the next Flush.
  void Append(Record record);
  // After this the records outlive the process. After an error, nothing more is written.
  absl::Status Flush();
  // After this they outlive the machine.
  absl::Status Sync();

 private:
  Writer(File file, std::filesystem::path path);

  File file_;
  const std::filesystem::path path_;
  std::filesystem::path draft_;  // until it has its name
  std::string ready_;
  absl::Status failure_;
  std::atomic<bool> unsynced_ = false;
  std::atomic<int> sync_errno_ = 0;
  std::jthread syncer_;
};

}  // namespace chorus::journal
