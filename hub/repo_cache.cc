#include "hub/repo_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "util/status.h"

namespace chorus::hub {
namespace {

namespace fs = std::filesystem;

absl::Status CannotWrite(const absl::Status& cause) {
  return {cause.code(),
          absl::StrCat(cause.message(), "; set HF_HUB_CACHE to a folder that you can write")};
}

absl::Status MakeParent(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (!error) return absl::OkStatus();
  return CannotWrite(
      absl::ErrnoToStatus(error.value(), "cannot create " + path.parent_path().string()));
}

absl::StatusOr<File> OpenToWrite(const fs::path& path) {
  RETURN_IF_ERROR(MakeParent(path));
  absl::StatusOr<File> file = File::Open(path, O_RDWR | O_CREAT | O_APPEND);
  if (!file.ok()) return CannotWrite(file.status());
  return file;
}

bool HasSize(const fs::path& path, uint64_t size) {
  std::error_code error;
  return fs::file_size(path, error) == size && !error;
}

bool AnyHidden(const Listing& listing) {
  return std::ranges::any_of(listing, [](const auto& entry) { return entry.second.hidden(); });
}

// The lock is held while the returned file is open. Returns no file if the file system has no
// locks, as with some Lustre and NFS mounts.
absl::StatusOr<std::optional<File>> Lock(const fs::path& path,
                                         absl::FunctionRef<absl::Status()> on_wait) {
  constexpr std::chrono::milliseconds kLookInterval(200);
  while (true) {
    ASSIGN_OR_RETURN(File file, OpenToWrite(path));
    int result = 0;
    // SMB reports a held lock as EACCES.
    while ((result = flock(file.descriptor(), LOCK_EX | LOCK_NB)) != 0 &&
           (errno == EWOULDBLOCK || errno == EACCES)) {
      RETURN_IF_ERROR(on_wait());
      std::this_thread::sleep_for(kLookInterval);
    }
    if (result != 0 && (errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP)) {
      return std::nullopt;
    }
    if (result != 0) return ErrnoError("lock", path.native());
    // Python's client may delete the lock file on release. A lock on a deleted file is void: retry.
    struct stat info{};
    if (fstat(file.descriptor(), &info) == 0 ? info.st_nlink > 0 : errno != ESTALE) return file;
  }
}

// The size of the largest partial download of `blob`. Clients add various suffixes to its name.
uint64_t DraftBytes(const fs::path& blob) {
  uint64_t most = 0;
  std::error_code error;
  for (fs::directory_iterator entry(blob.parent_path(), error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->path().native().starts_with(blob.native())) continue;
    std::error_code gone;
    if (const uint64_t size = entry->file_size(gone); !gone) most = std::max(most, size);
  }
  return most;
}

absl::Status WriteBlob(const fs::path& blob, bool locked,
                       absl::FunctionRef<absl::Status(File&)> complete) {
  // With no lock, each process writes a file of its own, which nobody can resume.
  const std::string unique = locked ? "" : absl::StrCat(".", absl::Hex(std::random_device()()));
  const std::string draft = absl::StrCat(blob.string(), unique, ".incomplete");
  ASSIGN_OR_RETURN(File partial, OpenToWrite(draft));
  absl::Status status = complete(partial);
  if (status.ok()) status = partial.Sync();
  if (status.ok() && rename(draft.c_str(), blob.c_str()) != 0) {
    status = ErrnoError("write", blob.native());
  }
  if (!status.ok() && (!locked || HasSize(draft, 0))) unlink(draft.c_str());
  return status;
}

}  // namespace

RepoCache::RepoCache(const fs::path& cache, const std::string& repo_id, RepoKind kind)
    : folder_(cache / ((kind == RepoKind::kDataset ? "datasets--" : "models--") +
                       absl::StrReplaceAll(repo_id, {{"/", "--"}}))),
      locks_(cache / ".locks" / folder_.filename()) {}

fs::path RepoCache::Snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

std::optional<std::string> RepoCache::ReadRef(const std::string& revision) const {
  std::string commit = ReadTextFile(folder_ / "refs" / revision).value_or("");
  absl::StripAsciiWhitespace(&commit);
  if (!IsCommitHash(commit)) return std::nullopt;
  return commit;
}

absl::Status RepoCache::WriteRef(const std::string& revision, const std::string& commit) const {
  if (ReadRef(revision) == commit) return absl::OkStatus();
  const fs::path path = folder_ / "refs" / revision;
  RETURN_IF_ERROR(MakeParent(path));
  return WriteFileAtomically(path, commit);
}

std::optional<Listing> RepoCache::ReadListing(const std::string& commit) const {
  absl::StatusOr<Listing> listing =
      ParseCachedListing(ReadTextFile(folder_ / "trees" / (commit + ".json")).value_or(""));
  if (!listing.ok() || AnyHidden(*listing)) return std::nullopt;
  return *std::move(listing);
}

absl::Status RepoCache::WriteListing(const std::string& commit, const Listing& listing) const {
  // A cached copy would keep the hashes hidden even after the user has been granted access.
  if (AnyHidden(listing)) return absl::OkStatus();
  const fs::path path = folder_ / "trees" / (commit + ".json");
  RETURN_IF_ERROR(MakeParent(path));
  return WriteFileAtomically(path, FormatCachedListing(listing));
}

Listing RepoCache::ListSnapshot(const std::string& commit) const {
  const fs::path snapshot = Snapshot(commit);
  Listing listing;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(snapshot, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code no_file;
    const uint64_t size = entry->file_size(no_file);
    const std::string name = entry->path().lexically_relative(snapshot);
    if (!no_file && IsSafePath(name)) listing[name].size = size;
  }
  return listing;
}

bool RepoCache::Has(const std::string& commit, const std::string& name,
                    const RepoFile& file) const {
  return HasSize(Snapshot(commit) / name, file.size);
}

absl::Status RepoCache::Add(const std::string& commit, const std::string& name,
                            const RepoFile& file, absl::FunctionRef<absl::Status(File&)> complete,
                            absl::FunctionRef<absl::Status(uint64_t)> on_wait) const {
  const fs::path blob = folder_ / "blobs" / file.etag();
  ASSIGN_OR_RETURN(const std::optional<File> lock, Lock(locks_ / (file.etag() + ".lock"),
                                                        [&] { return on_wait(DraftBytes(blob)); }));
  if (Has(commit, name, file)) return absl::OkStatus();
  if (!HasSize(blob, file.size)) RETURN_IF_ERROR(WriteBlob(blob, lock.has_value(), complete));
  if (Has(commit, name, file)) return absl::OkStatus();  // a dangling link is valid again

  const fs::path link = Snapshot(commit) / name;
  RETURN_IF_ERROR(MakeParent(link));
  // Relative, so that the cache can be moved or mounted elsewhere.
  const fs::path target = blob.lexically_relative(link.parent_path());
  if (symlink(target.c_str(), link.c_str()) == 0) return absl::OkStatus();
  if (errno != EEXIST) return CannotWrite(ErrnoError("link", link.native()));
  if (Has(commit, name, file)) return absl::OkStatus();  // a process without a lock was faster
  if (unlink(link.c_str()) == 0 && symlink(target.c_str(), link.c_str()) == 0) {
    return absl::OkStatus();
  }
  return CannotWrite(ErrnoError("replace", link.native()));
}

}  // namespace chorus::hub
