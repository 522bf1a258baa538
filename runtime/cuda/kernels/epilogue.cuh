// A LinearOp as kernels take it, and what it does to its sums: bias, activation, gate and scale.
#pragma once

#include "runtime/cuda/kernels/elements.cuh"
#include "runtime/cuda/kernels/kernels.h"

namespace chorus::cuda {

template <typename T>
struct Epilogue {
  explicit Epilogue(const LinearOp& op)
      : bias(reinterpret_cast<const T*>(op.bias.data)),
        outputs(static_cast<int>(op.weight->outputs())),
        activation(op.activation),
        gated(op.weight->gated),
        scale(op.scale) {}

  // The outputs from `column` on. `ups` are the sums of the matching rows in a gated weight's
  // second half. A column past the last gives a value of no meaning.
  template <int kCount>
  __device__ __forceinline__ Chunk<float, kCount> operator()(int column, Chunk<float, kCount> sums,
                                                             Chunk<float, kCount> ups) const {
    // Each choice is made once for all values. Made for each, they would be most of a kernel's
    // code.
    const auto for_each = [&](auto change) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums.values[i] = change(sums[i], i);
    };
    if (bias != nullptr) {
      for_each([&](float sum, int i) {
        const int at = min(column + i, outputs - 1);
        if (gated) ups.values[i] += Widen(bias[outputs + at]);
        return sum + Widen(bias[at]);
      });
    }
    if (activation == Activation::kSilu) {
      for_each([](float x, int) { return x * Sigmoid<T>(x); });
    } else if (activation == Activation::kGeluTanh) {
      // (1 + tanh(u)) / 2 is the sigmoid of 2u.
      for_each([](float x, int) {
        return x * Sigmoid<T>(1.5957691216F * fmaf(0.044715F * x * x, x, x));
      });
    } else if (activation == Activation::kRelu) {
      for_each([](float x, int) { return x < 0 ? 0 : x; });
    }
    for_each([&](float x, int i) { return scale * x * (gated ? ups[i] : 1.0F); });
    return sums;
  }

  __device__ __forceinline__ float operator()(int column, float sum, float up) const {
    return (*this)(column, Chunk<float, 1>{{sum}}, Chunk<float, 1>{{up}})[0];
  }

  const T* bias;
  int outputs;
  Activation activation;
  bool gated;
  float scale;
};

template <typename T>
struct Product {
  explicit Product(const LinearOp& op)
      : input(op.input),
        weight(ViewOf(*op.weight)),
        part_rows(static_cast<int>(op.weight->rows)),
        depth(static_cast<int>(op.weight->columns)),
        epilogue(op),
        output(op.output),
        float_output(op.output.dtype == DType::kF32) {}

  Rows<const T> input;
  Rows<const T> weight;
  int part_rows;
  int depth;
  Epilogue<T> epilogue;
  Rows<T> output;
  bool float_output;
};

}  // namespace chorus::cuda
