// Locks a file against other jobs, and leaves its content open to every descriptor.
#pragma once

#include <fcntl.h>

#include <cerrno>

#include "util/file.h"

namespace chorus {

enum class LockKind : short { kExclusive = F_WRLCK, kShared = F_RDLCK, kNone = F_UNLCK };
enum class LockResult { kTaken, kBusy, kUnsupported };

// Never waits. As with flock(2), the lock lasts while `file` is open. But flock covers the whole
// file, and on SMB a lock bars all other descriptors from the bytes that it covers. So this one is
// on a byte that no file has.
inline LockResult TryLock(const File& file, LockKind kind = LockKind::kExclusive) {
  struct flock range{};
  range.l_type = static_cast<short>(kind);
  range.l_whence = SEEK_SET;
  range.l_start = off_t{1} << 62;
  range.l_len = 1;
  if (fcntl(file.descriptor(), F_OFD_SETLK, &range) == 0) return LockResult::kTaken;
  return errno == EAGAIN || errno == EACCES ? LockResult::kBusy : LockResult::kUnsupported;
}

}  // namespace chorus
