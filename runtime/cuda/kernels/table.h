// What the kernels' shared library gives to the program that loads it.
//
// The library links its own copy of the CUDA runtime, as cuBLASLt and NCCL do. Every copy in a
// process works on the driver's one primary context for each GPU, so streams and device addresses
// mean the same in all. Nothing that belongs to one copy, such as a kernel's address, may cross.
#pragma once

#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/kernels/sparse_kernels.h"

namespace chorus::cuda {

// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration
#define CHORUS_KERNEL(name) decltype(&cuda::name) name = &cuda::name

// A member for each function of the two headers above. Only the library constructs one.
struct KernelTable {
  CHORUS_KERNEL(UseGpu);
  CHORUS_KERNEL(FillRandom);
  CHORUS_KERNEL(CanLaunchEarly);
  CHORUS_KERNEL(ApplyPlan);
  CHORUS_KERNEL(Embed);
  CHORUS_KERNEL(RopeTable);
  CHORUS_KERNEL(AddNorm);
  CHORUS_KERNEL(GatedNorm);
  CHORUS_KERNEL(Rescale);
  CHORUS_KERNEL(CopyHeads);
  CHORUS_KERNEL(Activate);
  CHORUS_KERNEL(QuantizeRows);
  CHORUS_KERNEL(QuantizeRoutedRows);
  CHORUS_KERNEL(SpreadScales);
  CHORUS_KERNEL(JoinShares);
  CHORUS_KERNEL(GatherRows);
  CHORUS_KERNEL(ChooseRoutes);
  CHORUS_KERNEL(SortRoutes);
  CHORUS_KERNEL(CombineExperts);
  CHORUS_KERNEL(SumRows);
  CHORUS_KERNEL(TensorCoreProduct);
  CHORUS_KERNEL(GroupedProduct);
  CHORUS_KERNEL(QuantizedProduct);
  CHORUS_KERNEL(FloatProduct);
  CHORUS_KERNEL(WarpGroupProduct);
  CHORUS_KERNEL(WidenRows);
  CHORUS_KERNEL(PrepareAttention);
  CHORUS_KERNEL(PlainAttention);
  CHORUS_KERNEL(FlashAttention);
  CHORUS_KERNEL(GatherSlots);
  CHORUS_KERNEL(MakeKeyWeight);
  CHORUS_KERNEL(Recur);
  CHORUS_KERNEL(ChunkedRecur);
  CHORUS_KERNEL(Sample);
  CHORUS_KERNEL(Rotate);
  CHORUS_KERNEL(StoreEntries);
  CHORUS_KERNEL(Compress);
  CHORUS_KERNEL(ChooseEntries);
  CHORUS_KERNEL(SparseAttention);
  CHORUS_KERNEL(ReadStreams);
  CHORUS_KERNEL(WriteStreams);
};

#undef CHORUS_KERNEL

}  // namespace chorus::cuda

// The library's only exported symbols.
extern "C" {
// A digest of this header and of all that it includes from the project. The table may be used only
// by a program that was built with the same digest.
[[gnu::visibility("default")]] const char* ChorusKernelInterface();
[[gnu::visibility("default")]] const chorus::cuda::KernelTable* ChorusKernelTable();
}
