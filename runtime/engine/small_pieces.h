// How a later pipeline stage sends what a step gave back to the lead.
#pragma once

#include <algorithm>
#include <span>

#include "util/status.h"

namespace chorus {

// MPI delivers a small message by itself. A large one needs its sender, who is by then computing
// the next plan.
template <typename Transfer>
absl::Status InSmallPieces(std::span<std::byte> bytes, Transfer transfer) {
  constexpr size_t kPieceBytes = 32 << 10;
  size_t done = 0;
  do {  // an empty message still says that the step has ended
    RETURN_IF_ERROR(transfer(bytes.subspan(done, std::min(bytes.size() - done, kPieceBytes))));
    done += kPieceBytes;
  } while (done < bytes.size());
  return absl::OkStatus();
}

}  // namespace chorus
