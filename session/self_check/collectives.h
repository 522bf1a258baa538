// Runs each collective of a group, on values whose result every rank can work out by itself.
#pragma once

#include "parallel/communicator.h"
#include "runtime/backend.h"

namespace chorus::doctor {

// `group` works on the memory of `backend`. The functions are collective. A rank that gets wrong
// values completes the remaining collectives and returns kDataLoss. Any other error is kAborted,
// because that rank has left the others waiting.

// NCCL keeps buffers for each kind of exchange that a group has made, gigabytes for an all-to-all.
// So a job checks only the kinds that it uses.
struct Exchanges {
  bool gathers_and_sums = true;  // and broadcasts
  bool all_to_all = true;
  bool relay = true;  // from each rank to the next
};

absl::Status CheckCollectives(Backend& backend, Communicator& group, Exchanges exchanges = {});

// Splits off the even and the odd ranks, and checks the collectives of this rank's half.
absl::Status CheckSplit(Backend& backend, Communicator& group);

// An all-gather in memory from Backend::AllocateRegistered.
absl::Status CheckRegisteredMemory(Backend& backend, Communicator& group);

}  // namespace chorus::doctor
