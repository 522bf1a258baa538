// A second stream, whose work runs beside that of a back end's own.
#pragma once

#include <array>

#include "runtime/cuda/stream.h"

namespace chorus::cuda {

// Its errors go to the main stream.
class SideStream {
 public:
  explicit SideStream(Stream& main);

  cudaStream_t handle() const { return stream_.get(); }

  // Later work here waits for all that the main stream has so far.
  void FollowMain();
  // Stands for all the work here so far.
  Communicator::Ticket Mark();
  // Later work in the main stream waits for that.
  void HoldMain(Communicator::Ticket ticket);

 private:
  using Event = Owned<cudaEvent_t, cudaEventDestroy>;

  Event NewEvent();
  cudaEvent_t EventOf(Communicator::Ticket ticket) const {
    return marks_[ticket % marks_.size()].get();
  }

  Stream& main_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Event fork_;
  // A ring. An old ticket shares its event with a newer one, and so waits a little longer.
  std::array<Event, 4> marks_;
  Communicator::Ticket tickets_ = 0;
};

}  // namespace chorus::cuda
