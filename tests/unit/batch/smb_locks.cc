// A library to preload, which gives every file the locks of an SMB share as flock(2) describes
// them: flock is a byte-range lock on the whole file, and a lock bars other descriptors from its
// bytes.

// The checked versions of read and pread would go round those below.
#undef _FORTIFY_SOURCE

#include <fcntl.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

namespace {

struct flock RangeOf(int type, off_t start, size_t bytes) {
  struct flock range{};
  range.l_type = static_cast<short>(type);
  range.l_start = start;
  range.l_len = static_cast<off_t>(bytes);
  return range;
}

bool IsBarred(int descriptor, int type, off_t start, size_t bytes) {
  struct flock range = RangeOf(type, start, bytes);
  if (start < 0 || bytes == 0 || fcntl(descriptor, F_OFD_GETLK, &range) != 0 ||
      range.l_type == F_UNLCK) {
    return false;
  }
  errno = EACCES;
  return true;
}

}  // namespace

// NOLINTBEGIN(readability-*): the C library's names
extern "C" {

int flock(int descriptor, int operation) noexcept {
  const int type = (operation & LOCK_EX) != 0   ? F_WRLCK
                   : (operation & LOCK_SH) != 0 ? F_RDLCK
                                                : F_UNLCK;
  struct flock range = RangeOf(type, 0, 0);
  if (fcntl(descriptor, (operation & LOCK_NB) != 0 ? F_OFD_SETLK : F_OFD_SETLKW, &range) == 0)
    return 0;
  if (errno == EAGAIN) errno = EACCES;
  return -1;
}

ssize_t pread(int descriptor, void* data, size_t bytes, off_t start) {
  if (IsBarred(descriptor, F_RDLCK, start, bytes)) return -1;
  return syscall(SYS_pread64, descriptor, data, bytes, start);
}

ssize_t read(int descriptor, void* data, size_t bytes) {
  if (IsBarred(descriptor, F_RDLCK, lseek(descriptor, 0, SEEK_CUR), bytes)) return -1;
  return syscall(SYS_read, descriptor, data, bytes);
}

ssize_t write(int descriptor, const void* data, size_t bytes) {
  if (IsBarred(descriptor, F_WRLCK, lseek(descriptor, 0, SEEK_CUR), bytes)) return -1;
  return syscall(SYS_write, descriptor, data, bytes);
}
}
// NOLINTEND(readability-*)
