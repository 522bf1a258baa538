#include "util/file_access.h"

#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <string>

#include "util/file.h"

namespace chorus {
namespace {

namespace fs = std::filesystem;

constexpr const char* kAcl = "system.posix_acl_access";
constexpr const char* kAclOfNewEntries = "system.posix_acl_default";

// Empty if there is none.
std::string ReadAcl(const fs::path& path, const char* kind) {
  std::string acl(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(path.c_str(), kind, acl.data(), acl.size());
  acl.resize(size < 0 ? 0 : size);
  return acl;
}

bool WriteAcl(const fs::path& path, const char* kind, const std::string& acl) {
  if (!acl.empty()) return setxattr(path.c_str(), kind, acl.data(), acl.size(), 0) == 0;
  removexattr(path.c_str(), kind);  // it may have inherited one from its folder
  return true;
}

void MakeFoldersWritable(const fs::path& path) {
  std::error_code error;
  if (!fs::is_directory(fs::symlink_status(path, error))) return;
  fs::permissions(path, fs::perms::owner_all, fs::perm_options::add, error);
  for (fs::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    MakeFoldersWritable(entry->path());
  }
}

}  // namespace

void CopyAccess(const fs::path& like, const fs::path& path, mode_t added) {
  struct stat info{};
  if (stat(like.c_str(), &info) != 0) return;
  mode_t mode = info.st_mode & ALLPERMS;
  if (IsDirectory(path)) {
    WriteAcl(path, kAclOfNewEntries, ReadAcl(like, kAclOfNewEntries));
  } else {
    mode &= S_ISDIR(info.st_mode) ? DEFFILEMODE : ACCESSPERMS;
  }
  const std::string acl = ReadAcl(like, kAcl);
  if (chown(path.c_str(), -1, info.st_gid) != 0 || !WriteAcl(path, kAcl, acl)) {
    // The group or ACL could not be copied, so grant only what both group and others had. With an
    // ACL, the mode doesn't show what that was, so grant nothing.
    const mode_t shared = acl.empty() ? (mode >> 3) & mode & S_IRWXO : 0;
    mode = (mode & S_IRWXU) | (shared << 3) | shared;
  }
  chmod(path.c_str(), mode | added);  // some file systems have no modes
}

absl::Status RemoveTree(const fs::path& path) {
  MakeFoldersWritable(path);
  std::error_code error;
  fs::remove_all(path, error);
  return absl::ErrnoToStatus(error.value(), "cannot remove " + path.string());
}

}  // namespace chorus
