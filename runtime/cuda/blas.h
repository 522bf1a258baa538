// Matrix products through cuBLASLt, whose algorithms for each shape are found once.
#pragma once

#include <memory>
#include <string>

#include "runtime/cuda/handles.h"

namespace chorus::cuda {

// output = scale * input * weight^T + bias, with fp32 sums.
struct BlasProduct {
  Tensor input;
  Tensor weight;
  Tensor bias;  // optional; then all four have one dtype
  float scale = 1;
  Tensor output;
};

class Blas {
 public:
  // kUnavailable if the library is missing. `workspace` is on the current GPU.
  static absl::StatusOr<std::unique_ptr<Blas>> Create(Buffer workspace);
  static absl::Status CheckLibrary();
  static std::string DescribeLibrary();

  virtual ~Blas() = default;
  // `algorithm` counts from 0 through those that cuBLASLt suggests for this product, best first.
  // False if it has too few.
  virtual absl::StatusOr<bool> Multiply(cudaStream_t stream, const BlasProduct& product,
                                        size_t algorithm) = 0;
};

}  // namespace chorus::cuda
