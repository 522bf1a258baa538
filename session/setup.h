// What a session is built on: one rank's device and groups, the model's files, and the sizes that
// follow from them. SessionLoader fills it in. The planner and the benchmarks give stand-ins.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "models/locate/model_files.h"
#include "models/locate/text_tools.h"
#include "parallel/communicator.h"
#include "runtime/trace/observer.h"
#include "session/device.h"
#include "session/sizes.h"

namespace chorus {

// One group of ranks, with a communicator for host memory and another for device memory.
struct RankGroup {
  std::unique_ptr<Communicator> hosts;
  std::unique_ptr<Communicator> devices;
};

// Members are destroyed from the last to the first, so each may refer to those above it.
struct SessionSetup {
  int replica() const { return mesh->Coordinate(Axis::kData, rank); }
  int replicas() const { return mesh->Size(Axis::kData); }
  // A replica's first rank takes its requests, and the others follow.
  bool leads() const { return replica_hosts->rank() == 0; }
  int max_sequence_length() const { return sizes.executor.max_sequence_length; }

  // This rank's notices, and the console that collects them. Rank 0 prints them after loading.
  std::vector<std::string> notices;
  std::unique_ptr<Console> console;
  trace::Observers observers;  // active only on a GPU, or after LoadWeights(observed = true)

  std::optional<Mesh> mesh;
  int rank = 0;  // in the world
  std::unique_ptr<Communicator> replica_hosts = MakeSoloCommunicator();
  std::unique_ptr<Communicator> cohort_hosts;
  std::unique_ptr<Communicator> cohort_leads;  // null in a cohort of one replica
  Device device;
  RankGroup tensor{MakeSoloCommunicator(), MakeSoloCommunicator()};
  RankGroup pipeline{MakeSoloCommunicator(), MakeSoloCommunicator()};
  RankGroup experts;  // this and `expert_tensor` stay empty for a group of one rank
  RankGroup expert_tensor;
  // Whether a token is sent only to the ranks that hold its experts, and not to all of them.
  bool sends_parcels = true;
  Buffer window;  // device memory that the tensor group has registered with NCCL

  ModelFolder folder;
  ModelConfig config;
  Json config_overrides = Json::object();  // they hold for reloaded weights too
  TextTools text;                          // only on a lead
  SessionSizes sizes;

  // For run.json.
  Json kernels;                       // on rank 0; null on the CPU
  int64_t weight_bytes = 0;           // of this rank's matrices
  std::vector<int64_t> loaded_bytes;  // each rank's memory use once the model was loaded
};

}  // namespace chorus
