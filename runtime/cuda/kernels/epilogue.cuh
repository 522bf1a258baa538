// A LinearOp as kernels take it, and what it does to its sums: bias, activation, gate and scale.
#pragma once

#include "runtime/cuda/kernels/elements.cuh"
#include "runtime/cuda/kernels/kernels.h"

namespace chorus::cuda {

// The chance that a standard normal value is below x, to within 1e-7: formula 7.1.26 of Abramowitz
// and Stegun. erff would take twice the code, in every product's kernel.
__device__ __forceinline__ float NormalBelow(float x) {
  const float t = Reciprocal(fmaf(fabsf(x), 0.3275911F * 0.70710678F, 1));
  float series = fmaf(1.061405429F / 2, t, -1.453152027F / 2);
  series = fmaf(series, t, 1.421413741F / 2);
  series = fmaf(series, t, -0.284496736F / 2);
  series = fmaf(series, t, 0.254829592F / 2);
  const float tail = series * t * Exp2(-std::numbers::log2e_v<float> / 2 * x * x);
  return x < 0 ? tail : 1 - tail;
}

template <typename T>
struct Epilogue {
  explicit Epilogue(const LinearOp& op)
      : bias(reinterpret_cast<const T*>(op.bias.data)),
        outputs(static_cast<int>(op.weight->outputs())),
        activation(op.activation),
        gated(op.weight->gated),
        shaped(!op.gate_shape.is_plain()),
        scale(op.scale),
        limit(op.gate_shape.limit > 0 ? op.gate_shape.limit : INFINITY),
        sharpness(op.gate_shape.sharpness),
        up_shift(op.gate_shape.up_shift) {}

  // An expert's bias follows those of the experts before it.
  __device__ __forceinline__ const T* BiasOf(int part) const {
    return bias + part * (gated ? 2 * outputs : outputs);
  }

  // The outputs from `column` on. `ups` are the sums of the matching rows in a gated weight's
  // second half. A column past the last gives a value of no meaning.
  template <int kCount>
  __device__ __forceinline__ Chunk<float, kCount> operator()(int column, Chunk<float, kCount> sums,
                                                             Chunk<float, kCount> ups,
                                                             int part = 0) const {
    // Each choice is made once for all values. Made for each, they would be most of a kernel's
    // code.
    const auto for_each = [&](auto change) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums.values[i] = change(sums[i], i);
    };
    if (bias != nullptr) {
      const T* biases = BiasOf(part);
      for_each([&](float sum, int i) {
        const int at = min(column + i, outputs - 1);
        if (gated) ups.values[i] += Widen(biases[outputs + at]);
        return sum + Widen(biases[at]);
      });
    }
    if (shaped) {
      // Unlike fminf, a comparison keeps a NaN.
      for_each([&](float x, int i) {
        ups.values[i] = (fabsf(ups[i]) > limit ? copysignf(limit, ups[i]) : ups[i]) + up_shift;
        x = x > limit ? limit : x;
        return x * Sigmoid<T>(sharpness * x);
      });
    } else if (activation == Activation::kSilu) {
      for_each([](float x, int) { return x * Sigmoid<T>(x); });
    } else if (activation == Activation::kGeluTanh) {
      // (1 + tanh(u)) / 2 is the sigmoid of 2u.
      for_each([](float x, int) {
        return x * Sigmoid<T>(1.5957691216F * fmaf(0.044715F * x * x, x, x));
      });
    } else if (activation == Activation::kRelu) {
      for_each([](float x, int) { return x < 0 ? 0 : x; });
    } else if (activation == Activation::kSquaredRelu) {
      for_each([](float x, int) { return x < 0 ? 0 : x * x; });
    } else if (activation == Activation::kGelu) {
      for_each([](float x, int) { return x * NormalBelow(x); });
    }
    for_each([&](float x, int i) { return scale * x * (gated ? ups[i] : 1.0F); });
    return sums;
  }

  __device__ __forceinline__ float operator()(int column, float sum, float up, int part = 0) const {
    return (*this)(column, Chunk<float, 1>{{sum}}, Chunk<float, 1>{{up}}, part)[0];
  }

  const T* bias;
  int outputs;
  Activation activation;
  bool gated;
  bool shaped;
  float scale;
  // Of the GateShape.
  float limit;
  float sharpness;
  float up_shift;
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
