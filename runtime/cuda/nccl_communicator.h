// A Communicator between GPUs, over NCCL. Its calls are work in the stream, and fit in a graph.
#pragma once

#include <memory>
#include <string>

#include "parallel/communicator.h"
#include "runtime/cuda/graph_cache.h"
#include "runtime/cuda/stream.h"
#include "runtime/cuda/watchdog.h"

namespace chorus::cuda {

// The parts of a back end that its communicators work with.
struct NcclContext {
  Stream& stream;
  GraphCache& graphs;
  Watchdog& watchdog;
  DeviceMemory& memory;
};

// What a group over NCCL adds to a Communicator.
class NcclGroup : public Communicator {
 public:
  // Says why buffers cannot be registered, if they cannot. It is the same on all ranks, as NCCL
  // forbids a collective in which only some have registered theirs.
  virtual const absl::Status& registration() const = 0;
  // The buffer must go before the group does, and takes the back end's graphs with it.
  virtual absl::StatusOr<Buffer> AllocateRegistered(size_t bytes) = 0;
  // A symmetric window, as Backend::AllocateWindow says. Its buffer has the same rules.
  virtual absl::StatusOr<Buffer> AllocateWindow(size_t bytes) = 0;
};

// Says why this process cannot use NCCL, if it cannot.
absl::Status CheckNccl();
std::string DescribeNccl();

// Collective on `hosts`, whose ranks all have a GPU of their own and pass CheckNccl.
absl::StatusOr<std::unique_ptr<Communicator>> ConnectWithNccl(NcclContext context,
                                                              Communicator& hosts);

}  // namespace chorus::cuda
