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
  // Calls beside the stream overlap the work of `backend`, if there is one.
  CountingGroup(const Hardware& hardware, const Mesh& mesh, Axis axis, int world_rank,
                const CountingBackend* backend = nullptr);

  // That the stream has spent on the group's calls, or waiting for those beside it.
  double seconds() const { return seconds_; }
  int RanksOnMyNode() const;

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  // As on a ring.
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

// On host memory, where values matter: every other rank sends what this one does.
class MirroredHosts final : public CountingGroup {
 public:
  using CountingGroup::CountingGroup;

  absl::Status AllGather(std::span<const std::byte> mine, std::span<std::byte> all) override;
  absl::Status AllToAll(std::span<const std::byte> sent, std::span<std::byte> received) override;
};

// Gives `setup`, which has its mesh and rank, such groups in place of its devices' real ones.
void AddCountingGroups(const Hardware& hardware, const CountingBackend* backend,
                       SessionSetup& setup);

}  // namespace chorus::plan
