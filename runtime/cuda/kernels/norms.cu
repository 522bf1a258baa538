// The norms of a token's row, and of groups within it. Each has a kernel for any operands, and a
// faster one for the usual ones that gives the same bits.

#include "runtime/cuda/kernels/chunk_grid.cuh"
#include "runtime/cuda/kernels/held_row.cuh"
#include "runtime/cuda/kernels/weight_shift.h"

namespace chorus::cuda {
namespace {

using WarpSums = float[kMaxBlockWarps];

constexpr int kHeld = 2;  // chunks to a thread; changing it changes the bytes

template <typename Values>
__device__ __forceinline__ float AddSquares(const Values& values, float squares) {
#pragma unroll
  for (int i = 0; i < Values::kSize; ++i) squares = fmaf(values[i], values[i], squares);
  return squares;
}

// A block takes a row. A thread reads back only the chunks that it wrote.
template <typename T>
__global__ void __launch_bounds__(kMaxBlockThreads)
    AddNormKernel(Rows<T> residuals, Rows<const T> deltas, float delta_scale, const T* weight,
                  float weight_shift, const T* bias, bool centered, float epsilon, int columns,
                  Rows<T> output) {
  AwaitEarlierKernels();
  constexpr int kSize = Chunk<T>::kSize;
  auto& warp_sums = SharedMemory<WarpSums>();
  T* residual = residuals[blockIdx.x];
  const int first = threadIdx.x * kSize;
  const int step = blockDim.x * kSize;

  float sum = 0;  // of the values if centered, else of their squares
  for (int at = first; at < columns; at += step) {
    auto values = Chunk<T>::Load(residual + at, columns - at);
    if (deltas.data != nullptr) {
      const auto delta = Chunk<T>::Load(deltas[blockIdx.x] + at, columns - at);
#pragma unroll
      for (int i = 0; i < kSize; ++i) values.Set(i, fmaf(delta[i], delta_scale, values[i]));
      values.Store(residual + at, columns - at);
    }
#pragma unroll
    for (int i = 0; i < kSize; ++i) sum = fmaf(values[i], centered ? 1.0F : values[i], sum);
  }
  if (output.data == nullptr) return;
  sum = ReduceBlock(sum, Sum(), warp_sums);

  float mean = 0;
  if (centered) {
    mean = sum / columns;
    sum = 0;
    for (int at = first; at < columns; at += step) {
      const auto values = Chunk<T>::Load(residual + at, columns - at);
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (at + i < columns) sum = fmaf(values[i] - mean, values[i] - mean, sum);
      }
    }
    sum = ReduceBlock(sum, Sum(), warp_sums);
  }

  const float scale = 1 / sqrtf(sum / columns + epsilon);
  for (int at = first; at < columns; at += step) {
    auto values = Chunk<T>::Load(residual + at, columns - at);
    const auto weights = weight != nullptr ? Chunk<T>::Load(weight + at, columns - at) : Chunk<T>{};
    const auto biases = bias != nullptr ? Chunk<T>::Load(bias + at, columns - at) : Chunk<T>{};
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      values.Set(i, fmaf((values[i] - mean) * scale, weights[i] + weight_shift, biases[i]));
    }
    values.Store(output[blockIdx.x] + at, columns - at);
  }
}

// For 16-bit rows that a block can hold, with neither a mean nor a bias.
template <typename T>
__global__ void __launch_bounds__(kMaxBlockThreads)
    AddRmsNormKernel(Rows<T> residuals, Rows<const T> deltas, float delta_scale, const T* weight,
                     float weight_shift, float epsilon, int columns, Rows<T> output, Fp8Rows copy) {
  LetNextKernelStart();  // the product after it fetches its weight meanwhile
  if (blockIdx.x == 0 && threadIdx.x == 0 && weight != nullptr)
    Prefetch(weight, columns * sizeof(T));
  AwaitEarlierKernels();
  constexpr int kSize = Chunk<T>::kSize;
  using Row = HeldRow<T, kHeld>;
  Row values(residuals[blockIdx.x], columns);
  const Row delta(deltas.data != nullptr ? deltas[blockIdx.x] : nullptr, columns);
  const Row weights(weight, columns);

  if (deltas.data != nullptr) {
    values.ForEach([&](int i, int) {
      auto sums = values[i];
#pragma unroll
      for (int k = 0; k < kSize; ++k) sums.Set(k, fmaf(delta[i][k], delta_scale, sums[k]));
      values.Set(i, sums);
    });
    values.Store(residuals[blockIdx.x]);
  }
  float squares = 0;
  values.ForEach([&](int i, int) { squares = AddSquares(values[i], squares); });
  squares = ReduceBlock(squares, Sum(), SharedMemory<WarpSums>());

  const float scale = 1 / sqrtf(squares / columns + epsilon);
  values.ForEach([&](int i, int) {
    auto normed = values[i];
#pragma unroll
    for (int k = 0; k < kSize; ++k) {
      normed.Set(k, fmaf(normed[k] * scale, weights[i][k] + weight_shift, 0.0F));
    }
    values.Set(i, normed);
  });
  values.Store(output[blockIdx.x]);
  if (copy.codes != nullptr) values.CopyToFp8(copy);
}

// A GatedNormOp as kernels take it.
template <typename T>
struct Gating {
  explicit Gating(const GatedNormOp& op)
      : input(op.values),
        group(static_cast<int>(op.group > 0 ? op.group : op.values.columns)),
        weight(op.norm.weight.row<const T>(0)),
        weight_columns(static_cast<int>(op.norm.weight.columns)),
        weight_shift(WeightShift(op.norm)),
        epsilon(op.norm.epsilon),
        gates(op.gate),
        normalizes(op.norm.normalizes()),
        silu_gate(op.silu_gate),
        output(op.output) {}

