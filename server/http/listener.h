// Opens the listening socket, and takes connections from it.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/http/loop.h"
#include "server/http/server.h"

namespace chorus::http {

struct Listener {
  std::unique_ptr<Socket> socket;
  std::string url;  // with the numeric address, which the guard accepts whatever --host was
};

// Without a key, only on a loopback address. Of a name's addresses, one of IPv4 is preferred.
absl::StatusOr<Listener> Listen(const ServerOptions& options, Loop& loop);

// The descriptor of a waiting connection, or -1 with errno set.
int AcceptFrom(Socket& listener);

}  // namespace chorus::http
