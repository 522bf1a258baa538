// Chooses where rank 0 listens, and the addresses that the other ranks try.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace chorus::coordinator {

// Addresses are numeric, with IPv6 in brackets.
struct Addresses {
  std::string listen = "127.0.0.1";  // "*" for every interface
  std::vector<std::string> offered = {"127.0.0.1"};
};

// For a job on several hosts. If `host` is empty or resolves to loopback, every interface is
// offered, since only the other hosts can tell which of the addresses they can reach.
absl::StatusOr<Addresses> AddressesForOtherHosts(const std::string& host);

}  // namespace chorus::coordinator
