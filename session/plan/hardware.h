// The machines that a plan is made for.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/footprint.h"
#include "session/plan/options.h"

namespace chorus::plan {

inline constexpr double kGiB = 0x1p30;

// Peak rates, per second. Link rates are for one direction.
struct Speeds {
  double flops = 0;
  double memory_bytes = 0;
  double node_link_bytes = 0;
  double network_bytes = 0;  // for each GPU
};

struct Hardware {
  std::string name;
  int ranks = 1;
  int ranks_per_node = 1;
  int64_t memory_bytes = 0;  // free on each rank
  bool deterministic = false;
  bool has_nvlink = false;
  Footprint footprint;
  std::optional<Speeds> speeds;  // none for a CPU

  int nodes() const { return ranks / ranks_per_node; }
};

// What --gpu takes.
std::vector<std::string_view> GpuNames();

absl::StatusOr<Hardware> DescribeHardware(const PlannedSession& options);

}  // namespace chorus::plan
