// The calls into the emulator that the language and the PTX twins are written with.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <source_location>
#include <vector>

namespace chorus::emulator {

// Threads that meet must come from the same place in the source.
using Site = std::source_location;

struct Position {
  uint3 thread;
  uint3 block;
  dim3 block_size;
  dim3 grid_size;
};

// Of the running thread.
extern Position position;
extern std::byte* shared_memory;

struct Kernel {
  const void* function;
  // Calls the function with copies of its arguments.
  std::function<void()> thread_body;
  // The pointers among the arguments.
  std::vector<const void*> pointers;
};

cudaError_t LaunchKernel(const cudaLaunchConfig_t* config, Kernel kernel);

// A kernel that is launched early must call it from every thread.
void AwaitEarlierKernels();

struct BarrierVotes {
  int yes;
  int threads;
};

BarrierVotes SyncBlock(bool vote, Site site);

// Bit l of the result is the vote of lane l.
uint32_t Ballot(uint32_t mask, bool vote, Site site);

enum class ShuffleMode { kIndex, kUp, kDown, kXor };
uint64_t Shuffle(uint32_t mask, uint64_t value, ShuffleMode mode, int operand, int width,
                 Site site);

void StartCopy(void* shared, const void* global, int bytes, int source_bytes);
void CommitCopyGroup();
void WaitForCopyGroups(int most_pending);

void LoadMatrices(uint32_t (&to)[4], const void* shared_row, bool transposed, Site site);

enum class MmaType { kBf16, kFp16 };
void Mma(MmaType type, float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
         Site site);

}  // namespace chorus::emulator
