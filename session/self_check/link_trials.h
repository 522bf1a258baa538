// Tests the optional fast paths between GPUs, with a job's own code and at its sizes.
#pragma once

#include <array>
#include <string_view>

#include "runtime/expert_parallel.h"

namespace chorus::doctor {

// Each has a plain fallback. kOverlap is tested inside the NCCL window, if kWindow has passed.
enum class Link { kWindow, kOverlap, kParcels, kQueueAhead };
inline constexpr std::array kLinks = {Link::kWindow, Link::kOverlap, Link::kParcels,
                                      Link::kQueueAhead};

std::string_view NameOfLink(Link link);

struct LinkSetup {
  Backend& backend;
  Communicator& hosts;  // the ranks that decide together, which include those of every group
  Communicator& tensor;
  Communicator& pipeline;
  ExpertGroups expert_groups;
  int64_t tokens;        // of the largest step
  int64_t graph_tokens;  // of the largest step that is replayed as a graph
  int64_t overlap_rows;  // as in TensorLinks
  int64_t hidden;
  int experts;
  int top_k;
  bool exact = false;  // these three are passed to TensorParallel and ExpertParallel
  bool split_tokens = false;
  bool registered = false;
  double timeout_seconds;  // the job's

  bool HasUseFor(Link link) const;
};

// The same on all ranks.
struct LinkVerdict {
  // Why the link cannot be used. kUnimplemented means only that it would gain nothing.
  absl::Status problem;
  // The trial gave wrong values, failed or timed out. All groups have then been disconnected.
  bool failed = false;
};

// These are collective on `setup.hosts`, and call Reserve. An error ends the job.

// `window` is filled by the trial of Link::kWindow, if that passes, and read by later ones.
absl::StatusOr<LinkVerdict> TryLink(Link link, const LinkSetup& setup, Buffer& window);
// Repeats a failed link's trial with the fallback, in case the fault was not in the link.
absl::Status CheckWithout(Link link, const LinkSetup& setup, const Buffer& window);

}  // namespace chorus::doctor
