// QK-norm, rope and the write to the cache, for the heads that most models have: in 16 bits, of a
// size that divides evenly among lanes, and with rope's pairs half of its width apart. These never
// leave the registers.
#include "runtime/cuda/kernels/attention.cuh"
#include "runtime/cuda/kernels/fp8_inputs.cuh"
#include "runtime/cuda/kernels/prepare_attention.cuh"

namespace chorus::cuda {
namespace {

constexpr int kWarps = 4;

using Floats = Chunk<float, 8>;  // of a chunk in 16 bits

// Of a head. Its `lanes` call it together.
__device__ __forceinline__ float LargestMagnitude(const Floats& values, int lanes) {
  uint32_t largest = 0;
#pragma unroll
  for (const float value : values.values) largest = max(largest, MagnitudeBits(value));
  return __uint_as_float(ReduceLanes(largest, Maximum(), lanes));
}

// Writes one lane's chunk of a vector to an 8-bit cache.
__device__ __forceinline__ void StoreChunkCodes(CodeType code, const Floats& values, int lanes,
                                                bool exists, uint8_t* codes, float* scale) {
  const float largest = LargestMagnitude(values, lanes);
  if (!exists) return;
  const float found = CacheScale(code, largest);
  if (Lane() % lanes == 0) *scale = found;
  const float reciprocal = 1 / found;
  if (code == CodeType::kFp8) {
    *reinterpret_cast<uint2*>(codes) = ToFp8Codes(values, reciprocal);
    return;
  }
  Chunk<uint8_t, Floats::kSize> rounded;
#pragma unroll
  for (int i = 0; i < rounded.kSize; ++i)
    rounded.values[i] = ToCacheCode(CodeType::kInt8, values[i], reciprocal);
  rounded.At(codes) = rounded;
}

// Normalises and rotates heads in registers. Adjacent `lanes` have a head, and each a chunk of it.
template <typename T>
class ChunkFinisher {
 public:
  __device__ __forceinline__ ChunkFinisher(HeadNorm<T> norm, Rotation rotation, int lanes)
      : norm_(norm), lanes_(lanes), partner_(Lane()) {
    const int at = first_dim();
    if (norm.weight != nullptr) weights_ = Chunk<T>::At(norm.weight + at);
    if (at >= 2 * rotation.pairs) return;
    const bool low = at < rotation.pairs;
    partner_ += (low ? rotation.pairs : -rotation.pairs) / Floats::kSize;
    const float* angles = rotation.table[blockIdx.x] + (low ? at : at - rotation.pairs);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      cosines_[i] = Chunk<float>::At(angles + 4 * i);
      sines_[i] = Chunk<float>::At(angles + rotation.pairs + 4 * i);
    }
  }

  __device__ __forceinline__ int first_dim() const {
    return (Lane() & (lanes_ - 1)) * Floats::kSize;
  }

  // The whole warp calls it.
  __device__ __forceinline__ Floats operator()(Floats head) const {
    if (norm_.normalizes) {
      float squares = 0;
#pragma unroll
      for (const float value : head.values) squares = fmaf(value, value, squares);
      const float mean = ReduceLanes(squares, Sum(), lanes_) * Reciprocal(lanes_ * Floats::kSize);
      const float scale = rsqrtf(mean + norm_.epsilon);
#pragma unroll
      for (int i = 0; i < Floats::kSize; ++i)
        head.Set(i, head[i] * scale * (weights_[i] + norm_.weight_shift));
    }
#pragma unroll
    for (int i = 0; i < Floats::kSize; ++i) {
      const float other = __shfl_sync(kAllLanes, head[i], partner_);
      const float turned = fmaf(partner_ > Lane() ? -other : other, sines_[i / 4][i % 4],
                                head[i] * cosines_[i / 4][i % 4]);
      head.Set(i, partner_ != Lane() ? turned : head[i]);
    }
    return head;
  }

