// Estimates what NCCL allocates on a GPU for one group of ranks.
#pragma once

#include <cstdint>

namespace chorus::plan {

// `direct_peers` are the ranks that this one exchanges point-to-point messages with, as in an
// all-to-all or a pipeline. A group of one rank has no communicator.
int64_t NcclGroupBytes(int ranks, int direct_peers, bool has_nvlink);

}  // namespace chorus::plan
