// Relays the notices of all ranks to rank 0, which prints them.
#pragma once

#include <span>
#include <string>

#include "parallel/communicator.h"
#include "util/console.h"

namespace chorus {

// Collective. Prints each notice that rank 0 didn't have itself, naming the first rank that had it.
absl::Status RelayToRoot(Communicator& ranks, std::span<const std::string> mine, Console& console);

}  // namespace chorus
