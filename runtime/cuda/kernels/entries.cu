// Makes the entries of sparse attention, and puts them in their cache. A block takes a token.
#include "runtime/cuda/kernels/elements.cuh"
#include "runtime/cuda/kernels/reduce.cuh"
#include "runtime/cuda/kernels/sparse_kernels.h"

namespace chorus::cuda {
namespace {

constexpr int kThreads = 256;  // changing it changes the bytes

template <typename T>
__device__ __forceinline__ void RotatePair(float cos, float sin, float first, float second,
                                           T& to_first, T& to_second) {
  to_first = Narrow<T>(fmaf(-second, sin, first * cos));
  to_second = Narrow<T>(fmaf(first, sin, second * cos));
}

template <typename T>
__global__ void __launch_bounds__(kThreads)
    RotateKernel(Rows<T> values, int heads, int head_step, Rows<const float> table, int pairs,
                 bool interleaved, bool backwards) {
  AwaitEarlierKernels();
  for (int at = threadIdx.x; at < heads * pairs; at += blockDim.x) {
    const int pair = at % pairs;
    T* first = values[blockIdx.x] + at / pairs * head_step + (interleaved ? 2 * pair : pair);
    T* second = first + (interleaved ? 1 : pairs);
    const float sin = table[blockIdx.x][pairs + pair];
    RotatePair(table[blockIdx.x][pair], backwards ? -sin : sin, Widen(*first), Widen(*second),
               *first, *second);
  }
}

// cosf and sinf would need local memory for large angles. In fp64, it is exact enough to take off
// the whole turns, and to sum the two series.
__device__ __forceinline__ float2 CosineAndSine(float angle) {
  constexpr double kTurn = 2 * std::numbers::pi;
  const double rest = angle - kTurn * rint(angle * (1 / kTurn));
  double cos = 1;
  double sin = 1;
#pragma unroll
  for (int power = 22; power > 0; power -= 2) {
    cos = 1 - cos * (rest * rest) * (1.0 / (power * (power - 1)));
    sin = 1 - sin * (rest * rest) * (1.0 / (power * (power + 1)));
  }
  return {static_cast<float>(cos), static_cast<float>(sin * rest)};
}

struct LargestBits {
  uint32_t warp_values[kMaxBlockWarps];
};

template <typename T>
__global__ void __launch_bounds__(kThreads)
    StoreEntriesKernel(const PlannedToken* tokens, Rows<const T> rows, EntryTable table) {
  AwaitEarlierKernels();
  const PlannedToken token = tokens[blockIdx.x];
  const EntryCache& cache = table.cache();
  if (!cache.EndsEntry(token.position)) return;
  const T* row = rows[blockIdx.x];
  std::byte* entry = table.At(token.seat, token.position / cache.rate);
  if (cache.code == CodeType::kNone) {
    for (int i = threadIdx.x; i < cache.dim; i += blockDim.x)
      reinterpret_cast<T*>(entry)[i] = row[i];
    return;
  }
  for (int part = 0; part < kCacheScales; ++part) {
    const int begin = part == 0 ? 0 : cache.rotated_from;
    const int end = part == 0 ? cache.rotated_from : cache.dim;
    uint32_t most = 0;  // as bits, of which a NaN has the largest
    for (int i = begin + threadIdx.x; i < end; i += blockDim.x)
      most = max(most, __float_as_uint(fabsf(Widen(row[i]))));
    most = ReduceBlock(most, Maximum(), SharedMemory<LargestBits>().warp_values);
    const float scale = CacheScale(cache.code, __uint_as_float(most));
    if (threadIdx.x == 0) table.Scales(entry)[part] = scale;
    for (int i = begin + threadIdx.x; i < end; i += blockDim.x)
      entry[i] = static_cast<std::byte>(ToCacheCode(cache.code, Widen(row[i]), 1 / scale));
  }
}

struct PooledRow {
  float values[kMaxHeadDim];
  float warp_values[kMaxBlockWarps];
};

// One dimension of the group that `token` ends.
template <typename T>
__device__ __forceinline__ float Pool(const CompressOp& op, const EntryTable& inputs,
                                      const float* bias, const PlannedToken& token, int dim) {
  const int width = op.inputs.dim / 2;
  float maximum = -INFINITY;
  float total = 0;
  float sum = 0;
  for (int at = op.FirstPooled(token.position); at <= token.position; ++at) {
    const int column = op.ValuesAt(at, token.position) + dim;
    const T* input = reinterpret_cast<const T*>(inputs.At(token.seat, at)) + column;
    const float logit = Widen(input[width]) + bias[at % op.rate * width + column];
    const float raised = fmaxf(maximum, logit);
    const float fade = expf(maximum - raised);
    const float weight = expf(logit - raised);
    maximum = raised;
    total = fmaf(total, fade, weight);
    sum = fmaf(sum, fade, weight * Widen(*input));
  }
  return sum / total;
}

template <typename T>
__global__ void __launch_bounds__(kThreads)
    CompressKernel(const PlannedToken* tokens, CompressOp op, EntryTable inputs, const float* bias,
                   const T* norm_weight, const float* frequencies, Rows<T> output) {
  AwaitEarlierKernels();
  auto& shared = SharedMemory<PooledRow>();
  const PlannedToken token = tokens[blockIdx.x];
  if ((token.position + 1) % op.rate != 0) return;
  const auto dim = static_cast<int>(op.output.columns);
  float squares = 0;
  for (int i = threadIdx.x; i < dim; i += kThreads) {
    const float value = shared.values[i] = Pool<T>(op, inputs, bias, token, i);
    squares = fmaf(value, value, squares);
  }
  const float scale =
      rsqrtf(ReduceBlock(squares, Sum(), shared.warp_values) / dim + op.norm.epsilon);
  const auto normalized = [&](int i) {
    return shared.values[i] * scale * (Widen(norm_weight[i]) + op.norm.weight_shift);
  };

  T* row = output[blockIdx.x];
  const auto pairs = static_cast<int>(op.frequencies.columns);
  const int plain = dim - 2 * pairs;
  for (int i = threadIdx.x; i < plain; i += kThreads) row[i] = Narrow<T>(normalized(i));
  for (int pair = threadIdx.x; pair < pairs; pair += kThreads) {
    // Rounded as in a RopeTableOp.
    const float angle = static_cast<float>(token.position + 1 - op.rate) * frequencies[pair];
    const float2 turn = CosineAndSine(angle);
    const int i = plain + 2 * pair;
    RotatePair(turn.x * op.rope_scale, turn.y * op.rope_scale, normalized(i), normalized(i + 1),
               row[i], row[i + 1]);
  }
}

}  // namespace

cudaError_t Rotate(Queue queue, const RotateOp& op) {
  const auto pairs = static_cast<int>(op.rope_table.columns / 2);
  return WithType(op.values.dtype, [&]<typename T>(T) {
    return Launch(queue, {op.values.rows, ThreadsFor(int64_t{op.heads} * pairs, kThreads)},
                  RotateKernel<T>, Rows<T>(op.values), op.heads, op.head_step,
                  Rows<const float>(op.rope_table), pairs, op.interleaved, op.backwards);
  });
}

cudaError_t StoreEntries(Queue queue, const Batch& batch, const StoreEntriesOp& op) {
  return WithType(op.cache.dtype, [&]<typename T>(T) {
    return Launch(queue,
                  {op.rows.rows, ThreadsFor(op.cache.dim / 4, kThreads), sizeof(LargestBits)},
                  StoreEntriesKernel<T>, batch.tokens.data(), Rows<const T>(op.rows),
                  EntryTable(batch, op.cache));
  });
}

cudaError_t Compress(Queue queue, const Batch& batch, const CompressOp& op) {
  return WithType(op.inputs.dtype, [&]<typename T>(T) {
    return Launch(queue, {op.output.rows, kThreads, sizeof(PooledRow)}, CompressKernel<T>,
                  batch.tokens.data(), op, EntryTable(batch, op.inputs),
                  op.logit_bias.row<const float>(0), op.norm.weight.row<const T>(0),
                  op.frequencies.row<const float>(0), Rows<T>(op.output));
  });
}

}  // namespace chorus::cuda
