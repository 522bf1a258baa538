// Finishes a warp group's sums, and stores them.
#pragma once

#include "runtime/cuda/kernels/hopper/tiles.cuh"

namespace chorus::cuda::hopper {

// A lane has two outputs of many tokens, but memory wants many outputs of one token. So each piece,
// a slab by 64 tokens, is transposed through shared memory.
template <typename Form>
class SlabStore {
 public:
  // It is made before the tile is multiplied, which hides the time of these loads.
  __device__ __forceinline__ SlabStore(const Job& job, const TileOfWork& tile, int group)
      : product_(job.product), tile_(tile), group_(group), route_(0), input_scale_(0) {
    if (ThreadInGroup() >= tile.tokens) return;
    route_ = tile.RouteOf(ThreadInGroup());
    if (Form::kFp8Inputs)
      input_scale_ = job.fp8_inputs.scales[route_ / job.grouping.routes_per_input];
  }

  __device__ __forceinline__ void Run(GroupSums (&sums)[Form::kSlabs]) const {
    MeetWarpGroup();  // the last tile has been stored
    Stage().rows[ThreadInGroup()] = route_;
    if (Form::kFp8Inputs) {
      Stage().input_scales[ThreadInGroup()] = input_scale_;
      MeetWarpGroup();
    }
    // Registers cannot be indexed at run time, so the second slab moves to the place of the first.
#pragma unroll 1
    for (int slab = 0; slab < Form::kSlabs; ++slab) {
      const int first_row = tile_.first_row + (group_ * Form::kSlabs + slab) * kSlabRows;
      StorePiece<0>(sums[0], first_row, /*is_first=*/slab == 0);
      if (tile_.tokens > kPieceTokens) StorePiece<kPieceTokens>(sums[0], first_row, false);
#pragma unroll
      for (int i = 0; i < kMostTileTokens / 2; ++i) sums[0][i] = sums[Form::kSlabs - 1][i];
    }
  }

 private:
  static constexpr int kPieceTokens = OutputStage::kTokens;
  static constexpr int kLaneTokens = kPieceTokens / 4;

  // A lane's sums in its upper and its lower row. Of a gated weight, the first is the gate.
  struct Halves {
    Chunk<float, kLaneTokens> of[2];
  };

  __device__ __forceinline__ OutputStage& Stage() const { return Head().outputs[group_]; }
  __device__ __forceinline__ static int TokenOf(int i) { return i / 2 * 8 + SumColumn() + i % 2; }
  __device__ __forceinline__ static int RowOf(int half) {
    return Warp() % kGroupWarps * kFragment + SumRow(half);
  }

  template <int kFirstToken>
  __device__ __forceinline__ void StorePiece(const GroupSums& sums, int first_row,
                                             bool is_first) const {
    Halves halves;
#pragma unroll
    for (int i = 0; i < 2 * kLaneTokens; ++i)
      halves.of[i / 2 % 2].values[i / 4 * 2 + i % 2] = sums[kFirstToken / 2 + i];
    Finish(halves, first_row, kFirstToken);
    if (product_.float_output) return StoreFloats(halves, first_row, kFirstToken);
    if (!is_first) MeetWarpGroup();  // the last piece has been stored
    Transpose(halves);
    MeetWarpGroup();
    if (product_.epilogue.gated) {
      StoreLines</*kChunks=*/4>(first_row / 2, kFirstToken);
    } else {
      StoreLines</*kChunks=*/8>(first_row, kFirstToken);
    }
  }

  __device__ __forceinline__ void Finish(Halves& halves, int first_row, int first_token) const {
    Epilogue<Element> epilogue = product_.epilogue;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float (&values)[kLaneTokens] = halves.of[half].values;
      if (Form::kFp8Inputs) {
#pragma unroll
        for (int i = 0; i < kLaneTokens; ++i)
          values[i] *= Stage().input_scales[first_token + TokenOf(i)];
      }
      if (epilogue.bias == nullptr) continue;
      const int row = max(WeightRow(product_, first_row + RowOf(half)), 0);
      const float bias = Widen(epilogue.BiasOf(tile_.part)[row]);
#pragma unroll
      for (float& value : values) value += bias;
    }
    epilogue.bias = nullptr;
    if (!epilogue.gated && epilogue.activation == Activation::kNone && epilogue.scale == 1) return;
    halves.of[0] = epilogue(0, halves.of[0], halves.of[1]);
    if (!epilogue.gated) halves.of[1] = epilogue(0, halves.of[1], halves.of[1]);
  }

  // Eight lanes fill a sector, so these need no transposing. The product is dense, with no gate.
  __device__ __forceinline__ void StoreFloats(const Halves& halves, int first_row,
                                              int first_token) const {
    const int64_t stride = product_.output.stride;
    const int rows = product_.epilogue.outputs - first_row - RowOf(0);
    const int tokens = tile_.tokens - first_token - SumColumn();
    float* to = reinterpret_cast<float*>(product_.output.data) + first_row + RowOf(0) +
                (tile_.first_token + first_token + SumColumn()) * stride;
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) {
      const bool exists = TokenOf(i) - SumColumn() < tokens;
      if (exists && rows > 0) to[0] = halves.of[0][i];
      if (exists && rows > 8) to[8] = halves.of[1][i];
      to += i % 2 == 0 ? stride : 7 * stride;
    }
  }

  __device__ __forceinline__ void Transpose(const Halves& halves) const {
    const bool gated = product_.epilogue.gated;
    const int warp = Warp() % kGroupWarps;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (gated && half == 1) break;
#pragma unroll
      for (int first = 0; first < kLaneTokens; first += 8) {
        const auto pair = [&](int i) {
          return PackPair<Element>(halves.of[half][first + i], halves.of[half][first + i + 1]);
        };
        StoreMatricesTransposed(
            Stage().values.At(4 * first + Lane(), gated ? warp : 2 * warp + half),
            {pair(0), pair(2), pair(4), pair(6)});
      }
    }
  }

  template <int kChunks>
  __device__ __forceinline__ void StoreLines(int first_column, int first_token) const {
    constexpr int kPassTokens = kGroupThreads / kChunks;
    const int chunk = ThreadInGroup() % kChunks;
    const int column = first_column + chunk * kChunkValues;
    if (column >= product_.epilogue.outputs) return;
    uint4 values[kPieceTokens / kPassTokens];
    uint32_t rows[kPieceTokens / kPassTokens];
    Element* first = product_.output.data + column;
    const auto stride = static_cast<uint32_t>(product_.output.stride);
#pragma unroll
    for (int pass = 0; pass < kPieceTokens / kPassTokens; ++pass) {
      const int token = pass * kPassTokens + ThreadInGroup() / kChunks;
      values[pass] = *reinterpret_cast<const uint4*>(Stage().values.At(token, chunk));
      rows[pass] = Stage().rows[first_token + token];
    }
#pragma unroll
    for (int pass = 0; pass < kPieceTokens / kPassTokens; ++pass) {
      if (first_token + pass * kPassTokens + ThreadInGroup() / kChunks < tile_.tokens)
        *reinterpret_cast<uint4*>(first + uint64_t{stride} * rows[pass]) = values[pass];
    }
  }

  const Product<Element>& product_;
  const TileOfWork& tile_;
  int group_;  // among those that multiply
  int route_;
  float input_scale_;
};

}  // namespace chorus::cuda::hopper
