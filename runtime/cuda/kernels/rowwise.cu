// The kernels that pass once over each token's row: norms, activations and copies.
#include "runtime/cuda/kernels/chunk_grid.cuh"
#include "runtime/cuda/kernels/epilogue.cuh"
#include "runtime/cuda/kernels/fp8_inputs.cuh"
#include "runtime/cuda/kernels/ptx.cuh"
#include "runtime/cuda/kernels/reduce.cuh"

namespace chorus::cuda {
namespace {

using WarpSums = float[kMaxBlockWarps];

// The whole block calls it for its row, as QuantizeRow.
template <typename T>
__device__ __forceinline__ void CopyToFp8(const T* row, int columns, Fp8Rows copy) {
  const float scale = QuantizeRow(row, columns, copy.codes + int64_t{blockIdx.x} * columns);
  if (threadIdx.x == 0) copy.scales[blockIdx.x] = scale;
}

// A block takes a row. A thread reads back only the chunks that it wrote.
template <typename T>
__global__ void __launch_bounds__(kMaxBlockThreads)
    AddNormKernel(Rows<T> residuals, Rows<const T> deltas, float delta_scale, const T* weight,
                  float weight_shift, const T* bias, bool centered, float epsilon, int columns,
                  Rows<T> output, Fp8Rows copy) {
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
    const auto weights = Chunk<T>::Load(weight + at, columns - at);
    const auto biases = bias != nullptr ? Chunk<T>::Load(bias + at, columns - at) : Chunk<T>{};
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      values.Set(i, fmaf((values[i] - mean) * scale, weights[i] + weight_shift, biases[i]));
    }
    values.Store(output[blockIdx.x] + at, columns - at);
  }
  if constexpr (sizeof(T) == 2) {
    if (copy.codes != nullptr) CopyToFp8(output[blockIdx.x], columns, copy);
  }
}

// A block takes one group of a row.
template <typename T>
__global__ void __launch_bounds__(kMaxBlockThreads)
    GatedNormKernel(Rows<const T> input, int group, const T* weight, int weight_columns,
                    float weight_shift, float epsilon, Rows<const T> gates, bool silu_gate,
                    Rows<T> output) {
  AwaitEarlierKernels();
  constexpr int kSize = Chunk<T>::kSize;
  const int start = blockIdx.y * group;
  const T* from = input[blockIdx.x] + start;
  const int first = threadIdx.x * kSize;
  const int step = blockDim.x * kSize;

  float scale = 1;
  if (weight != nullptr) {
    float squares = 0;
    for (int at = first; at < group; at += step) {
      const auto values = Chunk<T>::Load(from + at, group - at);
#pragma unroll
      for (int i = 0; i < kSize; ++i) squares = fmaf(values[i], values[i], squares);
    }
    scale = 1 / sqrtf(ReduceBlock(squares, Sum(), SharedMemory<WarpSums>()) / group + epsilon);
  }

  for (int at = first; at < group; at += step) {
    const int left = group - at;
    auto values = Chunk<T>::Load(from + at, left);
    const auto weights =
        weight != nullptr ? Chunk<T>::Load(weight + start % weight_columns + at, left) : values;
    const auto gate =
        gates.data != nullptr ? Chunk<T>::Load(gates[blockIdx.x] + start + at, left) : values;
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      float value = values[i];
      if (weight != nullptr) value = value * scale * (weights[i] + weight_shift);
      if (gates.data != nullptr) value *= (silu_gate ? gate[i] : 1) * Sigmoid(gate[i]);
      values.Set(i, value);
    }
    values.Store(output[blockIdx.x] + start + at, left);
  }
}

// Each head starts a new chunk.
template <typename T>
__global__ void CopyHeadsKernel(Rows<const T> from, int from_step, int heads, int size, Rows<T> to,
                                int to_step) {
  AwaitEarlierKernels();
  const auto padded = static_cast<int>(RoundUp(size, Chunk<T>::kSize));
  const int head = FirstColumn<T>() / padded;
  const int at = FirstColumn<T>() % padded;
  if (head >= heads) return;
  Chunk<T>::Load(from[blockIdx.x] + head * from_step + at, size - at)
      .Store(to[blockIdx.x] + head * to_step + at, size - at);
}

