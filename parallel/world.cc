#include "parallel/world.h"

#include <dlfcn.h>

#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "util/own_files.h"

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
        "srun started ", tasks, " copies that cannot reach each other; use srun --mpi=pmix, or ",
        "mpirun if srun --mpi=list lacks it"));
  }
  if (const int size = EnvironmentNumber("WORLD_SIZE", 1); size > 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "WORLD_SIZE is ", size, ", as under torchrun, whose copies cannot reach each other; ",
        "start chorus with mpirun -n ", size, ", or unset WORLD_SIZE"));
  }
  // MPI takes a rank that cannot reach its launcher for a job of its own, and says nothing.
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (const int size = EnvironmentNumber(name, 1); size > 1) {
      return absl::InvalidArgumentError(absl::StrCat(
          name, " is ", size, ", and MPI finds no other rank: the launcher has ended, or belongs ",
          "to another MPI; use the mpirun that matches chorus, or unset ", name));
    }
  }
  return absl::OkStatus();
}

class SoloWorld final : public World {
 public:
  Communicator& all() override { return *group_; }
  Communicator& node() override { return *group_; }
  bool uses_mpi() const override { return false; }
  void Abort(int exit_code) override { std::_Exit(exit_code); }

 private:
  std::unique_ptr<Communicator> group_ = MakeSoloCommunicator();
};

// MPI lives in a module beside the program. Merely loading its libraries takes longer than loading
// a small model, as UCX patches the memory functions, and a process that runs alone needs none.
absl::StatusOr<std::unique_ptr<World>> JoinThroughMpi(double timeout_seconds, MpiEnd end) {
  // Global, for MPI's own plug-ins. It stays loaded until the process ends.
  void* module = dlopen(ModulePath(CHORUS_MPI_MODULE).c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* entry = module != nullptr ? dlsym(module, "ChorusJoinMpiWorld") : nullptr;
  if (entry == nullptr) {
    return absl::UnavailableError(
        absl::StrCat("cannot load the MPI module, which belongs beside the program: ", dlerror()));
  }
  std::unique_ptr<World> world(
      reinterpret_cast<decltype(&ChorusJoinMpiWorld)>(entry)(timeout_seconds, end));
  if (world == nullptr) return absl::UnavailableError("MPI did not start");
  return world;
}

}  // namespace

bool HasMpiLauncher() { return MpiLauncherRank() >= 0; }

int LauncherRank() {
  if (const int rank = MpiLauncherRank(); rank >= 0) return rank;
  // Of copies that are about to be refused, one says why.
  return EnvironmentNumber("SLURM_STEP_NUM_TASKS", 1) > 1 ? EnvironmentNumber("SLURM_PROCID", 0)
                                                          : 0;
}

absl::StatusOr<std::unique_ptr<World>> World::Join(double timeout_seconds, MpiEnd end) {
  absl::StatusOr<std::unique_ptr<World>> world = std::make_unique<SoloWorld>();
  if (HasMpiLauncher()) world = JoinThroughMpi(timeout_seconds, end);
  if (world.ok() && (*world)->all().size() == 1) {
    if (absl::Status status = RefuseIndependentCopies(); !status.ok()) return status;
  }
  return world;
}

}  // namespace chorus
