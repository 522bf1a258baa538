// All the ranks of a job: MPI's world if a launcher started this process, else a group of one.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "parallel/communicator.h"

namespace chorus {

// When MPI_Finalize is called, unless the program has started MPI by itself. MPI starts only once
// in a process, so one that joins several worlds in turn must wait for its exit.
enum class MpiEnd { kWithWorld, kAtExit };

class World {
 public:
  // A collective fails after waiting `timeout_seconds` for another rank.
  static absl::StatusOr<std::unique_ptr<World>> Join(double timeout_seconds,
                                                     MpiEnd end = MpiEnd::kWithWorld);
  virtual ~World() = default;

  virtual Communicator& all() = 0;
  // The ranks on this machine.
  virtual Communicator& node() = 0;
  virtual bool uses_mpi() const = 0;

  // Some rank is getting on with long work, so this rank's waits start their timeouts again. Any
  // thread may call it.
  virtual void RenewWaits() {}

  // Ends every rank at once, and does not return. For errors that the other ranks cannot learn of
  // in a collective.
  virtual void Abort(int exit_code) = 0;
};

// Whether Join will start MPI, which waits for all ranks.
bool HasMpiLauncher();
// This process's rank as its launcher tells it, for messages that come before Join.
int LauncherRank();

}  // namespace chorus

// The entry point of the MPI module. The caller owns the result, which is null if MPI didn't start.
extern "C" chorus::World* ChorusJoinMpiWorld(double timeout_seconds, chorus::MpiEnd end);
