#include <mpi.h>

#include <cstdlib>
#include <optional>

#include "parallel/mpi_communicator.h"
#include "parallel/world.h"

namespace chorus {
namespace {

class MpiWorld final : public World {
 public:
  explicit MpiWorld(std::chrono::duration<double> timeout) : limit_{timeout} {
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
    MPI_Finalize();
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
  std::optional<MpiCommunicator> all_;
  std::optional<MpiCommunicator> node_;
};

}  // namespace
}  // namespace chorus

chorus::World* ChorusJoinMpiWorld(double timeout_seconds) {
  int provided = 0;
  if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided) != MPI_SUCCESS)
    return nullptr;
  return new chorus::MpiWorld(std::chrono::duration<double>(timeout_seconds));
}
