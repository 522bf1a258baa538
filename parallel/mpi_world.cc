#include <mpi.h>

#include <cstdlib>
#include <optional>

#include "parallel/mpi_communicator.h"
#include "parallel/world.h"

namespace chorus {
namespace {

class MpiWorld final : public World {
 public:
  MpiWorld(std::chrono::duration<double> timeout, bool ends_mpi)
      : limit_{timeout}, ends_mpi_(ends_mpi) {
    MPI_Comm all = MPI_COMM_NULL;
    MPI_Comm node = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &all);
    MPI_Comm_split_type(all, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    all_.emplace(all, limit_);
    node_.emplace(node, limit_);
  }

  ~MpiWorld() override {
    node_.reset();
    all_.reset();
    if (ends_mpi_) MPI_Finalize();
  }

  Communicator& all() override { return *all_; }
  Communicator& node() override { return *node_; }
  bool uses_mpi() const override { return true; }
  void RenewWaits() override { limit_.renewed_at = std::chrono::steady_clock::now(); }

  void Abort(int exit_code) override {
    MPI_Abort(MPI_COMM_WORLD, exit_code);
    std::_Exit(exit_code);
  }

 private:
  WaitLimit limit_;
  bool ends_mpi_;
  std::optional<MpiCommunicator> all_;
  std::optional<MpiCommunicator> node_;
};

// MPI_Finalize waits for every rank. One that fails skips it, so that the launcher ends the others.
void FinalizeOnSuccess(int exit_code, void* /*unused*/) {
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (exit_code == 0 && finalized == 0) MPI_Finalize();
}

}  // namespace
}  // namespace chorus

chorus::World* ChorusJoinMpiWorld(double timeout_seconds, chorus::MpiEnd end) {
  int running = 0;
  MPI_Initialized(&running);
  if (running == 0) {
    int provided = 0;
    if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided) != MPI_SUCCESS)
      return nullptr;
    if (end == chorus::MpiEnd::kAtExit) on_exit(chorus::FinalizeOnSuccess, nullptr);
  }
  return new chorus::MpiWorld(std::chrono::duration<double>(timeout_seconds),
                              running == 0 && end == chorus::MpiEnd::kWithWorld);
}