 private:
  HeadNorm<T> norm_;
  int lanes_;
  int partner_;  // the lane with the other halves of this one's pairs; itself if it has none
  Chunk<T> weights_{};
  Chunk<float> cosines_[2] = {};
  Chunk<float> sines_[2] = {};
};

constexpr int kWarpValues = kWarpLanes * Floats::kSize;

// A warp takes kQueryChunks * kWarpValues of a token's queries, from `first` on.
template <int kQueryChunks, typename T>
__device__ __forceinline__ void FinishQueries(const Attention<T>& op, int first, HeadNorm<T> norm,
                                              Rotation rotation) {
  first += Lane() * Floats::kSize;
  T* queries = op.qkv[blockIdx.x] + first;
  const int left = op.heads * op.head_dim - first;
  uint4 words[kQueryChunks] = {};
#pragma unroll
  for (int i = 0; i < kQueryChunks; ++i) {
    if (i * kWarpValues < left) words[i] = WordsOf(Chunk<T>::Load(queries + i * kWarpValues));
  }
  const ChunkFinisher<T> finish(norm, rotation, op.head_dim / Floats::kSize);
#pragma unroll
  for (int i = 0; i < kQueryChunks; ++i) {
    const Floats head = finish(WidenWords<T>(words[i]));
    if (i * kWarpValues < left) Narrow<T>(head).Store(queries + i * kWarpValues);
  }
}

// A warp takes kWarpValues of a token's keys, from `first` on, and as many of its values.
template <typename T>
__device__ __forceinline__ void CacheKeys(const Attention<T>& op, int first, HeadNorm<T> norm,
                                          Rotation rotation) {
  constexpr int kSize = Floats::kSize;
  const int lanes = op.head_dim / kSize;
  const int column = first + Lane() * kSize;
  const bool is_key = column < op.kv_heads * op.head_dim;  // other lanes only join the shuffles
  const T* key = op.qkv[blockIdx.x] + op.heads * op.head_dim + (is_key ? column : 0);
  const int32_t slot = op.seats.SlotOf(op.tokens[blockIdx.x]);
  const uint4 key_words = WordsOf(Chunk<T>::Load(key));
  const uint4 value_words = WordsOf(Chunk<T>::Load(key + op.kv_heads * op.head_dim));
  const ChunkFinisher<T> finish(norm, rotation, lanes);
  Floats head = finish(WidenWords<T>(key_words));
  const int kv_head = column / op.head_dim;
  const int at = finish.first_dim();

  // MakeValuesFinite in prepare_attention.cu says why.
  Floats value = WidenWords<T>(value_words);
  if (!isfinite(LargestMagnitude(value, lanes))) {
#pragma unroll
    for (float& each : value.values) each = isfinite(each) ? each : 0;
    if (at + kSize == op.head_dim) head.Set(kSize - 1, NAN);
  }
  if (op.is_coded()) {
    const CodedCache& cache = op.coded;
    float* scales = cache.Scales(slot, kv_head);
#pragma unroll
    for (float& each : head.values) each = Widen(Narrow<T>(each));
    StoreChunkCodes(cache.code(), head, lanes, is_key, cache.Key(slot, kv_head) + at,
                    scales + CodedCache::kKeyScale);
    StoreChunkCodes(cache.code(), value, lanes, is_key, cache.Value(slot, kv_head) + at,
                    scales + CodedCache::kValueScale);
  } else if (is_key) {
    Chunk<T>::At(op.Key(slot, kv_head) + at) = Narrow<T>(head);
    Chunk<T>::At(op.StoredValue(slot, kv_head) + at) = Narrow<T>(value);
  }
}

// A token's first `query_warps` take its queries, and the others its keys.
template <typename T, int kQueryChunks>
__global__ void __launch_bounds__(kWarps* kWarpLanes)
    PrepareUsualAttentionKernel(Attention<T> op, HeadNorm<T> query_norm, HeadNorm<T> key_norm,
                                Rotation rotation, int query_warps) {
  LetNextKernelStart();
  AwaitEarlierKernels();
  const int warp = blockIdx.y * kWarps + Warp();
  if (warp < query_warps) {
    FinishQueries<kQueryChunks>(op, warp * kQueryChunks * kWarpValues, query_norm, rotation);
  } else if (const int first = (warp - query_warps) * kWarpValues;
             first < op.kv_heads * op.head_dim) {
    CacheKeys(op, first, key_norm, rotation);
  }
}

template <int kQueryChunks>
cudaError_t LaunchForUsualHeads(Queue queue, const Batch& batch, const AttentionOp& op) {
  const int dim = op.cache.head_dim;
  const int query_warps = CeilDiv(op.heads * dim, kQueryChunks * kWarpValues);
  const Grid grid{
      .width = op.qkv.rows,
      .threads = kWarps * kWarpLanes,
      .height = CeilDiv(query_warps + CeilDiv(op.cache.heads * dim, kWarpValues), kWarps)};
  return WithHalfType(op.cache.dtype, [&]<typename T>(T) {
    return Launch(queue, grid, PrepareUsualAttentionKernel<T, kQueryChunks>,
                  Attention<T>(batch, op), HeadNorm<T>(op.query_norm), HeadNorm<T>(op.key_norm),
                  Rotation(op), query_warps);
  });
}

}  // namespace

bool HasUsualHeads(const AttentionOp& op) {
  const auto is_usual = [](const NormWeights& norm) {
    return !norm.centered && !norm.bias && HasAlignedRows(norm.weight);
  };
  return HasUsualHeadSize(op.cache) && is_usual(op.query_norm) && is_usual(op.key_norm) &&
         op.rope_offset == 0 && !op.rope_interleaved && op.rope_table.columns % 16 == 0 &&
         HasAlignedRows(op.rope_table);
}

cudaError_t PrepareUsualAttention(Queue queue, const Batch& batch, const AttentionOp& op) {
  // Few tokens are done soonest by many threads. Many need more loads under way than that gives.
  return op.qkv.rows <= queue.multiprocessors ? LaunchForUsualHeads<1>(queue, batch, op)
                                              : LaunchForUsualHeads<4>(queue, batch, op);
}

}  // namespace chorus::cuda
