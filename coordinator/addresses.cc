#include "coordinator/addresses.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <memory>

#include "util/file.h"
#include "util/status.h"

namespace chorus::coordinator {
namespace {

// The address as text. Empty if other hosts cannot reach it, as with loopback.
std::string RoutableText(const sockaddr* address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (address != nullptr && address->sa_family == AF_INET) {
    const in_addr& ip = reinterpret_cast<const sockaddr_in*>(address)->sin_addr;
    if (ntohl(ip.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET || ip.s_addr == INADDR_ANY)
      return "";
    return inet_ntop(AF_INET, &ip, text.data(), text.size());
  }
  if (address != nullptr && address->sa_family == AF_INET6) {
    const in6_addr& ip = reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr;
    if (IN6_IS_ADDR_LOOPBACK(&ip) || IN6_IS_ADDR_LINKLOCAL(&ip) || IN6_IS_ADDR_UNSPECIFIED(&ip)) {
      return "";
    }
    return absl::StrCat("[", inet_ntop(AF_INET6, &ip, text.data(), text.size()), "]");
  }
  return "";
}

absl::StatusOr<std::vector<std::string>> InterfaceAddresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return ErrnoError("list", "the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<std::string> addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    std::string text = RoutableText(entry->ifa_addr);
    if ((entry->ifa_flags & IFF_UP) != 0 && !text.empty()) addresses.push_back(std::move(text));
  }
  return addresses;
}

absl::StatusOr<std::vector<std::string>> Resolve(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first); error != 0) {
    return Invalid("--coordinator-host ", host, ": ", gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  std::vector<std::string> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    std::string text = RoutableText(entry->ai_addr);
    if (!text.empty()) addresses.push_back(std::move(text));
  }
  return addresses;
}

}  // namespace

absl::StatusOr<Addresses> AddressesForOtherHosts(const std::string& host) {
  ASSIGN_OR_RETURN(const std::vector<std::string> own, InterfaceAddresses());
  if (own.empty()) return Invalid("rank 0's host has no address that other hosts could reach");
  if (host.empty()) return Addresses{"*", own};
  ASSIGN_OR_RETURN(const std::vector<std::string> named, Resolve(host));
  if (named.empty()) return Addresses{"*", own};
  const auto found = std::ranges::find_first_of(named, own);
  if (found == named.end()) {
    return Invalid("--coordinator-host ", host, " is not an address of rank 0's host, such as ",
                   own[0]);
  }
  return Addresses{*found, {*found}};
}

}  // namespace chorus::coordinator
