#include "session/plan/nccl_memory.h"

#include <algorithm>

namespace chorus::plan {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20;

// NCCL gives each channel to a peer 10 MiB to receive and 2 MiB to send (its transport/p2p.cc).
constexpr int64_t kChannelBytes = 12 * kMiB;
constexpr int kNvlinkChannels = 32;
constexpr int kPcieChannels = 4;

// A first all-to-all on 8 H100s is reported to take 3.28 GB, of which the channels to 7 peers
// explain 2.82. This is the rest, rounded up.
constexpr int64_t kCommunicatorBytes = 512 * kMiB;

}  // namespace

int64_t NcclGroupBytes(int ranks, int direct_peers, bool has_nvlink) {
  if (ranks == 1) return 0;
  // Rings and trees connect a rank to its two neighbours, on channels of their own.
  const int peers = std::min(ranks - 1, 2) + direct_peers;
  return kCommunicatorBytes +
         kChannelBytes * peers * (has_nvlink ? kNvlinkChannels : kPcieChannels);
}

}  // namespace chorus::plan
