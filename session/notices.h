// Brings the notices of all ranks to the one that speaks.
#pragma once

#include <span>
#include <string>

#include "parallel/communicator.h"
#include "util/console.h"

namespace chorus {

// Says each notice that rank 0 didn't have itself, with the first rank that had it. Collective.
absl::Status RelayToRoot(Communicator& ranks, std::span<const std::string> mine, Console& console);

}  // namespace chorus
