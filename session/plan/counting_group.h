// One rank's view of a group whose other ranks do not exist. It moves no data, and counts the time
// that its links would take.
#pragma once

#include "parallel/communicator.h"
#include "parallel/mesh.h"
#include "session/plan/counting_backend.h"
#include "session/plan/hardware.h"
#include "session/setup.h"

namespace chorus::plan {

class CountingGroup : public Communicator {
 public:
  // Collectives passed to Beside overlap with the work of `backend`, if it is given.
  CountingGroup(const Hardware& hardware, const Mesh& mesh, Axis axis, int world_rank,
                const CountingBackend* backend = nullptr);

  // The time that the stream has spent in this group's collectives, or waiting for overlapped ones.
  double seconds() const { return seconds_; }
  int RanksOnMyNode() const;

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  // The costs are those of ring algorithms.
  absl::Status Broadcast(std::span<std::byte> data, int) override { return Move(data.size()); }
  absl::Status AllGather(std::span<const std::byte> mine, std::span<std::byte>) override {
    return Move(mine.size() * (size_ - 1));
  }
  absl::Status AllReduceSum(std::span<std::byte> values, DType) override {
    return Move(2 * values.size() * (size_ - 1) / size_);
  }
  absl::Status ReduceScatterSum(std::span<const std::byte>, std::span<std::byte> mine,
                                DType) override {
    return Move(mine.size() * (size_ - 1));
  }
  absl::Status AllToAll(std::span<const std::byte> sent, std::span<std::byte>) override {
    return Move(sent.size() * (size_ - 1) / size_);
  }
  absl::Status Exchange(std::span<const Transfer> transfers) override;
  absl::StatusOr<Ticket> Beside(absl::FunctionRef<absl::Status()> calls) override;
  void Rejoin(Ticket ticket) override;
  absl::Status Send(std::span<const std::byte> data, int to) override;
  absl::Status Receive(std::span<std::byte>, int) override { return absl::OkStatus(); }
  absl::StatusOr<std::unique_ptr<Communicator>> Split(int) override {
    return absl::InternalError("a planned group cannot be split");
  }

 private:
  absl::Status Move(size_t bytes);
  bool OnMyNode(int member) const;
  double Now() const { return seconds_ + (backend_ != nullptr ? backend_->seconds() : 0); }

  const Hardware& hardware_;
  const CountingBackend* backend_;
  std::vector<int> members_;  // their ranks in the world
  int rank_;
  int size_;
  double seconds_ = 0;
  std::vector<double> ends_ = {0};  // for each ticket, when its calls end
};

// For collectives on host memory, whose results are read: acts as if all ranks sent the same data.
class MirroredHosts final : public CountingGroup {
 public:
  using CountingGroup::CountingGroup;

  absl::Status AllGather(std::span<const std::byte> mine, std::span<std::byte> all) override;
  absl::Status AllToAll(std::span<const std::byte> sent, std::span<std::byte> received) override;
};

// Sets the device groups of `setup` to CountingGroups. Its mesh and rank must be set.
void AddCountingGroups(const Hardware& hardware, const CountingBackend* backend,
                       SessionSetup& setup);

}  // namespace chorus::plan
