// A product that only has to read its weight quickly. A block takes 8 or 16 rows, and its warps
// share out the columns. They load the weight straight into registers, where tensor cores take it.
#include "runtime/cuda/kernels/few_token_product.cuh"
#include "runtime/cuda/kernels/product_tiles.cuh"

namespace chorus::cuda {
namespace {

constexpr int kEight = 8;  // tensor cores take the rows and the tokens in eights
constexpr int kMostTokens = 2 * kEight;
constexpr int kWarps = 8;
constexpr int kResidentBlocks = 3;  // on a multiprocessor, with up to eight tokens
constexpr int kStripColumns = 64;

// A warp's operands for a strip of columns. Eight lanes load a row's whole cache line, as loads of
// half a line get 7% less from an H100's memory. But tensor cores take a row from only four lanes.
// So each half of a line counts as a row, and is multiplied by both halves of the inputs, of which
// one product is then dropped.
template <typename T, int kRowEights, int kTokenEights>
struct Strip {
  using Rows = const T* const[kRowEights][2];  // a lane's: one in each four
  using Tokens = const T* const[kTokenEights];
  using Sums = float[kRowEights][kTokenEights][2][4];  // for each half of the inputs

  // Chunks past the end repeat the last, and meet inputs of zero.
  __device__ __forceinline__ void Load(const Rows& rows, const Tokens& tokens, int first,
                                       int depth) {
    const int column = min(first + Lane() % 8 * kChunkValues, depth - kChunkValues);
#pragma unroll
    for (int r = 0; r < 2 * kRowEights; ++r)
      LoadOnce(weights[r / 2][r % 2], rows[r / 2][r % 2] + column);
#pragma unroll
    for (int i = 0; i < 2 * kTokenEights; ++i) {
      const int at = first + (i % 2 * 4 + Lane() % 4) * kChunkValues;
      const bool exists = tokens[i / 2] != nullptr && at < depth;
      inputs[i / 2][i % 2] = exists ? *reinterpret_cast<const uint4*>(tokens[i / 2] + at) : uint4{};
    }
  }

  __device__ __forceinline__ void AddTo(Sums& sums) const {
#pragma unroll
    for (int r = 0; r < kRowEights; ++r) {
      const auto& [upper, lower] = weights[r];
#pragma unroll
      for (int i = 0; i < 2 * kTokenEights; ++i) {
        MultiplyChunks<T>(sums[r][i / 2][i % 2], {upper[0], upper[1], upper[2], upper[3]},
                          {lower[0], lower[1], lower[2], lower[3]}, inputs[i / 2][i % 2]);
      }
    }
  }

