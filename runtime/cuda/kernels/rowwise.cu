// The kernels that pass once over each token's row: activations and copies.
#include "runtime/cuda/kernels/chunk_grid.cuh"
#include "runtime/cuda/kernels/epilogue.cuh"
#include "runtime/cuda/kernels/held_row.cuh"

namespace chorus::cuda {
namespace {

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
__global__ void ActivateKernel(Rows<const T> products, Epilogue<T> epilogue, Rows<T> output) {
  AwaitEarlierKernels();
  const int at = FirstColumn<T>();
  const int left = epilogue.outputs - at;
  if (left <= 0) return;
  const T* row = products[blockIdx.x] + at;
  const auto sums = Chunk<T>::Load(row, left);
  const auto ups = epilogue.gated ? Chunk<T>::Load(row + epilogue.outputs, left) : sums;
  Narrow<T>(epilogue(at, Widen(sums), Widen(ups))).Store(output[blockIdx.x] + at, left);
}

// A RescaleOp as its kernel takes it.
template <typename T, typename Factor>
struct Rescaling {
  Rows<T> values;
  int columns;
  Rows<const Factor> factors;
  bool one_factor;
  const PlannedToken* tokens;  // null if nothing grows with the position
  float growth;
  int32_t period;
  float soft_cap;
};

template <typename T, typename Factor>
__global__ void RescaleKernel(Rescaling<T, Factor> op) {
  AwaitEarlierKernels();
  constexpr int kSize = Chunk<T>::kSize;
  const int at = FirstColumn<T>();
  const int left = op.columns - at;
  if (left <= 0) return;
  float of_row = op.one_factor ? Widen(*op.factors.data) : 1;
  if (op.tokens != nullptr) {
    const int32_t periods = op.tokens[blockIdx.x].position / op.period;
    of_row *= fmaf(op.growth, log1pf(static_cast<float>(periods)), 1);
  }
  T* row = op.values[blockIdx.x] + at;
  auto values = Widen(Chunk<T>::Load(row, left));
  if (op.factors.data != nullptr && !op.one_factor) {
    const auto factors = Chunk<Factor, kSize>::Load(op.factors[blockIdx.x] + at, left);
#pragma unroll
    for (int i = 0; i < kSize; ++i) values.values[i] *= factors[i];
  }
#pragma unroll
  for (float& value : values.values) {
    value *= of_row;
    if (op.soft_cap > 0) value = op.soft_cap * tanhf(value / op.soft_cap);
  }
  Narrow<T>(values).Store(row, left);
}

template <typename T, typename Factor>
cudaError_t LaunchRescale(Queue queue, const RescaleOp& op) {
  const Rescaling<T, Factor> rescaling{
      .values = Rows<T>(op.values),
      .columns = static_cast<int>(op.values.columns),
      .factors = Rows<const Factor>(op.factors),
      .one_factor = op.factors && op.factors.rows * op.factors.columns == 1,
      .tokens = op.growth != 0 ? op.tokens.data() : nullptr,
      .growth = op.growth,
      .period = op.period,
      .soft_cap = op.soft_cap};
  return Launch(queue, ChunkGrid<T>(op.values.rows, op.values.columns), RescaleKernel<T, Factor>,
                rescaling);
}

constexpr int kHeldActivations = 4;

// A block takes a whole row, as its scale depends on all of that. There is no bias.
template <typename T>
__global__ void __launch_bounds__(kMaxBlockThreads)
    ActivateToFp8Kernel(Rows<const T> products, Epilogue<T> epilogue, Rows<T> output,
                        Fp8Rows copy) {
  AwaitEarlierKernels();
  epilogue.bias = nullptr;  // so that the compiler saves the registers
  using Row = HeldRow<T, kHeldActivations>;
  Row values(products[blockIdx.x], epilogue.outputs);
  const Row ups(epilogue.gated ? products[blockIdx.x] + epilogue.outputs : nullptr,
                epilogue.outputs);
  values.ForEach([&](int i, int at) { values.Set(i, epilogue(at, values[i], ups[i])); });
  values.Store(output[blockIdx.x]);
  values.CopyToFp8(copy);
}

template <typename T>
__global__ void __launch_bounds__(kMaxBlockThreads)
    QuantizeRowsKernel(Rows<const T> rows, int columns, Fp8Rows copy) {
  AwaitEarlierKernels();
  const float scale =
      QuantizeRow(rows[blockIdx.x], columns, copy.codes + int64_t{blockIdx.x} * columns);
  if (threadIdx.x == 0) copy.scales[blockIdx.x] = scale;
}

// Only the device knows how many routes there are, so a block takes every gridDim.x-th.
template <typename T>
__global__ void __launch_bounds__(kMaxBlockThreads)
    QuantizeRoutedRowsKernel(Rows<const T> rows, int columns, SortedRoutes sorted, Fp8Rows copy) {
  AwaitEarlierKernels();
  for (int i = blockIdx.x, end = sorted.offsets.back(); i < end; i += gridDim.x) {
    const int64_t row = sorted.order[i];
    const float scale = QuantizeRow(rows[row], columns, copy.codes + row * columns);
    if (threadIdx.x == 0) copy.scales[row] = scale;
  }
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

}  // namespace

cudaError_t Rescale(Queue queue, const RescaleOp& op) {
  return WithType(op.values.dtype, [&]<typename T>(T) {
    return WithType(op.factors.dtype,
                    [&]<typename Factor>(Factor) { return LaunchRescale<T, Factor>(queue, op); });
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
  if (copy.codes != nullptr && !op.bias &&
      CanHold(products.Columns({0, op.output.columns}), kHeldActivations) &&
      HasAlignedRows(op.output)) {
    return WithHalfType(products.dtype, [&]<typename T>(T) {
      return Launch(queue, HoldingGrid(op.output, kHeldActivations), ActivateToFp8Kernel<T>,
                    Rows<const T>(products), Epilogue<T>(op), Rows<T>(op.output), copy);
    });
  }
  const cudaError_t error = WithType(products.dtype, [&]<typename T>(T) {
    return Launch(queue, ChunkGrid<T>(op.output.rows, op.output.columns), ActivateKernel<T>,
                  Rows<const T>(products), Epilogue<T>(op), Rows<T>(op.output));
  });
  if (error != cudaSuccess || copy.codes == nullptr) return error;
  return QuantizeRows(queue, op.output, copy);
}

cudaError_t QuantizeRows(Queue queue, const Tensor& rows, Fp8Rows copy) {
  return WithHalfType(rows.dtype, [&]<typename T>(T) {
    return Launch(queue, HoldingGrid(rows, /*held=*/2), QuantizeRowsKernel<T>, Rows<const T>(rows),
                  static_cast<int>(rows.columns), copy);
  });
}

cudaError_t QuantizeRoutedRows(Queue queue, const ExpertLinearOp& op, Fp8Rows copy) {
  if (op.routes_per_input > 1) return QuantizeRows(queue, op.input, copy);
  constexpr int64_t kBlocksPerMultiprocessor = 32;
  Grid grid = HoldingGrid(op.input, /*held=*/2);
  grid.width = std::min(grid.width, kBlocksPerMultiprocessor * queue.multiprocessors);
  return WithHalfType(op.input.dtype, [&]<typename T>(T) {
    return Launch(queue, grid, QuantizeRoutedRowsKernel<T>, Rows<const T>(op.input),
                  static_cast<int>(op.input.columns), op.sorted, copy);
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
