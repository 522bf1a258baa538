// Finds where a row's likeliest tokens end, without sorting it. A block takes a row. All sums are
// integers, so the order in which threads arrive changes nothing.
#pragma once

#include "runtime/cuda/kernels/elements.cuh"
#include "runtime/cuda/kernels/reduce.cuh"

namespace chorus::cuda {

using Wide = unsigned long long;  // what CUDA's shuffles and atomics take

// Orders tokens by logit, and ties by id, the lowest id being greatest.
struct Rank {
  __device__ static uint32_t OfLogit(float logit) {
    const uint32_t bits = __float_as_uint(logit + 0.0F);  // the sum turns -0 into 0
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  }
  __device__ static Wide Of(float logit, TokenId id) {
    return Wide{OfLogit(logit)} << 32 | ~static_cast<uint32_t>(id);
  }
  __device__ static TokenId IdOf(Wide rank) { return static_cast<TokenId>(~rank); }

  static constexpr uint32_t kSign = 0x80000000;
};

// Some `threads` share out the ids from `begin` to `end`. Each calls visit(logit, id) for its own,
// in rising order.
template <typename Visit>
__device__ __forceinline__ void ForEachLogit(const float* logits, int begin, int end, int thread,
                                             int threads, Visit visit) {
  constexpr int kSize = Chunk<float>::kSize;
  constexpr int kAtOnce = 4;  // chunks that are loaded before the first is used
  const int lead = -(reinterpret_cast<uintptr_t>(logits + begin) / sizeof(float)) % kSize;
  if (thread < min(lead, end - begin)) visit(logits[begin + thread], begin + thread);
  const int step = threads * kSize;
  int first = begin + lead;
  for (; first + kAtOnce * step <= end; first += kAtOnce * step) {
    const int mine = first + thread * kSize;
    Chunk<float> chunks[kAtOnce];
#pragma unroll
    for (int c = 0; c < kAtOnce; ++c) chunks[c] = Chunk<float>::At(logits + mine + c * step);
#pragma unroll
    for (int i = 0; i < kAtOnce * kSize; ++i)
      visit(chunks[i / kSize][i % kSize], mine + i / kSize * step + i % kSize);
  }
#pragma unroll 4
  for (TokenId id = first + thread; id < end; id += threads) visit(logits[id], id);
}

// For the whole block, and the whole row.
template <typename Visit>
__device__ __forceinline__ void ForEachLogit(const float* logits, int vocab_size, Visit visit) {
  ForEachLogit(logits, 0, vocab_size, threadIdx.x, blockDim.x, visit);
}

inline constexpr int kDigitBits = 8;
inline constexpr int kDigitValues = 1 << kDigitBits;

struct SelectorMemory {
  Wide warp_values[kMaxBlockWarps];
  // Halves of 64-bit sums: shared memory adds only 32 bits in one instruction.
  uint32_t low_sums[kDigitValues];
  uint32_t high_sums[kDigitValues];
  uint32_t group_best[kMaxBlockThreads];
  Wide cut;
  Wide missing;
  int candidates;
};

// Every thread of the block makes the same calls.
class Selector {
 public:
  // `candidates` has room for the whole vocabulary.
  __device__ Selector(const float* logits, int vocab_size, TokenId* candidates,
                      SelectorMemory& shared)
      : logits_(logits), vocab_size_(vocab_size), candidates_(candidates), shared_(shared) {}

  // Lists the tokens for which `wanted(logit, id)` holds, in no particular order.
  template <typename Wanted>
  __device__ void Collect(Wanted wanted) {
    if (threadIdx.x == 0) shared_.candidates = 0;
    __syncthreads();
    ForEachLogit(logits_, vocab_size_, [&](float logit, TokenId id) {
      if (wanted(logit, id)) candidates_[atomicAdd(&shared_.candidates, 1)] = id;
    });
    __syncthreads();
    count_ = shared_.candidates;
    __syncthreads();
  }

  // Lists a few more than the `count` likeliest tokens. The best of each of `count` groups are that
  // many tokens, so the least of them is a bound.
  __device__ void CollectAtLeast(int count) {
    uint32_t bound = 0;
    if (count <= static_cast<int>(blockDim.x)) {
      uint32_t best = 0;
      ForEachLogit(logits_, vocab_size_,
                   [&](float logit, TokenId) { best = max(best, Rank::OfLogit(logit)); });
      shared_.group_best[threadIdx.x] = 0;
      __syncthreads();
      atomicMax(&shared_.group_best[threadIdx.x % count], best);
      __syncthreads();
      const Wide inverted = ~shared_.group_best[threadIdx.x % count];
      bound = ~static_cast<uint32_t>(ReduceBlock(inverted, Maximum(), shared_.warp_values));
    }
    Collect([bound](float logit, TokenId) { return Rank::OfLogit(logit) >= bound; });
  }

  // Going down the listed tokens, the rank at which `measure(logit, id)` adds up to `target`. With
  // `ties`, the least rank that its logit can have. Each pass settles one digit.
  template <typename Measure>
  __device__ Wide Cut(Wide target, bool ties, Measure measure) {
    Wide cut = 0;
    for (int shift = 64 - kDigitBits; shift >= (ties ? 32 : 0); shift -= kDigitBits) {
      for (int digit = threadIdx.x; digit < kDigitValues; digit += blockDim.x) {
        shared_.low_sums[digit] = 0;
        shared_.high_sums[digit] = 0;
      }
      __syncthreads();
      ForEach([&](float logit, TokenId id) {
        const Wide digit = (Rank::Of(logit, id) ^ cut) >> shift;
        if (digit < kDigitValues) Add(static_cast<int>(digit), measure(logit, id));
      });
      __syncthreads();
      if (threadIdx.x == 0) {
        int digit = kDigitValues - 1;
        for (; digit > 0 && SumOf(digit) < target; --digit) target -= SumOf(digit);
        shared_.cut = cut | static_cast<Wide>(digit) << shift;
        shared_.missing = target;
      }
      __syncthreads();
      cut = shared_.cut;
      target = shared_.missing;
    }
    return cut;
  }

  // Shares the listed tokens out among the threads.
  template <typename Visit>
  __device__ void ForEach(Visit visit) const {
    for (int i = threadIdx.x; i < count_; i += blockDim.x) {
      const TokenId id = candidates_[i];
      visit(logits_[id], id);
    }
  }

 private:
  __device__ void Add(int digit, Wide amount) {
    const auto low = static_cast<uint32_t>(amount);
    const uint32_t carry = atomicAdd(&shared_.low_sums[digit], low) + low < low ? 1 : 0;
    const uint32_t high = static_cast<uint32_t>(amount >> 32) + carry;
    if (high != 0) atomicAdd(&shared_.high_sums[digit], high);
  }

  __device__ Wide SumOf(int digit) const {
    return Wide{shared_.high_sums[digit]} << 32 | shared_.low_sums[digit];
  }

  const float* logits_;
  int vocab_size_;
  TokenId* candidates_;
  SelectorMemory& shared_;
  int count_ = 0;
};

}  // namespace chorus::cuda
