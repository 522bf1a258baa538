// Judges a product's descriptors by cuBLASLt's documentation, and picks an algorithm for them.
#pragma once

#include <cublasLt.h>

#include <array>
#include <cstdint>
#include <optional>

#include "runtime/dtype.h"
#include "tests/emulator/libraries/cublaslt_objects.h"

namespace chorus::emulator::cublaslt {

struct Problem {
  Operation operation;
  Layout a, b, c, d;

  bool transpose_a() const { return operation.transform_a != CUBLAS_OP_N; }
  bool transpose_b() const { return operation.transform_b != CUBLAS_OP_N; }
  bool has_bias() const { return operation.epilogue == CUBLASLT_EPILOGUE_BIAS; }
  uint64_t k() const { return transpose_a() ? a.rows : a.columns; }
};

// What a cublasLtMatmulAlgo_t holds.
struct Algorithm {
  uint64_t fingerprint = 0;  // Of the problem that it was chosen for.
  uint64_t workspace_bytes = 0;
  uint32_t splits = 1;
  uint32_t reduction = CUBLASLT_REDUCTION_SCHEME_NONE;
  std::array<uint32_t, 4> alignments = {};  // Of A, B, C and D, in bytes.
  uint32_t bias_alignment = 0;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

cublasStatus_t Validate(const Problem& problem);

// These take a valid problem.
DType DTypeOf(const Layout& layout);
uint64_t Fingerprint(const Problem& problem);
// `rank` counts from the best one.
std::optional<Algorithm> Choose(const Problem& problem, const Preference& preference, int rank = 0);

}  // namespace chorus::emulator::cublaslt
