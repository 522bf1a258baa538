// Matrix products through cuBLASLt, whose algorithms for each shape are found once.
#pragma once

#include <memory>
#include <string>

#include "runtime/cuda/handles.h"

namespace chorus::cuda {

// Which values of an FP8 operand share a scale.
enum class Fp8Scaling {
  kNone,    // the operands are not in FP8
  kRows,    // the scales are [rows]
  kBlocks,  // kFp8Block columns of a row; the scales are [blocks, rows], and rows are a multiple of
            // 4
};

// output = scale * input * weight^T + bias, with fp32 sums.
struct BlasProduct {
  Tensor input;
  Tensor weight;
  Tensor bias;  // optional; then all four have one dtype
  float scale = 1;
  Tensor output;
  // With FP8, `input` and `weight` hold a byte for each value whatever their dtypes say. All rows
  // and scales are then aligned to 16 bytes.
  Fp8Scaling scaling = Fp8Scaling::kNone;
  const float* input_scales = nullptr;
  const float* weight_scales = nullptr;
};

class Blas {
 public:
  // kUnavailable if the library is missing. `workspace` is on the current GPU.
  static absl::StatusOr<std::unique_ptr<Blas>> Create(Buffer workspace);
  static absl::Status CheckLibrary();
  // Also whether it is new enough for Fp8Scaling, which it has on Hopper alone.
  static absl::Status CheckFp8();
  static std::string DescribeLibrary();

  virtual ~Blas() = default;
  // `algorithm` counts from 0 through those that cuBLASLt suggests for this product, best first.
  // False if it has too few.
  virtual absl::StatusOr<bool> Multiply(cudaStream_t stream, const BlasProduct& product,
                                        size_t algorithm) = 0;
};

}  // namespace chorus::cuda
