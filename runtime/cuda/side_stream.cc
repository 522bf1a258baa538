#include "runtime/cuda/side_stream.h"

namespace chorus::cuda {

SideStream::SideStream(Stream& main) : main_(main) {
  // A product has blocks enough to fill the GPU many times. Without a higher priority, which is a
  // lower number, a collective's few would get no room until it had ended.
  constexpr int kPriority = -1;
  cudaStream_t stream = nullptr;
  main_.Run("create a stream", [&] {
    return cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, kPriority);
  });
  stream_.reset(stream);
  fork_ = NewEvent();
  for (Event& mark : marks_) mark = NewEvent();
}

SideStream::Event SideStream::NewEvent() {
  cudaEvent_t event = nullptr;
  main_.Run("create an event",
            [&] { return cudaEventCreateWithFlags(&event, cudaEventDisableTiming); });
  return Event(event);
}

void SideStream::FollowMain() {
  main_.Run("record an event", [&] { return cudaEventRecord(fork_.get(), main_.handle()); });
  main_.Run("order two streams",
            [&] { return cudaStreamWaitEvent(handle(), fork_.get(), cudaEventWaitDefault); });
}

Communicator::Ticket SideStream::Mark() {
  ++tickets_;
  main_.Run("record an event", [&] { return cudaEventRecord(EventOf(tickets_), handle()); });
  return tickets_;
}

void SideStream::HoldMain(Communicator::Ticket ticket) {
  main_.Run("order two streams", [&] {
    return cudaStreamWaitEvent(main_.handle(), EventOf(ticket), cudaEventWaitDefault);
  });
}

}  // namespace chorus::cuda
