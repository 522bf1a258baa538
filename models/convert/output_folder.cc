#include "models/convert/output_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <vector>

#include "models/convert/written_files.h"
#include "util/file_access.h"
#include "util/file_lock.h"
#include "util/status.h"

namespace chorus::convert {
namespace {

namespace fs = std::filesystem;

// In the work folder. The lock also shows that the folder is ours.
constexpr const char* kLock = "convert.lock";
constexpr const char* kDraft = "unfinished";
constexpr const char* kReplaced = "replaced";

// Large files are read through only once, just before they are deleted.
constexpr uint64_t kMostBytesReadEarly = 64 << 20;

// Absolute, with no links, dots or final slash.
fs::path Resolve(const fs::path& path) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  fs::path resolved = fs::weakly_canonical(absolute, error);
  if (error) resolved = absolute.lexically_normal();
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

fs::path WorkFolder(const fs::path& path) { return path.string() + ".partial"; }

std::vector<fs::path> Entries(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  return paths;
}

bool HoldsAnything(const fs::path& path) {
  std::error_code error;
  return PathExists(path) && !(IsDirectory(path) && fs::is_empty(path, error));
}

bool IsInside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, Resolve(path)).in1 == folder.end();
}

bool IsMountPoint(const fs::path& path) {
  struct stat own{};
  struct stat parent{};
  return stat(path.c_str(), &own) == 0 && stat(path.parent_path().c_str(), &parent) == 0 &&
         own.st_dev != parent.st_dev;
}

absl::Status CheckReplaceable(const fs::path& path, bool overwrite, uint64_t most_bytes_read) {
  if (!HoldsAnything(path)) return absl::OkStatus();
  if (const absl::Status ours = CheckAllWritten(path, most_bytes_read); !ours.ok()) {
    return Invalid(path.string(), " exists, and is not replaced, as ", ours.message(),
                   "; give a new or empty folder, or delete it yourself");
  }
  if (!overwrite) return Invalid(path.string(), " exists; give --overwrite to replace it");
  return absl::OkStatus();
}

absl::Status SyncFolder(const fs::path& path) {
  ASSIGN_OR_RETURN(File folder, File::Open(path, O_RDONLY | O_DIRECTORY));
  return folder.Sync();
}

absl::Status FolderError(std::string_view action, const fs::path& path, std::error_code error) {
  return absl::ErrnoToStatus(error.value(), absl::StrCat("cannot ", action, " ", path.string()));
}

absl::Status ClearWork(const fs::path& work) {
  RETURN_IF_ERROR(RemoveTree(work / kDraft));
  return RemoveTree(work / kReplaced);
}

}  // namespace

absl::Status OutputFolder::Check(const fs::path& path, bool overwrite,
                                 std::span<const fs::path> inputs) {
  const fs::path target = Resolve(path);
  const fs::path work = WorkFolder(target);
  for (const fs::path& input : inputs) {
    // The input's files may be links into the output. The output may be one of its folders.
    std::vector<fs::path> read = Entries(input);
    std::erase_if(read, [](const fs::path& entry) {
      std::error_code ignored;
      return IsDirectory(entry) && !fs::is_symlink(entry, ignored);
    });
    read.push_back(input);
    for (const fs::path& file : read) {
      if (IsInside(file, target) || IsInside(file, work)) {
        return Invalid("--output ", path.string(), " would replace the input ", file.string());
      }
    }
  }
  RETURN_IF_ERROR(CheckReplaceable(target, overwrite, kMostBytesReadEarly));
  if (IsInside(".", target) || IsMountPoint(target)) {
    return Invalid("--output ", path.string(), " is the current folder or a mount point, which ",
                   "cannot be replaced; give a folder inside it");
  }
  if (HoldsAnything(work) && !PathExists(work / kLock)) {
    return Invalid(work.string(), " is in the way; move it, or give another --output");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<OutputFolder>> OutputFolder::Start(const fs::path& path,
                                                                  bool overwrite) {
  const fs::path target = Resolve(path);
  const fs::path work = WorkFolder(target);
  std::error_code error;
  fs::create_directories(work, error);
  if (error) return FolderError("create", work, error);
  ASSIGN_OR_RETURN(File lock, File::Open(work / kLock, O_WRONLY | O_CREAT));
  // Some network file systems have no locks.
  if (TryLock(lock) == LockResult::kBusy) {
    return Invalid("another job is writing ", path.string());
  }
  std::unique_ptr<OutputFolder> folder(new OutputFolder(target, overwrite, std::move(lock)));
  RETURN_IF_ERROR(ClearWork(work));
  fs::create_directory(folder->draft(), error);
  if (error) return FolderError("create", folder->draft(), error);
  // A private folder's successor is private at once.
  CopyAccess(target, folder->draft(), S_IRWXU);
  return folder;
}

OutputFolder::~OutputFolder() {
  const fs::path work = WorkFolder(path_);
  if (!ClearWork(work).ok()) return;
  std::error_code ignored;
  fs::remove(work / kLock, ignored);
  // NFS keeps a file for as long as it is open.
  {
    const File closing = std::move(lock_);
  }
  fs::remove(work, ignored);
}

fs::path OutputFolder::draft() const { return WorkFolder(path_) / kDraft; }

absl::Status OutputFolder::Publish() {
  RETURN_IF_ERROR(ListWrittenFiles(draft()));
  for (const fs::path& entry : Entries(draft())) {
    const fs::path former = path_ / entry.filename();
    for (const fs::path& inner : Entries(entry))
      CopyAccess(former / inner.filename(), inner, /*added=*/0);
    if (IsDirectory(entry)) RETURN_IF_ERROR(SyncFolder(entry));
    CopyAccess(former, entry, IsDirectory(entry) ? S_IRWXU : 0);
  }
  RETURN_IF_ERROR(SyncFolder(draft()));
  RETURN_IF_ERROR(
      CheckReplaceable(path_, overwrite_, UINT64_MAX));  // it may have changed meanwhile
  CopyAccess(path_, draft(), /*added=*/0);
  const fs::path replaced = WorkFolder(path_) / kReplaced;
  if (HoldsAnything(path_) && rename(path_.c_str(), replaced.c_str()) != 0) {
    return ErrnoError("replace", path_.native());
  }
  if (rename(draft().c_str(), path_.c_str()) != 0) {
    absl::Status status = ErrnoError("create", path_.native());
    rename(replaced.c_str(), path_.c_str());
    return status;
  }
  return SyncFolder(path_.parent_path());
}

}  // namespace chorus::convert