template <typename T>
__device__ __forceinline__ void ActivateChunk(Rows<const T> products, const Epilogue<T>& epilogue,
                                              int at, Rows<T> output) {
  const int left = epilogue.outputs - at;
  const T* sums = products[blockIdx.x] + at;
  auto values = Chunk<T>::Load(sums, left);
  const auto ups = epilogue.gated ? Chunk<T>::Load(sums + epilogue.outputs, left) : values;
#pragma unroll
  for (int i = 0; i < Chunk<T>::kSize; ++i) values.Set(i, epilogue(at + i, values[i], ups[i]));
  values.Store(output[blockIdx.x] + at, left);
}

template <typename T>
__global__ void ActivateKernel(Rows<const T> products, Epilogue<T> epilogue, Rows<T> output) {
  AwaitEarlierKernels();
  const int at = FirstColumn<T>();
  if (at < epilogue.outputs) ActivateChunk(products, epilogue, at, output);
}

// A block takes a whole row, as its scale depends on all of that.
template <typename T>
__global__ void __launch_bounds__(kMaxBlockThreads)
    ActivateToFp8Kernel(Rows<const T> products, Epilogue<T> epilogue, Rows<T> output,
                        Fp8Rows copy) {
  AwaitEarlierKernels();
  constexpr int kSize = Chunk<T>::kSize;
  for (int at = threadIdx.x * kSize; at < epilogue.outputs; at += blockDim.x * kSize) {
    ActivateChunk(products, epilogue, at, output);
  }
  CopyToFp8(output[blockIdx.x], epilogue.outputs, copy);
}

template <typename T>
__global__ void __launch_bounds__(kMaxBlockThreads)
    QuantizeRowsKernel(Rows<const T> rows, int columns, Fp8Rows copy) {
  AwaitEarlierKernels();
  CopyToFp8(rows[blockIdx.x], columns, copy);
}

// The grid's height has the groups. Along its width come the weight's rows, and then the tokens.
__global__ void SpreadScalesKernel(QuantizedRows weight, float* weight_scales,
                                   std::span<const float> of_tokens, float* input_scales) {
  AwaitEarlierKernels();
  const int64_t group = blockIdx.y;
  const int64_t row = blockIdx.x * blockDim.x + threadIdx.x;
  const int64_t token = row - weight.rows;
  const auto tokens = static_cast<int64_t>(of_tokens.size());
  if (token < 0) {
    weight_scales[group * weight.rows + row] =
        weight.row_scales[row] *
        ScaleValue(weight.format.scale, weight.group_scales, row * weight.format.groups + group);
  } else if (token < tokens) {
    input_scales[group * tokens + token] = of_tokens[token];
  }
}

template <typename T>
__global__ void JoinSharesKernel(Rows<const T> shares, SplitAxis axis, int ranks, Rows<T> whole) {
  AwaitEarlierKernels();
  const int rows = gridDim.x / ranks;
  const Range columns = axis.ShareOf(blockIdx.x / rows, ranks);
  const int at = FirstColumn<T>();
  const int64_t left = columns.size() - at;
  if (left <= 0) return;
  Chunk<T>::Load(shares[blockIdx.x] + at, left)
      .Store(whole[blockIdx.x % rows] + columns.begin + at, left);
}

template <typename T>
__global__ void GatherRowsKernel(Rows<const T> from, const LogitsRequest* requests, int columns,
                                 Rows<T> to) {
  AwaitEarlierKernels();
  const int at = FirstColumn<T>();
  if (at >= columns) return;
  Chunk<T>::Load(from[requests[blockIdx.x].token_index] + at, columns - at)
      .Store(to[blockIdx.x] + at, columns - at);
}

template <typename T>
Grid WholeRowGrid(const Tensor& rows) {
  return {rows.rows, ThreadsFor(rows.columns / Chunk<T>::kSize), kQuantizeRowSharedBytes};
}

}  // namespace

