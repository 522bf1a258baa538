// The chunked form of a recurrence, and what its kernels hand to one another.
//
// Both rules take a state S over a token t by S = decay[t] S + k[t] u[t]^T. Call u the update. In a
// chunk that starts from the state S, let d[t, s] be the product of the decays after token s up to
// token t, and a[t] the product of all up to t. With a row for each token in Q, K, V and U, and n
// as the last token, the steps add up to products of matrices:
//
//   outputs = a (Q S) + P U,  where P[t, s] = d[t, s] q[t].k[s] for s <= t, and else 0
//   next S  = a[n] S + K^T (b U),  where b[s] = d[n, s]
//
// In Mamba-2, u = step v. The steps are moved into P and b, which leaves U = V.
//
// In the delta rule, u[t] = beta[t] (v[t] - what the state recalls for k[t]), which depends on the
// chunk's earlier updates. That is a triangular system of equations, with the solution
//
//   U = T (V - a (K S)),  where T[t, s] = d[t, s] X[t, s] and X = (I + beta G)^-1 beta,
//
// and G[t, s] = k[t].k[s] for s < t, and else 0.
//
// The mixing matrices P and T and the factors a and b don't depend on S. So they are prepared for
// all chunks at once, and only the products above go from chunk to chunk.
#pragma once

#include "runtime/cuda/kernels/recurrence.cuh"
#include "runtime/cuda/kernels/tile.cuh"

namespace chorus::cuda {

using ScanOperand = __nv_bfloat16;

inline constexpr int kScanWarps = 4;
inline constexpr int kScanThreads = kScanWarps * kWarpLanes;
inline constexpr int kScanFragments = kScanTokens / kFragment;  // along a chunk

// A run is cut into chunks from its own first token, so no chunk has tokens of two sequences.
struct ScanChunk {
  int begin;
  int length;
};

// Where each token of a long run has its prepared values.
struct PreparedRows {
  PreparedRows(const RecurrenceOp& op, std::byte* more_scratch)
      : layout{op.shape},
        scratch(op.scratch),
        mixing(reinterpret_cast<ScanOperand*>(op.scratch.data) + layout.channels()),
        stride(static_cast<int>(op.scratch.stride * sizeof(float) / sizeof(ScanOperand))),
        mixing_stride(stride) {
    if (ChunkedScanScratchBytes(op.shape, 1) == 0) return;
    mixing = reinterpret_cast<ScanOperand*>(more_scratch);
    mixing_stride = layout.heads * MixingValuesPerHead(layout);
  }

  // Convolved, and in the delta rule normalised.
  __device__ ScanOperand* Channels(int index) const {
    return reinterpret_cast<ScanOperand*>(scratch[index]);
  }
  // The token's a, then its b.
  __device__ float* Factors(int index, int head) const {
    return scratch[index] + layout.channels() + 2 * head;
  }
  // The token's rows of P and of T. Each is written only as far as the fragment with the diagonal.
  __device__ ScanOperand* OutputMixing(int index, int head) const {
    return mixing + int64_t{index} * mixing_stride + head * MixingValuesPerHead(layout);
  }
  __device__ ScanOperand* UpdateMixing(int index, int head) const {
    return OutputMixing(index, head) + kScanTokens;
  }

  RecurrenceLayout layout;
  Rows<float> scratch;
  ScanOperand* mixing;
  int stride;  // of the channels
  int mixing_stride;
};

// The block starts to copy a chunk's rows of up to kColumns values; row r has width(r) of them.
// Rows past the chunk's end become zeros. In memory they are another sequence's, and masking them
// would not do, since tensor cores multiply even a NaN by the mask's zero.
template <int kColumns, int kTileColumns, typename Width>
__device__ __forceinline__ void StartCopyingRows(Tile<ScanOperand, kScanTokens, kTileColumns>& to,
                                                 const ScanOperand* from, int stride, int length,
                                                 Width width) {
  constexpr int kPieces = kColumns / kChunkValues;  // of 16 bytes, in a row
  constexpr int kRowsAtOnce = kScanThreads / kPieces;
  static_assert(kRowsAtOnce % 8 == 0, "so that a thread's rows are all permuted alike");
  const int piece = threadIdx.x % kPieces;
  const int own_row = threadIdx.x / kPieces;
  ScanOperand* target = to.At(own_row, piece);
  const ScanOperand* source = from + (min(own_row, length - 1) * stride + piece * kChunkValues);
#pragma unroll
  for (int first = 0; first < kScanTokens; first += kRowsAtOnce) {
    const bool exists = own_row < length - first;
    if (first > 0 && exists) source += kRowsAtOnce * stride;
    if (piece * kChunkValues >= width(first + own_row)) continue;
    CopyAsync(target + first * kTileColumns, source, exists ? 16 : 0);
  }
}

// Fills `rows` for the runs of kShortestChunkedRun tokens or more.
cudaError_t PrepareChunkedScan(Queue queue, const Batch& batch, const RecurrenceOp& op,
                               RunList runs, const PreparedRows& rows);

}  // namespace chorus::cuda
