#include "server/http/outbox.h"

#include <sys/socket.h>

#include <cerrno>
#include <utility>

namespace chorus::http {

void Outbox::Add(std::string bytes) {
  if (back_.empty()) {
    back_ = std::move(bytes);
  } else {
    back_ += bytes;
  }
}

std::optional<size_t> Outbox::WriteTo(int descriptor) {
  const size_t before = size();
  while (size() > 0) {
    if (front_.empty()) front_.swap(back_);
    const ssize_t count =
        send(descriptor, front_.data() + written_, front_.size() - written_, MSG_NOSIGNAL);
    if (count < 0) {
      if (errno == EAGAIN || errno == EINTR) break;
      return std::nullopt;
    }
    written_ += count;
    if (written_ == front_.size()) {
      std::string().swap(front_);  // clear() would keep the memory
      written_ = 0;
    }
  }
  return before - size();
}

}  // namespace chorus::http
