// Attention without tensor cores, for any dtype and head size. A block takes one token's head.
#include "runtime/cuda/kernels/attention.cuh"
#include "runtime/cuda/kernels/ptx.cuh"
#include "runtime/cuda/kernels/reduce.cuh"

namespace chorus::cuda {
namespace {

constexpr int kThreads = 128;  // and keys at a time; changing it changes the bytes

struct Shared {
  float query[kMaxHeadDim];
  float sums[kMaxHeadDim];  // each belongs to one thread
  float weights[kThreads];
  int32_t slots[kThreads];
  float warp_values[kMaxBlockWarps];
};

template <typename T>
__global__ void __launch_bounds__(kThreads, 8) PlainAttentionKernel(Attention<T> op) {
  AwaitEarlierKernels();
  auto& shared = SharedMemory<Shared>();
  const PlannedToken token = op.tokens[blockIdx.x];
  const int dim = op.head_dim;
  const int head = blockIdx.y;
  const int kv_head = (head + op.head_offset) / op.heads_per_kv;
  for (int i = threadIdx.x; i < dim; i += kThreads) {
    shared.query[i] = Widen(op.qkv[blockIdx.x][head * dim + i]);
    shared.sums[i] = 0;
  }
  __syncthreads();

  const auto key_at = [&](int32_t slot, int i) {
    return Widen(op.is_coded() ? Narrow<T>(op.coded.KeyAt(slot, kv_head, i))
                               : op.Key(slot, kv_head)[i]);
  };
  const auto value_at = [&](int32_t slot, int i) {
    return Widen(op.is_coded() ? Narrow<T>(op.coded.ValueAt(slot, kv_head, i))
                               : op.Value(slot, kv_head)[i]);
  };

  float maximum = kNoScore;
  float total = 0;
  for (int first = op.FirstVisible(token.position); first <= token.position; first += kThreads) {
    const int keys = min(token.position + 1 - first, kThreads);
    float score = -INFINITY;
    int32_t slot = 0;
    if (static_cast<int>(threadIdx.x) < keys) {
      slot = op.seats.CacheSlot(token.seat, first + threadIdx.x);
      score = 0;
      for (int i = 0; i < dim; ++i) score = fmaf(shared.query[i], key_at(slot, i), score);
      score *= op.scale;
    }
    const float raised = fmaxf(maximum, ReduceBlock(score, Maximum(), shared.warp_values));
    const float fade = expf(maximum - raised);
    maximum = raised;
    shared.weights[threadIdx.x] = expf(score - maximum);
    shared.slots[threadIdx.x] = slot;
    total = fmaf(total, fade, ReduceBlock(shared.weights[threadIdx.x], Sum(), shared.warp_values));

    for (int i = threadIdx.x; i < op.value_dim; i += kThreads) {
      float sum = shared.sums[i] * fade;
      for (int key = 0; key < keys; ++key) {
        sum = fmaf(shared.weights[key], value_at(shared.slots[key], i), sum);
      }
      shared.sums[i] = sum;
    }
  }
  if (op.sinks != nullptr) total += expf(op.sinks[head] - maximum);
  for (int i = threadIdx.x; i < op.value_dim; i += kThreads) {
    op.output[blockIdx.x][head * op.value_dim + i] = Narrow<T>(shared.sums[i] / total);
  }
}

}  // namespace

cudaError_t PlainAttention(Queue queue, const Batch& batch, const AttentionOp& op) {
  return WithType(op.cache.dtype, [&]<typename T>(T) {
    return Launch(queue, {op.qkv.rows, kThreads, sizeof(Shared), op.heads}, PlainAttentionKernel<T>,
                  Attention<T>(batch, op));
  });
}

}  // namespace chorus::cuda