  uint32_t weights[kRowEights][2][4];
  uint4 inputs[kTokenEights][2];
};

// By warp, half of a line, token and row.
using PartialSums = float[kWarps * 2][kMostTokens][2 * kEight];

// The first blocks may start while the kernels before them, which hardly use the memory, still run.
struct Prefetches {
  unsigned blocks = 0;
  int row_bytes = 0;
};

// The whole block calls it. A thread takes one output.
template <int kRows, typename T>
__device__ __forceinline__ void StoreTotals(const Product<T>& product, int tokens) {
  const int token = threadIdx.x / kRows;
  const int row = threadIdx.x % kRows;
  const int column = OutputColumn(product, blockIdx.x * kRows + row);
  const bool gated = product.epilogue.gated;
  if (token >= tokens || column >= product.epilogue.outputs || (gated && row >= kEight)) return;
  float sum = 0;
  float up = 0;
#pragma unroll
  for (const auto& partial : SharedMemory<PartialSums>()) {
    sum += partial[token][row];
    if (kRows > kEight) up += partial[token][row | kEight];
  }
  const float value = product.epilogue(column, sum, up);
  const int64_t at = token * product.output.stride + column;
  if (product.float_output) {
    reinterpret_cast<float*>(product.output.data)[at] = value;
  } else {
    product.output.data[at] = Narrow<T>(value);
  }
}

template <typename T, int kRowEights, int kTokenEights>
__global__ void __launch_bounds__(kWarps* kWarpLanes, kTokenEights == 1 ? kResidentBlocks : 2)
    FewTokenProductKernel(Product<T> product, int tokens, Prefetches prefetches) {
  constexpr int kRows = kRowEights * kEight;
  constexpr int kStep = kWarps * kStripColumns;
  constexpr int kAhead = 2 / kRowEights;  // strips that a warp loads at a time
  using Operands = Strip<T, kRowEights, kTokenEights>;
  const int depth = product.depth;
  const int steps = (depth + kStep - 1) / kStep;
  const auto row_at = [&](int in_block) {
    return product.weight[max(WeightRow(product, blockIdx.x * kRows + in_block), 0)];
  };
  if (blockIdx.x < prefetches.blocks && threadIdx.x < kRows)
    Prefetch(row_at(threadIdx.x), prefetches.row_bytes);
  const T* rows[kRowEights][2];
#pragma unroll
  for (int r = 0; r < 2 * kRowEights; ++r) rows[r / 2][r % 2] = row_at(4 * r + Lane() / 8);
  const T* inputs[kTokenEights];
#pragma unroll
  for (int t = 0; t < kTokenEights; ++t) {
    const int token = t * kEight + Lane() / 4;
    inputs[t] = token < tokens ? product.input[token] : nullptr;
  }
  AwaitEarlierKernels(/*let_next_start=*/false);

  int first = Warp() * kStripColumns;
  const auto load_next = [&](Operands& strip) {
    strip.Load(rows, inputs, first, depth);
    first += kStep;
  };
  Operands strips[kAhead] = {};
#pragma unroll
  for (int i = 0; i < kAhead; ++i) {
    if (i < steps) load_next(strips[i]);
  }
  typename Operands::Sums sums = {};
  int left = steps - kAhead;  // to load
#pragma unroll 1
  for (; left >= kAhead; left -= kAhead) {
#pragma unroll
    for (Operands& strip : strips) {
      strip.AddTo(sums);
      load_next(strip);
    }
  }
#pragma unroll
  for (int i = 0; i < kAhead - 1; ++i) {
    if (i >= left) break;
    strips[i].AddTo(sums);
    load_next(strips[i]);
  }
  // Not sooner, or the next product's prefetches would only take the place of these loads.
  LetNextKernelStart();
#pragma unroll
  for (const Operands& strip : strips) strip.AddTo(sums);

  const int half = Lane() / 4 % 2;
  auto& partial = SharedMemory<PartialSums>()[2 * Warp() + half];
#pragma unroll
  for (int r = 0; r < kRowEights; ++r) {
#pragma unroll
    for (int t = 0; t < kTokenEights; ++t) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        partial[t * kEight + SumColumn() + i % 2][r * kEight + i / 2 * 4 + Lane() / 8] =
            half == 0 ? sums[r][t][0][i] : sums[r][t][1][i];
      }
    }
  }
  __syncthreads();
  StoreTotals<kRows>(product, tokens);
}

Prefetches PlanPrefetches(Queue queue, int64_t row_bytes, int64_t blocks, int rows) {
  // About what an H100 reads during a norm. More would delay the loads of those kernels.
  constexpr int64_t kBytes = 6 << 20;
  if (!queue.early_launch) return {};
  const int64_t early = std::min<int64_t>(blocks, kResidentBlocks * queue.multiprocessors);
  return {static_cast<unsigned>(early),
          static_cast<int>(std::min(row_bytes, RoundUp(kBytes / (early * rows), 128)))};
}

template <typename T, int kRowEights>
cudaError_t LaunchRows(Queue queue, const LinearOp& op) {
  constexpr int kRows = kRowEights * kEight;
  const Matrix& weight = *op.weight;
  const int64_t blocks = RowTiles(weight, kRows);
  if (blocks == 0) return cudaSuccess;
  const auto tokens = static_cast<int>(op.input.rows);
  const auto kernel = tokens <= kEight ? FewTokenProductKernel<T, kRowEights, 1>
                                       : FewTokenProductKernel<T, kRowEights, 2>;
  return Launch(queue, {blocks, kWarps * kWarpLanes, sizeof(PartialSums)}, kernel, Product<T>(op),
                tokens, PlanPrefetches(queue, weight.columns * sizeof(T), blocks, kRows));
}

}  // namespace

bool FitsFewTokenProduct(const LinearOp& op) {
  return op.input.rows <= kMostTokens && op.input.columns % kChunkValues == 0;
}

// A weight with few rows gets blocks of 8. With half as many blocks, the multiprocessors that got
// one more than the others would keep them all waiting.
cudaError_t FewTokenProduct(Queue queue, const LinearOp& op) {
  const bool few_rows = op.weight->rows < 4 * kEight * queue.multiprocessors;
  return WithHalfType(op.weight->dtype, [&]<typename T>(T) {
    return few_rows && !op.weight->gated ? LaunchRows<T, 1>(queue, op)
                                         : LaunchRows<T, 2>(queue, op);
  });
}

}  // namespace chorus::cuda