  __device__ __forceinline__ float ScaleFor(float squares) const {
    return 1 / sqrtf(squares / group + epsilon);
  }

  __device__ __forceinline__ Chunk<T> GateAt(int column, int left) const {
    return gates.data != nullptr ? Chunk<T>::Load(gates[blockIdx.x] + column, left) : Chunk<T>{};
  }

  // Writes the chunk from `column` on, of which `left` values exist.
  __device__ __forceinline__ void Finish(int column, int left, Chunk<T> values, Chunk<T> gate,
                                         float scale) const {
    auto wide = Widen(values);
    if (normalizes) {
      const auto weights =
          weight != nullptr ? Chunk<T>::Load(weight + column % weight_columns, left) : Chunk<T>{};
#pragma unroll
      for (int i = 0; i < wide.kSize; ++i)
        wide.Set(i, wide[i] * scale * (weights[i] + weight_shift));
    }
    if (gates.data != nullptr) {
#pragma unroll
      for (int i = 0; i < wide.kSize; ++i)
        wide.values[i] *= (silu_gate ? gate[i] : 1) * Sigmoid<T>(gate[i]);
    }
    Narrow<T>(wide).Store(output[blockIdx.x] + column, left);
  }

  Rows<const T> input;
  int group;
  const T* weight;
  int weight_columns;
  float weight_shift;
  float epsilon;
  Rows<const T> gates;
  bool normalizes;
  bool silu_gate;
  Rows<T> output;
};

// A block takes one group of a row.
template <typename T>
__global__ void __launch_bounds__(kMaxBlockThreads) GatedNormKernel(Gating<T> op) {
  AwaitEarlierKernels();
  const int start = blockIdx.y * op.group;
  const T* from = op.input[blockIdx.x] + start;
  const int first = threadIdx.x * Chunk<T>::kSize;
  const int step = blockDim.x * Chunk<T>::kSize;

  float squares = 0;
  for (int at = first; at < op.group; at += step) {
    squares = AddSquares(Chunk<T>::Load(from + at, op.group - at), squares);
  }
  const float scale = op.ScaleFor(ReduceBlock(squares, Sum(), SharedMemory<WarpSums>()));
  for (int at = first; at < op.group; at += step) {
    const int left = op.group - at;
    op.Finish(start + at, left, Chunk<T>::Load(from + at, left), op.GateAt(start + at, left),
              scale);
  }
}

// A thread takes a chunk, and adjacent `lanes` a group. Without a norm, groups don't matter.
template <typename T>
__global__ void __launch_bounds__(kPieceThreads)
    SmallGatedNormKernel(Gating<T> op, int columns, int lanes) {
  AwaitEarlierKernels();
  const int at = FirstColumn<T>();
  const int left = columns - at;
  const auto values = Chunk<T>::Load(op.input[blockIdx.x] + at, left);
  const auto gate = op.GateAt(at, left);
  const float squares = ReduceLanes(AddSquares(values, 0), Sum(), lanes);
  if (left > 0) op.Finish(at, left, values, gate, op.ScaleFor(squares));
}

}  // namespace

cudaError_t AddNorm(Queue queue, const AddNormOp& op, Fp8Rows copy) {
  const auto columns = static_cast<int>(op.residual.columns);
  const Grid grid = HoldingGrid(op.residual, kHeld);
  const NormWeights& norm = op.norm;
  if (op.residual.dtype != DType::kF32 && op.output && !norm.centered && !norm.bias &&
      CanHold(op.residual, kHeld) && HasAlignedRows(op.delta) && HasAlignedRows(norm.weight) &&
      HasAlignedRows(op.output)) {
    return WithHalfType(op.residual.dtype, [&]<typename T>(T) {
      return Launch(queue, grid, AddRmsNormKernel<T>, Rows<T>(op.residual), Rows<const T>(op.delta),
                    op.delta_scale, norm.weight.row<const T>(0), WeightShift(norm), norm.epsilon,
                    columns, Rows<T>(op.output), copy);
    });
  }
  const cudaError_t error = WithType(op.residual.dtype, [&]<typename T>(T) {
    return Launch(queue, grid, AddNormKernel<T>, Rows<T>(op.residual), Rows<const T>(op.delta),
                  op.delta_scale, norm.weight.row<const T>(0), WeightShift(norm),
                  norm.bias.row<const T>(0), norm.centered, norm.epsilon, columns,
                  Rows<T>(op.output));
  });
  if (error != cudaSuccess || copy.codes == nullptr) return error;
  return QuantizeRows(queue, op.output, copy);
}

cudaError_t GatedNorm(Queue queue, const GatedNormOp& op) {
  return WithType(op.values.dtype, [&]<typename T>(T) {
    const Gating<T> gating(op);
    const auto columns = static_cast<int>(op.values.columns);
    const int lanes = gating.normalizes ? CeilDiv(gating.group, Chunk<T>::kSize) : 1;
    const bool fills_lanes = gating.group % Chunk<T>::kSize == 0 && kWarpLanes % lanes == 0;
    if (!gating.normalizes || fills_lanes) {
      return Launch(queue, ChunkGrid<T>(op.values.rows, columns), SmallGatedNormKernel<T>, gating,
                    columns, lanes);
    }
    const Grid grid{op.values.rows, ThreadsFor(lanes), sizeof(WarpSums), columns / gating.group};
    return Launch(queue, grid, GatedNormKernel<T>, gating);
  });
}

}  // namespace chorus::cuda
