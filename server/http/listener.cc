#include "server/http/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include "server/http/guard.h"
#include "util/status.h"

namespace chorus::http {
namespace {

// The kernel lowers it to net.core.somaxconn.
constexpr int kBacklog = 65535;
// Child processes must not keep a port or a connection open.
constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

struct Address {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  std::string Host() {
    char text[NI_MAXHOST] = "";
    getnameinfo(get(), size, text, sizeof text, nullptr, 0, NI_NUMERICHOST);
    return text;
  }
  std::string Url() {
    char port[NI_MAXSERV] = "";
    getnameinfo(get(), size, nullptr, 0, port, sizeof port, NI_NUMERICSERV);
    return storage.ss_family == AF_INET6 ? absl::StrCat("http://[", Host(), "]:", port)
                                         : absl::StrCat("http://", Host(), ":", port);
  }
};

absl::StatusOr<std::vector<Address>> Resolve(const std::string& host, int port) {
  if (port < 0 || port > 65535) return Invalid("--port must be from 0 to 65535, not ", port);
  if (host.empty()) return Invalid("--host is empty; give an address such as 127.0.0.1");
  const bool in_brackets = host.starts_with('[') && host.ends_with(']');
  const std::string name = in_brackets ? host.substr(1, host.size() - 2) : host;
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(name.c_str(), absl::StrCat(port).c_str(), &hints, &found)) {
    return Invalid("--host ", host, " is not an address or a known name: ", gai_strerror(error));
  }
  std::vector<Address> addresses;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    Address address{.size = each->ai_addrlen};
    std::memcpy(&address.storage, each->ai_addr, each->ai_addrlen);
    addresses.push_back(address);
  }
  freeaddrinfo(found);
  std::ranges::stable_partition(
      addresses, [](const Address& address) { return address.storage.ss_family == AF_INET; });
  return addresses;
}

void SetSocketOption(int descriptor, int level, int name, int value) {
  setsockopt(descriptor, level, name, &value, sizeof value);
}

// A listening descriptor, or -1 with errno set. `address` gets the real port.
int ListenAt(Address& address) {
  const int descriptor = socket(address.storage.ss_family, SOCK_STREAM | kSocketFlags, 0);
  if (descriptor < 0) return -1;
  SetSocketOption(descriptor, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.storage.ss_family == AF_INET6) {
    SetSocketOption(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, 0);  // so that :: means IPv4 too
  }
  if (bind(descriptor, address.get(), address.size) == 0 && listen(descriptor, kBacklog) == 0 &&
      getsockname(descriptor, address.get(), &address.size) == 0) {
    return descriptor;
  }
  const int error = errno;
  close(descriptor);
  errno = error;
  return -1;
}

}  // namespace

absl::StatusOr<Listener> Listen(const ServerOptions& options, Loop& loop) {
  ASSIGN_OR_RETURN(std::vector<Address> addresses, Resolve(options.host, options.port));
  for (Address& address : addresses) {
    if (options.api_key.empty() && !IsLoopbackAddress(address.Host())) {
      return Invalid("other machines could reach --host ", options.host,
                     ", so it needs a key: set CHORUS_API_KEY, or give --api-key");
    }
  }
  for (Address& address : addresses) {
    const int descriptor = ListenAt(address);
    if (descriptor >= 0) {
      std::unique_ptr<Socket> socket = loop.Adopt(descriptor);
      if (!socket) return absl::ResourceExhaustedError("cannot watch the server's socket");
      return Listener{std::move(socket), address.Url()};
    }
    if (errno == EADDRINUSE) {
      return Invalid("--port ", options.port, " is in use on --host ", options.host,
                     "; choose another, or 0 for any free one");
    }
    if (errno != EADDRNOTAVAIL && errno != EAFNOSUPPORT) {
      const char* cause = std::strerror(errno);
      return Invalid("cannot listen on --host ", options.host, " --port ", options.port, ": ",
                     cause);
    }
  }
  return Invalid("--host ", options.host, " is not an address of this machine");
}

int AcceptFrom(Socket& listener) {
  const int descriptor = accept4(listener.descriptor(), nullptr, nullptr, kSocketFlags);
  if (descriptor < 0) return -1;
  SetSocketOption(descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
  // A client whose machine has died says nothing. These probes find that out in two minutes.
  SetSocketOption(descriptor, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetSocketOption(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, 60);
  SetSocketOption(descriptor, IPPROTO_TCP, TCP_KEEPINTVL, 10);
  SetSocketOption(descriptor, IPPROTO_TCP, TCP_KEEPCNT, 6);
  return descriptor;
}

}  // namespace chorus::http
