// How the copy engine reports to a barrier.
#pragma once

#include <functional>

namespace chorus::emulator {

// Counts `bytes` as delivered, and calls `copy` when a thread first sees the phase end.
void CopyAtEndOfPhase(void* barrier, int bytes, std::function<void()> copy);

}  // namespace chorus::emulator
