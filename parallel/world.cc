#include "parallel/world.h"

#include <mpi.h>

#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "parallel/mpi_communicator.h"

namespace chorus {
namespace {

int EnvironmentNumber(const char* name, int fallback) {
  const char* text = std::getenv(name);
  int value = 0;
  return text != nullptr && absl::SimpleAtoi(text, &value) ? value : fallback;
}

// Set by Open MPI's mpirun, by PMIx launchers such as srun --mpi=pmix, and by MPICH's.
int MpiLauncherRank() {
  return EnvironmentNumber("OMPI_COMM_WORLD_RANK",
                           EnvironmentNumber("PMIX_RANK", EnvironmentNumber("PMI_RANK", -1)));
}

// Other launchers start N jobs of one rank each, which would all write the same output.
absl::Status RefuseIndependentCopies() {
  if (const int tasks = EnvironmentNumber("SLURM_STEP_NUM_TASKS", 1); tasks > 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "srun started ", tasks, " copies that cannot reach each other; use srun --mpi=pmix"));
  }
  if (const int size = EnvironmentNumber("WORLD_SIZE", 1); size > 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "WORLD_SIZE is ", size, ", as under torchrun, whose copies cannot reach each other; ",
        "start chorus with mpirun -n ", size, ", or unset WORLD_SIZE"));
  }
  return absl::OkStatus();
}

}  // namespace

int LauncherRank() { return std::max(MpiLauncherRank(), 0); }

absl::StatusOr<std::unique_ptr<World>> World::Join(std::chrono::duration<double> timeout) {
  std::unique_ptr<World> world(new World);
  // Starting MPI alone takes longer than loading a small model.
  if (MpiLauncherRank() < 0) {
    world->all_ = MakeSoloCommunicator();
    world->node_ = MakeSoloCommunicator();
  } else {
    int provided = 0;
    if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided) != MPI_SUCCESS) {
      return absl::UnavailableError("MPI did not start");
    }
    world->uses_mpi_ = true;
    MPI_Comm all = MPI_COMM_NULL;
    MPI_Comm node = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &all);
    MPI_Comm_split_type(all, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    world->all_ = std::make_unique<MpiCommunicator>(all, timeout);
    world->node_ = std::make_unique<MpiCommunicator>(node, timeout);
  }
  if (world->all_->size() == 1) {
    if (absl::Status status = RefuseIndependentCopies(); !status.ok()) return status;
  }
  return world;
}

World::~World() {
  node_.reset();
  all_.reset();
  if (uses_mpi_) MPI_Finalize();
}

void World::Abort(int exit_code) const {
  if (uses_mpi_) MPI_Abort(MPI_COMM_WORLD, exit_code);
  std::_Exit(exit_code);
}

}  // namespace chorus
