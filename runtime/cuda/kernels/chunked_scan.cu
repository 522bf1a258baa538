// The part of the chunked scan that takes a state from chunk to chunk. chunked_scan.cuh explains
// the letters.
//
// A state's columns never meet, so a warp keeps 16 of them in registers and needs nothing from
// other warps. It computes every product transposed, with its columns as the 16 rows. Then one
// product's sums lie in the lanes that need them as the next product's left operand.
#include "runtime/cuda/kernels/chunked_scan.cuh"

namespace chorus::cuda {
namespace {

struct Scan {
  __device__ bool IsDelta() const { return rows.layout.rule == RecurrenceRule::kGatedDelta; }

  PreparedRows rows;
  const PlannedToken* tokens;
  int heads_per_key;
  int head_offset;
  const float* skip;
  Rows<float> states;
  Rows<uint16_t> output;
  int columns_per_block;  // all of one head; warps that get none only help to copy
};

// A warp's 16 columns over kSize tokens or key dimensions. A lane has two adjacent columns, which
// the tensor cores see as rows that lie 8 apart, at two adjacent places in every 8.
template <int kSize>
struct Columns {
  static constexpr int kPlaces = kSize / 4;  // that a lane has

  __device__ __forceinline__ static int Place(int i) { return i / 2 * 8 + SumColumn() + i % 2; }
  __device__ __forceinline__ float& At(int column, int i) {
    return sums[i / 2][2 * column + i % 2];
  }

  // Multiplies each place by its factor.
  __device__ __forceinline__ void Scale(const float (&factors)[kSize]) {
#pragma unroll
    for (int i = 0; i < kPlaces; ++i) {
      At(0, i) *= factors[Place(i)];
      At(1, i) *= factors[Place(i)];
    }
  }

  float sums[kSize / 8][4] = {};
};

using TokenColumns = Columns<kScanTokens>;

// Calls visit(i, where the token's row is) for each of a lane's places that the chunk has. Moving
// one pointer along takes far fewer instructions than computing each address.
template <typename T, typename Visit>
__device__ __forceinline__ void ForEachToken(T* first_row, int64_t stride, int length,
                                             Visit visit) {
  T* row = first_row + SumColumn() * stride;
  const int left = length - SumColumn();
#pragma unroll
  for (int i = 0; i < TokenColumns::kPlaces; i += 2, row += 8 * stride) {
    if (i / 2 * 8 < left) visit(i, row);
    if (i / 2 * 8 + 1 < left) visit(i + 1, row + stride);
  }
}

// What a tile is to a product.
enum class Form {
  kRows,      // it has a row for each place of the result
  kTriangle,  // the same, with nothing above the diagonal
  kColumns,   // it has a column for each
};

// to += from * tile, with `from` rounded to 16 bits.
template <Form kForm, int kTo, int kFrom, typename Right>
__device__ __forceinline__ void AddProduct(Columns<kTo>& to, const Columns<kFrom>& from,
                                           Right& tile) {
#pragma unroll
  for (int k = 0; k < kFrom; k += kFragment) {
    uint32_t left[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* pair = &from.sums[k / 8 + i / 2][i % 2 * 2];
      left[i] = PackPair<ScanOperand>(pair[0], pair[1]);
    }
#pragma unroll
    for (int n = 0; n < kTo; n += kFragment) {
      if (kForm == Form::kTriangle && n < k) continue;
      uint32_t right[4];
      if constexpr (kForm == Form::kColumns) {
        tile.LoadRightTransposed(right, k, n);
      } else {
        tile.LoadRight(right, n, k);
      }
      MultiplyAccumulate<ScanOperand>(to.sums[n / 8], left, right[0], right[1]);
      MultiplyAccumulate<ScanOperand>(to.sums[n / 8 + 1], left, right[2], right[3]);
    }
  }
}

// What all columns of a head need of a chunk.
template <int kKeyDim>
struct Stage {
  static constexpr int kTileColumns = std::max(kKeyDim, 64);  // no Tile is narrower