cudaError_t AddNorm(Queue queue, const AddNormOp& op, Fp8Rows copy) {
  return WithType(op.residual.dtype, [&]<typename T>(T) {
    const auto columns = static_cast<int>(op.residual.columns);
    const Grid grid{op.residual.rows, ThreadsFor(CeilDiv(columns, Chunk<T>::kSize)),
                    sizeof(WarpSums)};
    return Launch(queue, grid, AddNormKernel<T>, Rows<T>(op.residual), Rows<const T>(op.delta),
                  op.delta_scale, op.norm.weight.row<const T>(0), op.norm.weight_shift,
                  op.norm.bias.row<const T>(0), op.norm.centered, op.norm.epsilon, columns,
                  Rows<T>(op.output), copy);
  });
}

cudaError_t GatedNorm(Queue queue, const GatedNormOp& op) {
  return WithType(op.values.dtype, [&]<typename T>(T) {
    const auto group = static_cast<int>(op.group > 0 ? op.group : op.values.columns);
    const Grid grid{op.values.rows, ThreadsFor(CeilDiv(group, Chunk<T>::kSize)), sizeof(WarpSums),
                    op.values.columns / group};
    return Launch(queue, grid, GatedNormKernel<T>, Rows<const T>(op.values), group,
                  op.norm.weight.row<const T>(0), static_cast<int>(op.norm.weight.columns),
                  op.norm.weight_shift, op.norm.epsilon, Rows<const T>(op.gate), op.silu_gate,
                  Rows<T>(op.output));
  });
}

cudaError_t CopyHeads(Queue queue, const CopyHeadsOp& op) {
  return WithType(op.to.dtype, [&]<typename T>(T) {
    return Launch(queue, ChunkGrid<T>(op.to.rows, op.heads * RoundUp(op.size, Chunk<T>::kSize)),
                  CopyHeadsKernel<T>, Rows<const T>(op.from), static_cast<int>(op.from_step),
                  static_cast<int>(op.heads), static_cast<int>(op.size), Rows<T>(op.to),
                  static_cast<int>(op.to_step));
  });
}

cudaError_t Activate(Queue queue, const Tensor& products, const LinearOp& op, Fp8Rows copy) {
  if (copy.codes != nullptr) {
    return WithHalfType(products.dtype, [&]<typename T>(T) {
      return Launch(queue, WholeRowGrid<T>(op.output), ActivateToFp8Kernel<T>,
                    Rows<const T>(products), Epilogue<T>(op), Rows<T>(op.output), copy);
    });
  }
  return WithType(products.dtype, [&]<typename T>(T) {
    return Launch(queue, ChunkGrid<T>(op.output.rows, op.output.columns), ActivateKernel<T>,
                  Rows<const T>(products), Epilogue<T>(op), Rows<T>(op.output));
  });
}

cudaError_t QuantizeRows(Queue queue, const Tensor& rows, Fp8Rows copy) {
  return WithHalfType(rows.dtype, [&]<typename T>(T) {
    return Launch(queue, WholeRowGrid<T>(rows), QuantizeRowsKernel<T>, Rows<const T>(rows),
                  static_cast<int>(rows.columns), copy);
  });
}

cudaError_t SpreadScales(Queue queue, const Matrix& weight, float* weight_scales,
                         std::span<const float> of_tokens, float* input_scales) {
  const Grid grid{.width = CeilDiv(weight.rows + std::ssize(of_tokens), kPieceThreads),
                  .threads = kPieceThreads,
                  .height = weight.format.groups};
  return Launch(queue, grid, SpreadScalesKernel, CodesOf(weight), weight_scales, of_tokens,
                input_scales);
}

cudaError_t JoinShares(Queue queue, const JoinSharesOp& op) {
  return WithType(op.whole.dtype, [&]<typename T>(T) {
    return Launch(queue, ChunkGrid<T>(op.shares.rows, op.shares.columns), JoinSharesKernel<T>,
                  Rows<const T>(op.shares), op.axis, op.ranks, Rows<T>(op.whole));
  });
}

cudaError_t GatherRows(Queue queue, const Tensor& from, std::span<const LogitsRequest> requests,
                       const Tensor& to) {
  return WithType(from.dtype, [&]<typename T>(T) {
    return Launch(queue, ChunkGrid<T>(std::ssize(requests), from.columns), GatherRowsKernel<T>,
                  Rows<const T>(from), requests.data(), static_cast<int>(from.columns),
                  Rows<T>(to));
  });
}

}  // namespace chorus::cuda
