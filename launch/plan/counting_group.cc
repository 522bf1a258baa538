#include "launch/plan/counting_group.h"

#include <algorithm>

namespace chorus::plan {

CountingGroup::CountingGroup(const Hardware& hardware, const Mesh& mesh, Axis axis, int world_rank)
    : hardware_(hardware),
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

// Across nodes, a collective uses the network adapters of all its ranks side by side.
absl::Status CountingGroup::Move(size_t bytes) {
  if (const std::optional<Speeds>& speeds = hardware_.speeds) {
    const int near = RanksOnMyNode();
    const double network = near == size_ ? speeds->node_link_bytes : near * speeds->network_bytes;
    seconds_ += bytes / std::min(speeds->node_link_bytes, network);
  }
  return absl::OkStatus();
}

absl::Status CountingGroup::Send(std::span<const std::byte> data, int to) {
  if (const std::optional<Speeds>& speeds = hardware_.speeds) {
    seconds_ +=
        data.size() / (OnMyNode(members_[to]) ? speeds->node_link_bytes : speeds->network_bytes);
  }
  return absl::OkStatus();
}

}  // namespace chorus::plan