  __device__ __forceinline__ void StartCopying(const Scan& scan, ScanChunk chunk, int head) {
    const PreparedRows& rows = scan.rows;
    const int key_head = (head + scan.head_offset) / scan.heads_per_key;
    const ScanOperand* channels = rows.Channels(chunk.begin);
    const auto whole = [](int) { return kKeyDim; };
    const auto triangle = [](int row) { return (row / kFragment + 1) * kFragment; };
    StartCopyingRows<kKeyDim>(queries, channels + rows.layout.Query(key_head), rows.stride,
                              chunk.length, whole);
    StartCopyingRows<kKeyDim>(keys, channels + rows.layout.Key(key_head), rows.stride, chunk.length,
                              whole);
    StartCopyingRows<kScanTokens>(output_mixing, rows.OutputMixing(chunk.begin, head),
                                  rows.mixing_stride, chunk.length, triangle);
    if (scan.IsDelta()) {
      StartCopyingRows<kScanTokens>(update_mixing, rows.UpdateMixing(chunk.begin, head),
                                    rows.mixing_stride, chunk.length, triangle);
    }
    CommitCopies();
  }

  Tile<ScanOperand, kScanTokens, kTileColumns> queries;
  Tile<ScanOperand, kScanTokens, kTileColumns> keys;
  Tile<ScanOperand, kScanTokens, kScanTokens> output_mixing;
  Tile<ScanOperand, kScanTokens, kScanTokens> update_mixing;
  float factors[2][kScanTokens];  // a, then b
};

// One chunk arrives while the one before is in use.
template <int kKeyDim>
using Stages = Stage<kKeyDim>[2];
static_assert(sizeof(Stages<kMaxScanKeyDim>) <= 99 << 10, "more than sm_86 gives to a block");

// A lane's two columns of V. Like the tiles, it has zeros past the chunk's end.
struct LaneValues {
  __device__ __forceinline__ void Load(const PreparedRows& rows, ScanChunk chunk, int column) {
    const ScanOperand* from = rows.Channels(chunk.begin) + rows.layout.Value(0) + column;
    *this = {};
    ForEachToken(from, rows.stride, chunk.length, [&](int i, const ScanOperand* pair) {
      pairs[i] = *reinterpret_cast<const uint32_t*>(pair);
    });
  }

  // A bf16 is the upper half of an fp32.
  __device__ __forceinline__ TokenColumns Widened() const {
    TokenColumns values;
#pragma unroll
    for (int i = 0; i < TokenColumns::kPlaces; ++i) {
      values.At(0, i) = __uint_as_float(pairs[i] << 16);
      values.At(1, i) = __uint_as_float(pairs[i] & 0xFFFF0000);
    }
    return values;
  }

