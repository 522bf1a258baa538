// The arithmetic of tensor-core attention. Every way of sharing out the work goes through these
// functions, so all that merge spans in the same order give the same bits.
#pragma once

#include <numbers>

#include "runtime/cuda/kernels/attention.cuh"
#include "runtime/cuda/kernels/tile.cuh"

namespace chorus::cuda {

// The softmax of one query over some keys. Scores are in units of log 2.
struct Softmax {
  float maximum = kNoScore;
  float total = 0;
};

// What a head's weighted values are divided by, once `softmax` covers its whole context. If a sink
// outweighs the keys so far that this is infinite, the result is 0, as it should be.
template <typename T>
__device__ __forceinline__ float FinalTotal(const Attention<T>& op, int head, Softmax softmax) {
  if (op.sinks == nullptr) return softmax.total;
  return softmax.total + Exp2(fmaf(op.sinks[head], std::numbers::log2e_v<float>, -softmax.maximum));
}

// Appends a span to the spans before it. One in which the query saw no key changes nothing.
class SpanMerge {
 public:
  __device__ __forceinline__ SpanMerge(Softmax& merged, Softmax span) {
    const float maximum = fmaxf(merged.maximum, span.maximum);
    merged_scale_ = Exp2(merged.maximum - maximum);
    span_scale_ = Exp2(span.maximum - maximum);
    merged = {maximum, (*this)(merged.total, span.total)};
  }

  __device__ __forceinline__ float operator()(float merged, float span) const {
    return fmaf(merged, merged_scale_, span * span_scale_);
  }

 private:
  float merged_scale_;
  float span_scale_;
};

// A warp's 16 queries by `kColumns` of the head's dimensions. A lane has parts of two queries.
template <int kColumns>
struct WeightedValues {
  static constexpr int kPieces = kColumns / 8;

  // Until a span ends, each of a query's four lanes has its own part of the total.
  __device__ __forceinline__ void EndSpan() {
#pragma unroll
    for (Softmax& query : softmax) query.total = ReduceLanes<4>(query.total, Sum());
  }

  __device__ __forceinline__ void Append(const WeightedValues& span) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const SpanMerge merge(softmax[half], span.softmax[half]);
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
#pragma unroll
        for (int i = 2 * half; i < 2 * half + 2; ++i) {
          sums[piece][i] = merge(sums[piece][i], span.sums[piece][i]);
        }
      }
    }
  }

  Softmax softmax[2];
  float sums[kPieces][4] = {};
};

// The keys that one of a lane's queries sees.
struct Visible {
  int first;
  int last;
};

// Turns one query's scores into weights, and rescales what it has summed so far.
template <int kKeyPieces, int kColumns>
__device__ __forceinline__ void Weigh(float (&scores)[kKeyPieces][4], int half, float scale,
                                      int first_key, Visible visible,
                                      WeightedValues<kColumns>& span) {
  const bool sees_all =
      first_key >= visible.first && first_key + 8 * kKeyPieces <= visible.last + 1;
  Softmax& softmax = span.softmax[half];
  float maximum = softmax.maximum;
#pragma unroll
  for (int piece = 0; piece < kKeyPieces; ++piece) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int key = first_key + 8 * piece + SumColumn() + i;
      float& score = scores[piece][2 * half + i];
      score = sees_all || (key >= visible.first && key <= visible.last) ? score * scale : -INFINITY;
      maximum = fmaxf(maximum, score);
    }
  }
  maximum = ReduceLanes<4>(maximum, Maximum());

  const float fade = Exp2(softmax.maximum - maximum);
  softmax = {maximum, softmax.total * fade};
#pragma unroll
  for (int i = 2 * half; i < 2 * half + 2; ++i) {
#pragma unroll
    for (int piece = 0; piece < kKeyPieces; ++piece) {
      scores[piece][i] = Exp2(scores[piece][i] - maximum);
      softmax.total += scores[piece][i];
    }
#pragma unroll
    for (auto& sums : span.sums) sums[i] *= fade;
  }
}

// A warp adds to the scores of the 16 queries from `row` on, over every `kShares`-th fragment of
// the dimensions. The loads of `kUnrolled` fragments may be moved ahead, which takes registers.
template <int kShares, int kUnrolled = kMaxHeadDim / kFragment, typename T, int kRows, int kKeys,
          int kDim>
__device__ __forceinline__ void ScoreTile(Tile<T, kRows, kDim>& queries, int row,
                                          Tile<T, kKeys, kDim>& keys,
                                          float (&scores)[kKeys / 8][4]) {
  const int first = Warp() % kShares * kFragment;
#pragma unroll kUnrolled
  for (int dim = 0; dim < kDim; dim += kShares * kFragment) {
    uint32_t left[4];
    queries.LoadLeft(left, row, first | dim);
#pragma unroll
    for (int key = 0; key < kKeys; key += kFragment) {
      uint32_t right[4];
      keys.LoadRight(right, key, first | dim);
      MultiplyAccumulate<T>(scores[key / 8], left, right[0], right[1]);
      MultiplyAccumulate<T>(scores[key / 8 + 1], left, right[2], right[3]);
    }
  }
}

// A warp adds a tile's values to `span`, for the dimensions from `column` on.
template <typename T, int kKeys, int kDim, int kColumns>
__device__ __forceinline__ void AddValues(float (&scores)[kKeys / 8][4],
                                          Tile<T, kKeys, kDim>& values, int column, float scale,
                                          int first_key, const Visible (&visible)[2],
                                          WeightedValues<kColumns>& span) {
  Weigh(scores, 0, scale, first_key, visible[0], span);
  Weigh(scores, 1, scale, first_key, visible[1], span);

#pragma unroll
  for (int key = 0; key < kKeys; key += kFragment) {
    // Two 16 x 8 results lie in the lanes just as one 16 x 16 left operand must.
    const float (&low)[4] = scores[key / 8];
    const float (&high)[4] = scores[key / 8 + 1];
    const uint32_t left[4] = {PackPair<T>(low[0], low[1]), PackPair<T>(low[2], low[3]),
                              PackPair<T>(high[0], high[1]), PackPair<T>(high[2], high[3])};
#pragma unroll
    for (int dim = 0; dim < kColumns; dim += kFragment) {
      uint32_t right[4];
      values.LoadRightTransposed(right, key, column + dim);
      MultiplyAccumulate<T>(span.sums[dim / 8], left, right[0], right[1]);
      MultiplyAccumulate<T>(span.sums[dim / 8 + 1], left, right[2], right[3]);
    }
  }
}

}  // namespace chorus::cuda
