// QK-norm, rope and the write to the cache, in one pass, for heads of any kind.
#include "runtime/cuda/kernels/attention.cuh"
#include "runtime/cuda/kernels/fp8_inputs.cuh"
#include "runtime/cuda/kernels/prepare_attention.cuh"
#include "runtime/cuda/kernels/reduce.cuh"

namespace chorus::cuda {
namespace {

constexpr int kWarps = 4;

// A warp normalises and rotates one head, in place.
template <typename T>
__device__ void FinishHead(T* head, int dim, HeadNorm<T> norm, Rotation rotation) {
  float mean = 0;
  float scale = 1;
  if (norm.normalizes) {
    if (norm.centered) {
      for (int i = Lane(); i < dim; i += kWarpLanes) mean += Widen(head[i]);
      mean = ReduceLanes(mean, Sum()) / dim;
    }
    float squares = 0;
    for (int i = Lane(); i < dim; i += kWarpLanes) {
      squares = fmaf(Widen(head[i]) - mean, Widen(head[i]) - mean, squares);
    }
    scale = 1 / sqrtf(ReduceLanes(squares, Sum()) / dim + norm.epsilon);
    __syncwarp();  // orders the reads above before other lanes' writes below
  }
  const auto normalized = [&](int i) {
    const float value = Widen(head[i]);
    if (!norm.normalizes) return value;
    const float weight = norm.weight != nullptr ? Widen(norm.weight[i]) : 0.0F;
    return fmaf((value - mean) * scale, weight + norm.weight_shift,
                norm.bias != nullptr ? Widen(norm.bias[i]) : 0.0F);
  };

  for (int i = Lane(); i < dim; i += kWarpLanes) {
    const bool rotated = i >= rotation.first && i < rotation.first + 2 * rotation.pairs;
    if (!rotated) head[i] = Narrow<T>(normalized(i));
  }
  for (int pair = Lane(); pair < rotation.pairs; pair += kWarpLanes) {
    const float cos = rotation.table[blockIdx.x][pair];
    const float sin = rotation.table[blockIdx.x][rotation.pairs + pair];
    const int low = rotation.first + (rotation.interleaved ? 2 * pair : pair);
    const int high = low + (rotation.interleaved ? 1 : rotation.pairs);
    const float first = normalized(low);
    const float second = normalized(high);
    head[low] = Narrow<T>(fmaf(-second, sin, first * cos));
    head[high] = Narrow<T>(fmaf(first, sin, second * cos));
  }
}

// Tensor cores multiply masked values by a weight of zero, so one that isn't finite would spoil
// earlier tokens too. It is stored as zero, and its key ends in NaN, which the mask does hide.
template <typename T>
__device__ void MakeValuesFinite(T* values, int value_dim, T* end_of_key) {
  bool spoil = false;
  for (int i = Lane(); i < value_dim; i += kWarpLanes) {
    if (isfinite(Widen(values[i]))) continue;
    values[i] = Narrow<T>(0);
    spoil = true;
  }
  __syncwarp();
  if (spoil) *end_of_key = Narrow<T>(NAN);
}

// A warp writes one vector of an 8-bit cache. A value that isn't finite spoils the scale.
template <typename T>
__device__ void StoreCodes(CodeType code, const T* values, int size, uint8_t* codes, float* scale) {
  uint32_t largest = 0;
  for (int i = Lane(); i < size; i += kWarpLanes) {
    largest = max(largest, MagnitudeBits(Widen(values[i])));
  }
  const float found = CacheScale(code, __uint_as_float(ReduceLanes(largest, Maximum())));
  if (Lane() == 0) *scale = found;
  const float reciprocal = 1 / found;
  for (int i = Lane(); i < size; i += kWarpLanes) {
    codes[i] = ToCacheCode(code, Widen(values[i]), reciprocal);
  }
}

// `value` is `key` in a latent.
template <typename T>
__device__ void StoreCodedHead(const Attention<T>& op, int32_t slot, int kv_head, const T* key,
                               const T* value) {
  const CodedCache& cache = op.coded;
  float* scales = cache.Scales(slot, kv_head);
  const int first = op.latents ? op.value_dim : 0;
  StoreCodes(cache.code(), key + first, op.head_dim - first, cache.Key(slot, kv_head) + first,
             scales + CodedCache::kKeyScale);
  StoreCodes(cache.code(), value, op.value_dim, cache.Value(slot, kv_head),
             scales + CodedCache::kValueScale);
}

// One of the two vectors that a warp works on. It may have no size.
template <typename T>
struct Vector {
  const T* from;
  T* to;
  int size;
};

// Calls `visit(vector, first value, place in shared memory)` for this lane's chunks of both.
template <typename T, typename Visit>
__device__ __forceinline__ void ForEachChunk(Vector<T> first, Vector<T> second, T* staged, int room,
                                             Visit visit) {
  for (int at = Lane() * Chunk<T>::kSize; at < 2 * room; at += kWarpLanes * Chunk<T>::kSize) {
    const Vector<T> vector = at < room ? first : second;
    if (at % room < vector.size) visit(vector, at % room, staged + at);
  }
}

// A warp takes two query heads of a token, or a key head with its values. The order of the norm's
// sum gives a lane values that lie far apart, so the heads pass through shared memory, to which
// they come and go 16 bytes at a time. There each has `room` values.
template <typename T>
__global__ void __launch_bounds__(kWarps* kWarpLanes)
    PrepareAttentionKernel(Attention<T> op, HeadNorm<T> query_norm, HeadNorm<T> key_norm,
                           Rotation rotation, int room) {
  AwaitEarlierKernels();
  const int warp = blockIdx.y * kWarps + Warp();
  const int kv_head = warp - (op.heads + 1) / 2;
  if (kv_head >= op.kv_heads) return;
  const int dim = op.head_dim;
  T* row = op.qkv[blockIdx.x];
  Vector<T> first;
  Vector<T> second;
  if (kv_head < 0) {
    T* queries = row + 2 * warp * dim;
    first = {queries, queries, dim};
    second = {queries + dim, queries + dim, 2 * warp + 1 < op.heads ? dim : 0};
  } else {
    const int32_t slot = op.seats.SlotOf(op.tokens[blockIdx.x]);
    first = {row + (op.heads + kv_head) * dim, op.Key(slot, kv_head), dim};
    second = {row + (op.heads + op.kv_heads) * dim + kv_head * op.value_dim,
              op.Value(slot, kv_head), op.latents ? 0 : op.value_dim};
  }

  T* staged = &SharedMemory<T>() + Warp() * 2 * room;
  ForEachChunk(first, second, staged, room, [](Vector<T> vector, int at, T* place) {
    Chunk<T>::Load(vector.from + at, vector.size - at).Store(place);
  });
  __syncwarp();
  FinishHead(staged, dim, kv_head < 0 ? query_norm : key_norm, rotation);
  __syncwarp();
  if (kv_head >= 0) {
    MakeValuesFinite(op.latents ? staged : staged + room, op.value_dim, staged + dim - 1);
  } else if (second.size > 0) {
    FinishHead(staged + room, dim, query_norm, rotation);
  }
  __syncwarp();
  if (kv_head >= 0 && op.is_coded()) {
    return StoreCodedHead(op, op.seats.SlotOf(op.tokens[blockIdx.x]), kv_head, staged,
                          op.latents ? staged : staged + room);
  }
  ForEachChunk(first, second, staged, room, [](Vector<T> vector, int at, T* place) {
    Chunk<T>::Load(place).Store(vector.to + at, vector.size - at);
  });
}

cudaError_t PrepareAnyAttention(Queue queue, const Batch& batch, const AttentionOp& op) {
  return WithType(op.cache.dtype, [&]<typename T>(T) {
    const auto room = static_cast<int>(RoundUp(op.cache.head_dim, Chunk<T>::kSize));
    const Grid grid{.width = op.qkv.rows,
                    .threads = kWarps * kWarpLanes,
                    .shared_bytes = sizeof(T) * kWarps * 2 * room,
                    .height = CeilDiv(CeilDiv(op.heads, 2) + op.cache.heads, kWarps)};
    return Launch(queue, grid, PrepareAttentionKernel<T>, Attention<T>(batch, op),
                  HeadNorm<T>(op.query_norm), HeadNorm<T>(op.key_norm), Rotation(op), room);
  });
}

}  // namespace

cudaError_t PrepareAttention(Queue queue, const Batch& batch, const AttentionOp& op) {
  AttentionOp given = op;  // with only the heads that `qkv` has
  if (op.queries_only) given.cache.heads = 0;
  return (HasUsualHeads(op) ? PrepareUsualAttention : PrepareAnyAttention)(queue, batch, given);
}

}  // namespace chorus::cuda