  uint32_t pairs[TokenColumns::kPlaces];
};

__device__ __forceinline__ void StoreOutputs(const Rows<uint16_t>& rows, ScanChunk chunk,
                                             int column, TokenColumns& outputs) {
  uint16_t* first = rows[chunk.begin] + column;
  const auto pair = [&](int i) {
    return PackPair<__nv_bfloat16>(outputs.At(0, i), outputs.At(1, i));
  };
  if (Chunk<uint16_t, 2>::IsWhole(rows.data, 2) && rows.stride % 2 == 0) {
    ForEachToken(first, rows.stride, chunk.length,
                 [&](int i, uint16_t* to) { *reinterpret_cast<uint32_t*>(to) = pair(i); });
  } else {
    ForEachToken(first, rows.stride, chunk.length, [&](int i, uint16_t* to) {
      to[0] = pair(i) & 0xFFFF;
      to[1] = pair(i) >> 16;
    });
  }
}

// The delta rule's U = T (V - a (K S)).
template <int kKeyDim>
__device__ __forceinline__ TokenColumns DeltaUpdates(Stage<kKeyDim>& stage,
                                                     const Columns<kKeyDim>& state,
                                                     TokenColumns values) {
  TokenColumns recalled;
  AddProduct<Form::kRows>(recalled, state, stage.keys);
#pragma unroll
  for (int i = 0; i < TokenColumns::kPlaces; ++i) {
    const float decay = stage.factors[0][TokenColumns::Place(i)];
    values.At(0, i) = fmaf(-decay, recalled.At(0, i), values.At(0, i));
    values.At(1, i) = fmaf(-decay, recalled.At(1, i), values.At(1, i));
  }
  TokenColumns updates;
  AddProduct<Form::kTriangle>(updates, values, stage.update_mixing);
  return updates;
}

// Stores a chunk's outputs, and takes the state to its end.
template <int kKeyDim>
__device__ __forceinline__ void Advance(const Scan& scan, Stage<kKeyDim>& stage, ScanChunk chunk,
                                        int column, float skip, TokenColumns& updates,
                                        Columns<kKeyDim>& state) {
  TokenColumns outputs;
  AddProduct<Form::kRows>(outputs, state, stage.queries);
  outputs.Scale(stage.factors[0]);
#pragma unroll
  for (int i = 0; i < TokenColumns::kPlaces; ++i) {
    outputs.At(0, i) = fmaf(skip, updates.At(0, i), outputs.At(0, i));
    outputs.At(1, i) = fmaf(skip, updates.At(1, i), outputs.At(1, i));
  }
  AddProduct<Form::kTriangle>(outputs, updates, stage.output_mixing);
  StoreOutputs(scan.output, chunk, column, outputs);

  const float decay = stage.factors[0][chunk.length - 1];
#pragma unroll
  for (int i = 0; i < Columns<kKeyDim>::kPlaces; ++i) {
    state.At(0, i) *= decay;
    state.At(1, i) *= decay;
  }
  updates.Scale(stage.factors[1]);
  AddProduct<Form::kColumns>(state, updates, stage.keys);
}

// Calls visit(where two floats of the state are stored, the lane's copies of them). A seat has the
// columns one after another, as the token-by-token kernel does.
template <int kKeyDim, typename Visit>
__device__ __forceinline__ void ForEachStoredPair(float* seat, int column, Columns<kKeyDim>& state,
                                                  Visit visit) {
  float* first = seat + int64_t{column} * kKeyDim;
#pragma unroll
  for (int c = 0; c < 2; ++c) {
#pragma unroll
    for (int i = 0; i < Columns<kKeyDim>::kPlaces; i += 2) {
      visit(*reinterpret_cast<float2*>(first + c * kKeyDim + Columns<kKeyDim>::Place(i)),
            state.At(c, i), state.At(c, i + 1));
    }
  }
}

template <int kKeyDim>
__device__ __forceinline__ void ScanRun(const Scan& scan, int begin, int end) {
  auto& stages = SharedMemory<Stages<kKeyDim>>();
  const int first_column = blockIdx.x * scan.columns_per_block;
  const int head = first_column / scan.rows.layout.value_dim;
  const bool has_columns = Warp() * kFragment < scan.columns_per_block;
  const int column = first_column + Warp() * kFragment + 2 * SumRow(0);
  const float skip = scan.IsDelta() ? 0 : scan.skip[head];  // of Mamba-2, where U is V
  const auto chunk_at = [&](int index) { return ScanChunk{index, min(end - index, kScanTokens)}; };

  // What is too narrow for an asynchronous copy comes a chunk ahead through registers: the values,
  // and one factor for each thread.
  static_assert(kScanThreads == 2 * kScanTokens);
  const int factor_token = threadIdx.x / 2;
  const int factor_kind = threadIdx.x % 2;
  float factor = 0;
  LaneValues values = {};
  const auto fetch = [&](ScanChunk chunk, Stage<kKeyDim>& stage) {
    stage.StartCopying(scan, chunk, head);
    factor = factor_token < chunk.length
                 ? scan.rows.Factors(chunk.begin + factor_token, head)[factor_kind]
                 : 0;
    if (has_columns) values.Load(scan.rows, chunk, column);
  };
  fetch(chunk_at(begin), stages[0]);

  float* seat = scan.states[scan.tokens[begin].seat];
  Columns<kKeyDim> state;
  if (has_columns && scan.tokens[begin].position > 0) {
    ForEachStoredPair(seat, column, state, [](float2 stored, float& first, float& second) {
      first = stored.x;
      second = stored.y;
    });
  }

  for (int index = begin, turn = 0; index < end; index += kScanTokens, turn ^= 1) {
    Stage<kKeyDim>& stage = stages[turn];
    stage.factors[factor_kind][factor_token] = factor;
    WaitForCopies<0>();
    __syncthreads();  // this stage is whole, and no warp still reads the other
    TokenColumns updates = values.Widened();
    if (index + kScanTokens < end) fetch(chunk_at(index + kScanTokens), stages[turn ^ 1]);
    if (!has_columns) continue;
    if (scan.IsDelta()) updates = DeltaUpdates(stage, state, updates);
    Advance(scan, stage, chunk_at(index), column, skip, updates, state);
  }

  if (has_columns) {
    ForEachStoredPair(seat, column, state,
                      [](float2& stored, float first, float second) { stored = {first, second}; });
  }
  __syncthreads();  // the stages are free for another run
}

// The grid's rows take turns at the long runs. A row for every run would have hundreds of blocks
// wait for their shared memory, only to find a decoding token.
// Unless it is told that two blocks will do, ptxas spills a register to fit three.
template <int kKeyDim>
__global__ void __launch_bounds__(kScanThreads, 2) ScanChunksKernel(Scan scan, RunList runs) {
  AwaitEarlierKernels();
  const int count = *runs.count;
  unsigned turn = 0;
  for (int first = 0; first < count; first += kWarpLanes) {
    const int own = first + Lane();
    const bool is_long =
        own < count && runs.starts[own + 1] - runs.starts[own] >= kShortestChunkedRun;
    for (unsigned left = __ballot_sync(kAllLanes, is_long); left != 0; left &= left - 1) {
      if (turn++ % gridDim.y != blockIdx.y) continue;
      const int run = first + __ffs(static_cast<int>(left)) - 1;
      ScanRun<kKeyDim>(scan, runs.starts[run], runs.starts[run + 1]);
    }
  }
}

// Narrow blocks spread one sequence over more multiprocessors. Once those run out, wide blocks are
// better, as they copy a head's tiles half as often.
int ColumnsPerBlock(Queue queue, const RecurrentShape& shape) {
  constexpr int kWide = kScanWarps * kFragment;
  const bool crowded = shape.value_size() / kScanValueMultiple > queue.multiprocessors;
  return crowded && shape.value_dim % kWide == 0 ? kWide : kScanValueMultiple;
}

template <int kKeyDim>
cudaError_t ScanChunks(Queue queue, const Scan& scan, RunList runs, int64_t tokens) {
  constexpr int64_t kBlocksPerMultiprocessor = 8;  // enough to even out runs of unequal length
  const int64_t width = scan.rows.layout.value_size() / scan.columns_per_block;
  const int64_t height =
      std::min({int64_t{runs.most}, tokens / kShortestChunkedRun,
                CeilDiv(kBlocksPerMultiprocessor * queue.multiprocessors, width)});
  return Launch(queue, {width, kScanThreads, sizeof(Stages<kKeyDim>), height},
                ScanChunksKernel<kKeyDim>, scan, runs);
}

}  // namespace

cudaError_t ChunkedRecur(Queue queue, const Batch& batch, const RecurrenceOp& op, RunList runs,
                         std::byte* scratch) {
  if (!FitsChunkedScan(op.shape, op.input.dtype)) return cudaErrorInvalidValue;
  if (runs.starts == nullptr || op.input.rows < kShortestChunkedRun) {
    return Recur(queue, batch, op, runs);
  }
  const Scan scan{.rows = PreparedRows(op, scratch),
                  .tokens = batch.tokens.data(),
                  .heads_per_key = op.heads_per_key,
                  .head_offset = op.head_offset,
                  .skip = reinterpret_cast<const float*>(op.skip.data),
                  .states = Rows<float>(op.states),
                  .output = Rows<uint16_t>(op.output),
                  .columns_per_block = ColumnsPerBlock(queue, op.shape)};
  const auto scan_chunks = op.shape.key_dim == 32   ? ScanChunks<32>
                           : op.shape.key_dim == 64 ? ScanChunks<64>
                                                    : ScanChunks<kMaxScanKeyDim>;
  cudaError_t error = PrepareChunkedScan(queue, batch, op, runs, scan.rows);
  if (error == cudaSuccess) error = scan_chunks(queue, scan, runs, op.input.rows);
  if (error != cudaSuccess) return error;
  return RecurShortRuns(queue, batch, op, runs, kShortestChunkedRun - 1);
}

}  // namespace chorus::cuda
