// The main loops of the warp groups that multiply. With 16-bit inputs, an output is summed 16
// inputs at a time and in order, as in product_tiles.cuh, to give the same bits.
#pragma once

#include "runtime/cuda/kernels/hopper/widening.cuh"

namespace chorus::cuda::hopper {

// One warp group's slabs of a tile that is kTokens wide.
template <typename Form, int kTokens>
class SlabProduct {
 public:
  using Sums = GroupSums[Form::kSlabs];

  __device__ __forceinline__ SlabProduct(const Job& job, Ring<Form>& ring, int first_row,
                                         Sums& sums)
      : job_(job), ring_(ring), first_row_(first_row), sums_(sums) {}

  __device__ __forceinline__ void Run() {
    Pin();
    if constexpr (Form::kFp8Inputs) {
      AddFp8();
    } else if constexpr (Form::kWidens) {
      AddWidened();
    } else {
      AddHalves();
    }
    Pin();
  }

 private:
  static constexpr int kLineStrips = kLineBytes / kStripBytes;
  static constexpr int kSlabBytes = kSlabRows * Form::kRowBytes;

  __device__ __forceinline__ void Pin() {
#pragma unroll
    for (GroupSums& slab : sums_) PinSums<kTokens>(slab);
  }

  __device__ __forceinline__ void AwaitStage() const {
    ring_.AwaitFilled();
    if (job_.gathers()) ShowWritesToProducts();
  }

  __device__ __forceinline__ const std::byte* Weights() const {
    return ring_.weights() + first_row_ * Form::kRowBytes;
  }

  // In the tile. A lane has two rows of each slab.
  __device__ __forceinline__ int RowOf(int slab, int half) const {
    return first_row_ + slab * kSlabRows + Warp() % kGroupWarps * kFragment + SumRow(half);
  }

  // A stage's products are queued before the last stage's have ended.
  __device__ __forceinline__ void AddHalves() {
#pragma unroll 1
    for (int step = 0; step < job_.cut.steps; ++step) {
      AwaitStage();
      const Strip32 weights(Weights());
      const Strip32 inputs(ring_.inputs(0));
      BeginProducts();
#pragma unroll
      for (int at = 0; at < kLineBytes; at += kStripBytes) {
#pragma unroll
        for (int slab = 0; slab < Form::kSlabs; ++slab) {
          MultiplyStrips<kTokens>(sums_[slab], weights.Plus(slab * kSlabBytes + at),
                                  inputs.Plus(at));
        }
      }
      CommitProducts();
      WaitForProducts<1>();
      if (step > 0) Arrive(ring_.last_freed());
      ring_.Advance();
    }
    WaitForProducts<0>();
    Arrive(ring_.last_freed());
  }

  // Tensor cores keep few bits of an FP8 sum, so each stage's is added to the total in fp32.
  // Meanwhile they work for the other warp group.
  __device__ __forceinline__ void AddFp8() {
    GroupSums part = {};
#pragma unroll 1
    for (int step = 0; step < job_.cut.steps; ++step) {
      AwaitStage();
      const Strip32 inputs(ring_.inputs(0));
#pragma unroll
      for (int slab = 0; slab < Form::kSlabs; ++slab) {
        const Strip32 weights = Strip32(Weights()).Plus(slab * kSlabBytes);
        PinSums<kTokens>(part);
        BeginProducts();
        MultiplyFp8Strips<kTokens, false>(part, weights, inputs);
#pragma unroll
        for (int at = kStripBytes; at < kLineBytes; at += kStripBytes)
          MultiplyFp8Strips<kTokens, true>(part, weights.Plus(at), inputs.Plus(at));
        CommitProducts();
        const float scales[] = {ring_.scales(0)[RowOf(slab, 0)].scale,
                                ring_.scales(0)[RowOf(slab, 1)].scale};
        WaitForProducts<0>();
        PinSums<kTokens>(part);
        if (slab == Form::kSlabs - 1) Arrive(ring_.freed());
#pragma unroll
        for (int i = 0; i < kTokens / 2; ++i)
          sums_[slab][i] = fmaf(part[i], scales[i / 2 % 2], sums_[slab][i]);
      }
      ring_.Advance();
    }
  }

  // Each span is widened while the one before it is multiplied.
  __device__ __forceinline__ void AddWidened() {
    static_assert(Form::kSlabs == 1, "two leave too few registers");
    constexpr int kSpanBytes = kSpanColumns * sizeof(Element);
    SpanFragments fragments[2];
#pragma unroll 1
    for (int step = 0; step < job_.cut.steps; ++step) {
      AwaitStage();
      SpanCodes<Form> codes(ring_, RowOf(0, 0), 0);
      // With this loop unrolled too, ptxas would wait for each product before it starts the next.
#pragma unroll 1
      for (int line = 0; line < Form::kTokenLines; ++line) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          auto& [first, second] = fragments[half];
          codes.Widen(fragments[half]);
          if (half == 0 || line == 0)
            codes = SpanCodes<Form>(ring_, RowOf(0, 0), 2 * line + half + 1);
          const Strip32 inputs = Strip32(ring_.inputs(line)).Plus(half * kSpanBytes);
          PinFragment(first);
          PinFragment(second);
          BeginProducts();
          MultiplyFragment<kTokens>(sums_[0], first, inputs);
          MultiplyFragment<kTokens>(sums_[0], second, inputs.Plus(kStripBytes));
          CommitProducts();
          WaitForProducts<1>();
          if (half == 0 && line == 0 && step > 0) Arrive(ring_.last_freed());
        }
      }
      ring_.Advance();
    }
    WaitForProducts<0>();
    Arrive(ring_.last_freed());
  }

  const Job& job_;
  Ring<Form>& ring_;
  int first_row_;
  Sums& sums_;
};

// Takes the narrowest loop that covers `tokens`.
template <typename Form, int kTokens = kTokenStep>
__device__ __forceinline__ void MultiplySlabs(const Job& job, Ring<Form>& ring, int first_row,
                                              int tokens, GroupSums (&sums)[Form::kSlabs]) {
  if constexpr (kTokens < kMostTileTokens) {
    if (tokens > kTokens) {
      return MultiplySlabs<Form, WidthFor<Form>(kTokens + 1)>(job, ring, first_row, tokens, sums);
    }
  }
  SlabProduct<Form, kTokens>(job, ring, first_row, sums).Run();
}

}  // namespace chorus::cuda::hopper
