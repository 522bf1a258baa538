#include "runtime/cuda/kernels/table.h"

cudaError_t chorus::cuda::UseGpu(int index) { return cudaSetDevice(index); }

const char* ChorusKernelInterface() { return CHORUS_KERNEL_INTERFACE; }

const chorus::cuda::KernelTable* ChorusKernelTable() {
  static constexpr chorus::cuda::KernelTable kTable;
  return &kTable;
}
