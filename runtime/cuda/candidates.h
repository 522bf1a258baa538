// The kernels that may run a heavy op in place of our portable one, and the choice among them.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/cuda/op_shapes.h"

namespace chorus::cuda {

// How many of the algorithms that cuBLASLt suggests for a product are candidates.
inline constexpr int kBlasAlgorithms = 8;
inline constexpr int kFp8BlasAlgorithms = 4;
// cuBLASLt's products with block scales take a multiple of this many tokens. Its manual says 4,
// but NVIDIA's Transformer Engine has observed 8.
inline constexpr int kBlockScaledTokens = 8;
// The vendor kernels and our warp-group product are machine code for Hopper alone.
inline constexpr int kVendorCapability = 90;

enum class Kernel : int32_t {
  kPortable,
  kFirstFp8Blas,  // the others of each kind follow, in cuBLASLt's order of preference
  kFirstBlas = kFirstFp8Blas + kFp8BlasAlgorithms,
  kFlashInferPrefill = kFirstBlas + kBlasAlgorithms,
  kFlashInferRagged,
  kFlashInferDecode,
  kFlashInferLatent,
  kCutlassBy128,
  kCutlassBy32,
  kCutlassFp8,
  kWarpGroups,
  kFp8WarpGroups,
  kChunkedScan,
};

enum class KernelSource { kOurs, kOursForHopper, kCublasLt, kCublasLtFp8, kVendorLibrary };

struct Candidate {
  Kernel kernel;
  std::string_view name;
  KernelSource source;
  bool (*supports)(const OpShape& shape, int64_t size);
};

// In the order of Kernel, from the portable one on, which supports everything.
std::span<const Candidate> AllKernels();
inline const Candidate& CandidateOf(Kernel kernel) {
  return AllKernels()[static_cast<int>(kernel)];
}
std::optional<Kernel> FindKernel(std::string_view name);

class KernelChoices {
 public:
  struct Entry {
    OpShape shape;
    std::map<int64_t, Kernel> by_size;
  };

  void Set(const OpShape& shape, int64_t size, Kernel kernel);
  // A size that has no choice of its own takes that of the next larger one, or else of the largest.
  Kernel For(const OpShape& shape, int64_t size) const;
  std::span<const Entry> entries() const { return entries_; }

  // cuBLASLt's algorithms differ from size to size, so one that has won is used only at its own. At
  // other sizes, and for a shape with no choice at all, a product takes cuBLASLt's first suggestion
  // if this is set, and else our kernel.
  bool trusts_blas = true;
  bool trusts_fp8_blas = true;  // that suggestion is then in FP8 where it may be
  // All but small products take the warp-group kernel where it applies, which changes no bit.
  bool takes_warp_groups = false;
  // A chosen kernel also gets the steps that ours would be faster for, as it is being tested.
  bool insists = false;

 private:
  std::vector<Entry> entries_;
};

}  // namespace chorus::cuda
