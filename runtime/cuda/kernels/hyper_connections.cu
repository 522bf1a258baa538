// Reads and writes a token's several residual streams.
#include "runtime/cuda/kernels/elements.cuh"
#include "runtime/cuda/kernels/reduce.cuh"
#include "runtime/cuda/kernels/sparse_kernels.h"

namespace chorus::cuda {
namespace {

constexpr int kMostThreads = 512;

template <typename T>
struct StreamReading {
  Rows<const T> streams;
  Rows<const float> logits;
  const float* scales;
  const float* bias;
  Rows<float> write_gates;
  Rows<T> output;
  int count;
  int size;  // of one stream
  float norm_epsilon;
  float epsilon;
  int column_rounds;

  __device__ float Logit(int gate, float inverse_rms) const {
    return logits[blockIdx.x][gate] * inverse_rms * scales[min(gate / count, 2)] + bias[gate];
  }
};

// A warp's lanes hold the matrix, kMostStreams to a row. Those past its size hold zeros.
template <typename T>
__device__ __forceinline__ void MakeWriteGates(const StreamReading<T>& op, float inverse_rms) {
  const int row = Lane() / kMostStreams;
  const int column = Lane() % kMostStreams;
  const int gate = op.count + row * op.count + column;
  const bool exists = row < op.count && column < op.count;
  const float logit = exists ? op.Logit(op.count + gate, inverse_rms) : -INFINITY;
  const float maximum = ReduceLanes<kMostStreams>(logit, Maximum());
  float value = exists ? expf(logit - maximum) : 0.0F;
  const auto divide_by = [&](float sum) { value = exists ? value / sum : 0.0F; };
  divide_by(ReduceLanes<kMostStreams>(value, Sum()));
  if (exists) value += op.epsilon;
  for (int round = 0; round < op.column_rounds; ++round) {
    if (round > 0) divide_by(ReduceLanes<kMostStreams>(value, Sum()) + op.epsilon);
    float sum = value;
#pragma unroll
    for (int distance = kMostStreams; distance < kMostStreams * kMostStreams; distance *= 2)
      sum += __shfl_xor_sync(kAllLanes, sum, distance);
    divide_by(sum + op.epsilon);
  }
  float* gates = op.write_gates[blockIdx.x];
  if (exists) gates[gate] = value;
  if (Lane() < op.count) gates[Lane()] = 2 * Sigmoid(op.Logit(op.count + Lane(), inverse_rms));
}

struct WarpSums {
  float values[kMaxBlockWarps];
};

// A block takes a token.
template <typename T>
__global__ void __launch_bounds__(kMostThreads, 2) ReadStreamsKernel(StreamReading<T> op) {
  AwaitEarlierKernels();
  constexpr int kSize = Chunk<T>::kSize;
  const T* streams = op.streams[blockIdx.x];
  const int all = op.count * op.size;
  float squares = 0;
  for (int at = threadIdx.x * kSize; at < all; at += blockDim.x * kSize) {
    const auto values = Chunk<T>::Load(streams + at, all - at);
#pragma unroll
    for (int i = 0; i < kSize; ++i) squares = fmaf(values[i], values[i], squares);
  }
  const float inverse_rms =
      rsqrtf(ReduceBlock(squares, Sum(), SharedMemory<WarpSums>().values) / all + op.norm_epsilon);

  for (int at = threadIdx.x * kSize; at < op.size; at += blockDim.x * kSize) {
    Chunk<float, kSize> sums{};
    for (int stream = 0; stream < op.count; ++stream) {
      const float gate = Sigmoid(op.Logit(stream, inverse_rms)) + op.epsilon;
      const auto values = Chunk<T>::Load(streams + stream * op.size + at, op.size - at);
#pragma unroll
      for (int i = 0; i < kSize; ++i) sums.values[i] = fmaf(gate, values[i], sums[i]);
    }
    Narrow<T>(sums).Store(op.output[blockIdx.x] + at, op.size - at);
  }
  if (Warp() == 0 && op.write_gates.data != nullptr) MakeWriteGates(op, inverse_rms);
}

// A block takes a token, and a thread the same columns of all streams.
template <typename T>
__global__ void __launch_bounds__(kMostThreads)
    WriteStreamsKernel(Rows<T> all_streams, int count, int size, Rows<const float> all_gates,
                       Rows<const T> deltas) {
  AwaitEarlierKernels();
  constexpr int kSize = Chunk<T>::kSize;
  const float* gates = all_gates[blockIdx.x];
  for (int at = threadIdx.x * kSize; at < size; at += blockDim.x * kSize) {
    T* streams = all_streams[blockIdx.x] + at;
    const auto delta = Chunk<T>::Load(deltas[blockIdx.x] + at, size - at);
    Chunk<T> before[kMostStreams];
#pragma unroll
    for (int from = 0; from < kMostStreams; ++from)
      before[from] = from < count ? Chunk<T>::Load(streams + from * size, size - at) : Chunk<T>{};
    for (int to = 0; to < count; ++to) {
      Chunk<float, kSize> sums;
#pragma unroll
      for (int i = 0; i < kSize; ++i) sums.values[i] = gates[to] * delta[i];
#pragma unroll
      for (int from = 0; from < kMostStreams; ++from) {
        const float share = from < count ? gates[count + from * count + to] : 0.0F;
#pragma unroll
        for (int i = 0; i < kSize; ++i) sums.values[i] = fmaf(share, before[from][i], sums[i]);
      }
      Narrow<T>(sums).Store(streams + to * size, size - at);
    }
  }
}

template <typename T>
int ThreadsForStream(int64_t size) {
  return ThreadsFor(CeilDiv(size, Chunk<T>::kSize), kMostThreads);
}

}  // namespace

cudaError_t ReadStreams(Queue queue, const ReadStreamsOp& op) {
  const auto size = static_cast<int>(op.output.columns);
  return WithType(op.streams.dtype, [&]<typename T>(T) {
    const StreamReading<T> reading{Rows<const T>(op.streams),
                                   Rows<const float>(op.logits),
                                   op.scales.row(0),
                                   op.bias.row(0),
                                   Rows<float>(op.write_gates),
                                   Rows<T>(op.output),
                                   op.count,
                                   size,
                                   op.norm_epsilon,
                                   op.epsilon,
                                   op.column_rounds};
    return Launch(queue, {op.streams.rows, ThreadsForStream<T>(size), sizeof(WarpSums)},
                  ReadStreamsKernel<T>, reading);
  });
}

cudaError_t WriteStreams(Queue queue, const WriteStreamsOp& op) {
  const auto size = static_cast<int>(op.delta.columns);
  return WithType(op.streams.dtype, [&]<typename T>(T) {
    return Launch(queue, {op.streams.rows, ThreadsForStream<T>(size)}, WriteStreamsKernel<T>,
                  Rows<T>(op.streams), op.count, size, Rows<const float>(op.gates),
                  Rows<const T>(op.delta));
  });
}

}  // namespace chorus::cuda
