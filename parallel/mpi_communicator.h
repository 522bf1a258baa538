// A Communicator on host memory, over MPI.
#pragma once

#include <mpi.h>

#include <atomic>
#include <chrono>
#include <deque>

#include "parallel/communicator.h"

namespace chorus {

// How long the groups of one world wait for another rank.
struct WaitLimit {
  std::chrono::duration<double> timeout;
  std::atomic<std::chrono::steady_clock::time_point> renewed_at;  // no wait counts from earlier
};

class MpiCommunicator final : public Communicator {
 public:
  // Takes ownership of `handle`. `limit` must outlive it and its splits.
  MpiCommunicator(MPI_Comm handle, const WaitLimit& limit);
  MpiCommunicator(const MpiCommunicator&) = delete;
  MpiCommunicator& operator=(const MpiCommunicator&) = delete;
  ~MpiCommunicator() override;

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  absl::Status Broadcast(std::span<std::byte> data, int root) override;
  absl::Status AllGather(std::span<const std::byte> mine, std::span<std::byte> all) override;
  absl::Status AllReduceSum(std::span<std::byte> values, DType dtype) override;
  absl::Status ReduceScatterSum(std::span<const std::byte> all, std::span<std::byte> mine,
                                DType dtype) override;
  absl::Status AllToAll(std::span<const std::byte> sent, std::span<std::byte> received) override;
  absl::Status Send(std::span<const std::byte> data, int to) override;
  absl::Status Receive(std::span<std::byte> data, int from) override;
  absl::Status Post(std::span<const std::byte> data, int to) override;
  absl::Status Exchange(std::span<const Transfer> transfers) override;
  absl::StatusOr<bool> AwaitMessage(int from, absl::FunctionRef<bool()> give_up) override;
  void PollWhileWaiting(const std::function<absl::Status()>& poll) override { poll_ = poll; }
  absl::StatusOr<std::unique_ptr<Communicator>> Split(int color) override;

 private:
  struct Posted {
    std::vector<std::byte> data;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  // Calls `test`, which returns MPI's code, until it sets its argument.
  absl::Status AwaitTest(absl::FunctionRef<int(int* done)> test) const;
  absl::Status Await(MPI_Request& request) const;
  // Starts a non-blocking call on `count` items, and waits for it.
  template <typename Start>
  absl::Status Run(size_t count, Start start) const;

  MPI_Comm handle_;
  const WaitLimit& limit_;
  int rank_ = 0;
  int size_ = 0;
  std::function<absl::Status()> poll_;
  std::deque<Posted> posted_;
};

}  // namespace chorus
