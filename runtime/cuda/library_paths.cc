// The one host file that the emulated build compiles differently.
#include "runtime/cuda/shared_library.h"

namespace chorus::cuda {

const char* const kCublasLtPaths = CHORUS_CUBLASLT_PATHS;
const char* const kNcclPaths = CHORUS_NCCL_PATHS;
const char* const kBuiltKernelLibrary = CHORUS_KERNEL_LIBRARY;
const char* const kKernelInterface = CHORUS_KERNEL_INTERFACE;
const char* const kBuiltVendorLibrary = CHORUS_VENDOR_LIBRARY;
const char* const kVendorInterface = CHORUS_VENDOR_INTERFACE;

}  // namespace chorus::cuda
