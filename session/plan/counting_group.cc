#include "session/plan/counting_group.h"

#include <algorithm>
#include <utility>

#include "util/status.h"

namespace chorus::plan {

CountingGroup::CountingGroup(const Hardware& hardware, const Mesh& mesh, Axis axis, int world_rank,
                             const CountingBackend* backend)
    : hardware_(hardware),
      backend_(backend),
      members_(mesh.Group(axis, world_rank)),
      rank_(mesh.Coordinate(axis, world_rank)),
      size_(mesh.Size(axis)) {}

// Ranks fill one node after another.
bool CountingGroup::OnMyNode(int member) const {
  return member / hardware_.ranks_per_node == members_[rank_] / hardware_.ranks_per_node;
}

int CountingGroup::RanksOnMyNode() const {
  return static_cast<int>(
      std::ranges::count_if(members_, [this](int rank) { return OnMyNode(rank); }));
}

// Across nodes, a collective uses the network adapters of all its ranks in parallel.
absl::Status CountingGroup::Move(size_t bytes) {
  if (const std::optional<Speeds>& speeds = hardware_.speeds) {
    const int near = RanksOnMyNode();
    const double network = near == size_ ? speeds->node_link_bytes : near * speeds->network_bytes;
    seconds_ += bytes / std::min(speeds->node_link_bytes, network);
  }
  return absl::OkStatus();
}

// Transfers within the node run in parallel with those over this rank's network adapter.
absl::Status CountingGroup::Exchange(std::span<const Transfer> transfers) {
  double near = 0;
  double far = 0;
  for (const auto& [peer, sent, received] : transfers) {
    if (peer == rank_) continue;
    (OnMyNode(members_[peer]) ? near : far) += std::max(sent.size(), received.size());
  }
  if (const std::optional<Speeds>& speeds = hardware_.speeds) {
    seconds_ += std::max(near / speeds->node_link_bytes, far / speeds->network_bytes);
  }
  return absl::OkStatus();
}

absl::StatusOr<Communicator::Ticket> CountingGroup::Beside(
    absl::FunctionRef<absl::Status()> calls) {
  const double start = std::max(Now(), ends_.back());
  const double before = seconds_;
  RETURN_IF_ERROR(calls());
  ends_.push_back(start + std::exchange(seconds_, before) - before);
  return ends_.size() - 1;
}

void CountingGroup::Rejoin(Ticket ticket) { seconds_ += std::max(ends_[ticket] - Now(), 0.0); }

absl::Status CountingGroup::Send(std::span<const std::byte> data, int to) {
  if (const std::optional<Speeds>& speeds = hardware_.speeds) {
    seconds_ +=
        data.size() / (OnMyNode(members_[to]) ? speeds->node_link_bytes : speeds->network_bytes);
  }
  return absl::OkStatus();
}

absl::Status MirroredHosts::AllGather(std::span<const std::byte> mine, std::span<std::byte> all) {
  for (int rank = 0; rank < size(); ++rank) std::ranges::copy(mine, &all[rank * mine.size()]);
  return absl::OkStatus();
}

absl::Status MirroredHosts::AllToAll(std::span<const std::byte> sent,
                                     std::span<std::byte> received) {
  std::ranges::copy(sent, received.begin());
  return absl::OkStatus();
}

void AddCountingGroups(const Hardware& hardware, const CountingBackend* backend,
                       SessionSetup& setup) {
  const auto along = [&](Axis axis, const CountingBackend* overlapped = nullptr) {
    return std::make_unique<CountingGroup>(hardware, *setup.mesh, axis, setup.rank, overlapped);
  };
  setup.tensor.devices = along(Axis::kTensor, backend);
  setup.pipeline.devices = along(Axis::kPipeline);
  setup.experts.devices = along(Axis::kAllExperts);
  setup.expert_tensor.devices = along(Axis::kExpertTensor);
}

}  // namespace chorus::plan
