// All the ranks of a job: owns MPI when a launcher started this process.
#pragma once

#include <chrono>
#include <memory>

#include "absl/status/statusor.h"
#include "parallel/communicator.h"

namespace chorus {

class World {
 public:
  // A collective fails after waiting `timeout` for another rank.
  static absl::StatusOr<std::unique_ptr<World>> Join(std::chrono::duration<double> timeout);
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  Communicator& all() { return *all_; }
  // The ranks on this machine.
  Communicator& node() { return *node_; }
  bool uses_mpi() const { return uses_mpi_; }

  // Ends every rank at once. For errors that the other ranks cannot learn of in a collective.
  [[noreturn]] void Abort(int exit_code) const;

 private:
  World() = default;

  bool uses_mpi_ = false;
  std::unique_ptr<Communicator> all_;
  std::unique_ptr<Communicator> node_;
};

// This process's rank as its launcher tells it, for messages that come before Join.
int LauncherRank();

}  // namespace chorus
