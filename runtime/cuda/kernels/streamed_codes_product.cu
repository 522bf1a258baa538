// A product whose time goes into widening codes. A warp takes 16 rows, and widens their codes in
// the registers from which tensor cores take them. Only the inputs pass through shared memory.
// Where rows are few, several warps share out the columns of the same ones.
#include "runtime/cuda/kernels/coded_weight.cuh"
#include "runtime/cuda/kernels/groups.cuh"
#include "runtime/cuda/kernels/product_tiles.cuh"
#include "runtime/cuda/kernels/streamed_codes_product.cuh"

namespace chorus::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpLanes;
constexpr int kTileTokens = 64;
constexpr int kEights = kTileTokens / 8;  // tensor cores take the tokens in eights

// A lane loads a piece of 16 bytes, which has one scale. Four adjacent lanes have a strip of a row.
constexpr int PieceColumns(CodeType code) { return 8 * 16 / BitsOf(code); }

// How a block is cut. In a step, each of its `1 << split_bits` sets of warps takes one strip.
struct Cut {
  constexpr int rows() const { return kFragment * kWarps >> split_bits; }
  constexpr int step_chunks() const { return strip_chunks << split_bits; }
  constexpr int stage_chunks() const { return staged_tokens * step_chunks(); }

  int strip_chunks;
  int split_bits;
  int staged_tokens;
  int row_tiles;
};

// What a warp has summed for one token. They take the place of the stages at the end.
using TokenSums = EightSums[kWarps][2];

template <typename T>
struct alignas(128) SharedStart {
  __device__ __forceinline__ uint4* stages() { return reinterpret_cast<uint4*>(this + 1); }
  __device__ __forceinline__ TokenSums* sums() { return reinterpret_cast<TokenSums*>(this + 1); }

  const T* inputs[kTileTokens];
};

constexpr size_t SharedBytes(const Cut& cut) {
  return sizeof(SharedStart<void>) +
         std::max(2 * cut.stage_chunks() * sizeof(uint4), cut.staged_tokens * sizeof(TokenSums));
}

// A lane's pieces of one row.
template <typename T, CodeType kCode>
class RowPieces {
 public:
  static constexpr int kColumns = PieceColumns(kCode);
  static constexpr int kChunks = kColumns / kChunkValues;

  struct Piece {
    uint32_t codes[4];
    uint32_t scale_bits;
    int zero;
  };

  __device__ __forceinline__ RowPieces(const Codes& weight, int row)
      : codes_(weight.rows.codes + row * weight.rows.code_pitch()),
        first_group_(int64_t{row} * weight.rows.format.groups),
        row_scale_(weight.rows.row_scales[row]) {}

  __device__ __forceinline__ void Load(const Codes& weight, unsigned index, Piece& piece) const {
    const WeightFormat& format = weight.rows.format;
    LoadOnce(piece.codes, codes_ + 16 * index);
    if (format.groups == 0) return;
    const int64_t group = first_group_ + weight.GroupOf(index * (kColumns / kGroupUnit));
    const auto scale_as = [&]<typename Bits>(Bits) {
      return reinterpret_cast<const Bits*>(weight.rows.group_scales)[group];
    };
    if (weight.scale_bytes == 1) piece.scale_bits = scale_as(uint8_t{});
    if (weight.scale_bytes == 2) piece.scale_bits = scale_as(uint16_t{});
    if (weight.scale_bytes == 4) piece.scale_bits = scale_as(uint32_t{});
    if (format.has_zeros) piece.zero = weight.rows.zeros[group];
  }

  __device__ __forceinline__ float ScaleOf(const WeightFormat& format, const Piece& piece) const {
    return format.groups > 0 ? row_scale_ * ScaleIn(format.scale, piece.scale_bits) : row_scale_;
  }

  __device__ __forceinline__ static uint4 Widen(const Piece& piece, int chunk, float scale) {
    if constexpr (kCode == CodeType::kInt4) {
      return WidenInt4<T>(piece.codes[chunk], scale, piece.zero);
    } else if constexpr (kCode == CodeType::kFp4) {
      return WidenFp4<T>(piece.codes[chunk], scale);
    } else {
      const uint2 codes{piece.codes[2 * chunk], piece.codes[2 * chunk + 1]};
      return kCode == CodeType::kFp8 ? WidenFp8<T>(codes, scale)
                                     : WidenInt8<T>(codes, scale, piece.zero);
    }
  }

 private:
  const uint8_t* codes_;
  int64_t first_group_;
  float row_scale_;
};

// Where a chunk lies among its token's, so that the pieces of two tokens cover all banks. Copies
// stay whole only if a cache line is permuted within itself like this; else each chunk is fetched
// from L2 alone.
template <int kPieceChunks>
__device__ __forceinline__ unsigned PlaceOf(unsigned token, unsigned chunk) {
  return chunk ^ (token % 2) ^ (kPieceChunks > 2 ? chunk / 8 % 2 * 2 : 0);
}

// The whole block starts the copies of a step's inputs. Columns from `depth` on become zeros.
template <int kPieceChunks, typename T>
__device__ __forceinline__ void FetchInputs(SharedStart<T>& shared, const Cut& cut, int tokens,
                                            int step, int depth) {
  constexpr int kStripChunks = 4 * kPieceChunks;
  const unsigned chunk = threadIdx.x & (cut.step_chunks() - 1);
  const int column = (step * cut.step_chunks() + chunk) * kChunkValues;
  uint4* stage = shared.stages() + step % 2 * cut.stage_chunks();
#pragma unroll 2
  for (int token = threadIdx.x / kStripChunks >> cut.split_bits; token < tokens;
       token += kThreads / kStripChunks >> cut.split_bits) {
    CopyAsync(stage + token * cut.step_chunks() + PlaceOf<kPieceChunks>(token, chunk),
              shared.inputs[token] + (column < depth ? column : 0), column < depth ? 16 : 0);
  }
  CommitCopies();
}

// The whole block calls it. A lane's sums are those of two tokens for each of its two rows.
template <typename T, CodeType kCode>
__device__ __forceinline__ void SumStrips(const Codes& weight, const int (&row_numbers)[2],
                                          const Cut& cut, int tokens, float (&sums)[kEights][4]) {
  using Row = RowPieces<T, kCode>;
  constexpr int kAhead = BitsOf(kCode) == 8 ? 3 : 2;
  auto& shared = SharedMemory<SharedStart<T>>();
  const auto depth = static_cast<int>(weight.rows.columns);
  const int pieces = depth / Row::kColumns;
  const int steps = (pieces + (4 << cut.split_bits) - 1) >> (2 + cut.split_bits);
  const int strip = Warp() & ((1 << cut.split_bits) - 1);
  const Row rows[2] = {{weight, row_numbers[0]}, {weight, row_numbers[1]}};
  // Pieces past the end repeat the last, and meet inputs of zero.
  const auto load = [&](int step, typename Row::Piece(&to)[2]) {
    if (step >= steps) return;
    const int index = min(((step << cut.split_bits) + strip) * 4 + Lane() % 4, pieces - 1);
#pragma unroll
    for (int r = 0; r < 2; ++r) rows[r].Load(weight, index, to[r]);
  };

  typename Row::Piece ahead[kAhead][2] = {};
#pragma unroll
  for (int i = 0; i < kAhead; ++i) {
    ahead[i][0].zero = ahead[i][1].zero = weight.rows.format.usual_zero();
    load(i, ahead[i]);
  }
  __syncthreads();  // the tokens' addresses are there
  FetchInputs<Row::kChunks>(shared, cut, tokens, 0, depth);
  const uint4* lane_inputs = shared.stages() + Lane() / 4 * cut.step_chunks();
  const int first_chunk = (4 * strip + Lane() % 4) * Row::kChunks;
#pragma unroll 1
  for (int first = 0; first < steps; first += kAhead) {
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const int step = first + i;
      if (step >= steps) break;
      WaitForCopies<0>();
      __syncthreads();  // this stage has landed, and the other is free
      if (step + 1 < steps) FetchInputs<Row::kChunks>(shared, cut, tokens, step + 1, depth);
      uint4 wide[2][Row::kChunks];
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const float scale = rows[r].ScaleOf(weight.rows.format, ahead[i][r]);
#pragma unroll
        for (int c = 0; c < Row::kChunks; ++c) wide[r][c] = Row::Widen(ahead[i][r], c, scale);
      }
      load(step + kAhead, ahead[i]);
      const uint4* inputs = lane_inputs + step % 2 * cut.stage_chunks();
#pragma unroll
      for (int eight = 0; eight < kEights; ++eight, inputs += 8 * cut.step_chunks()) {
        if (8 * eight >= tokens) break;
#pragma unroll
        for (int c = 0; c < Row::kChunks; ++c)
          MultiplyChunks<T>(sums[eight], wide[0][c], wide[1][c],
                            inputs[PlaceOf<Row::kChunks>(Lane() / 4, first_chunk + c)]);
      }
    }
  }
}

// The whole block adds up the sums of the warps that had the same rows, and writes the outputs.
template <typename T>
__device__ __forceinline__ void StoreTile(const Product<T>& product, const Group& group,
                                          TilePlace place, const Cut& cut, int tokens,
                                          const float (&sums)[kEights][4]) {
  TokenSums* staged = SharedMemory<SharedStart<T>>().sums();
  __syncthreads();  // the stages are free
#pragma unroll
  for (int eight = 0; eight < kEights; ++eight) {
    if (8 * eight >= tokens) break;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      staged[8 * eight + SumColumn() + i % 2][Warp()][i / 2].values[Lane() / 4] = sums[eight][i];
  }
  __syncthreads();
  const bool gated = product.epilogue.gated;
  const int row_chunks = cut.rows() / (gated ? kFragment : kChunkValues);
#pragma unroll 1
  for (int item = threadIdx.x; item < tokens * row_chunks; item += kThreads) {
    const int token = item / row_chunks;
    const int row = item % row_chunks * (gated ? kFragment : kChunkValues);
    const int column = OutputColumn(product, place.first_row + row);
    if (column >= product.epilogue.outputs) continue;
    EightSums totals{};
    EightSums ups{};
#pragma unroll 1
    for (int split = 0; split < 1 << cut.split_bits; ++split) {
      const auto& halves = staged[token][(row / kFragment << cut.split_bits) + split];
#pragma unroll
      for (int i = 0; i < kChunkValues; ++i) {
        totals.values[i] += halves[row / kChunkValues % 2][i];
        ups.values[i] += halves[1][i];
      }
    }
    StoreOutputs(product, group.part,
                 group.OutputAt(place.first_token + token, product.output.stride), column, totals,
                 ups);
  }
}

template <typename T, CodeType kCode>
__global__ void __launch_bounds__(kThreads, 2)
    StreamedCodesProductKernel(Product<T> product, Codes weight, Grouping grouping, Cut cut) {
  AwaitEarlierKernels();
  for (int block = blockIdx.x;; block += gridDim.x) {
    const Group group = FindGroup(grouping, block / cut.row_tiles, kTileTokens);
    if (group.tokens == 0) return;
    const TilePlace place{(block / cut.row_tiles - group.first_tile) * kTileTokens,
                          block % cut.row_tiles * cut.rows()};
    const int tokens = min(group.tokens - place.first_token, kTileTokens);
    if (const int token = threadIdx.x; token < tokens) {
      SharedMemory<SharedStart<T>>().inputs[token] =
          product.input.data + group.InputAt(place.first_token + token, product.input.stride);
    }
    int rows[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int in_tile = (Warp() >> cut.split_bits) * kFragment + SumRow(half);
      rows[half] =
          group.part * product.part_rows + max(WeightRow(product, place.first_row + in_tile), 0);
    }
    float sums[kEights][4] = {};
    SumStrips<T, kCode>(weight, rows, cut, tokens, sums);
    StoreTile(product, group, place, cut, tokens, sums);
  }
}

// The fewest warps to a row that keep the GPU busy, as far as their inputs fit in shared memory.
Cut CutFor(Queue queue, const Matrix& weight, const Grouping& grouping) {
  constexpr size_t kMostSharedBytes = 99 << 10;  // on sm_86 and sm_89
  const auto with_split = [&](int bits) {
    Cut cut{4 * PieceColumns(weight.format.code) / kChunkValues, bits,
            static_cast<int>(RoundUp(std::min(grouping.rows, kTileTokens), 8)), 0};
    cut.row_tiles = RowTiles(weight, cut.rows());
    return cut;
  };
  Cut cut = with_split(0);
  while (cut.rows() > kFragment &&
         2 * GroupedBlocks(queue, grouping, kTileTokens, cut.row_tiles) <
             3 * queue.multiprocessors &&
         SharedBytes(with_split(cut.split_bits + 1)) <= kMostSharedBytes) {
    cut = with_split(cut.split_bits + 1);
  }
  return cut;
}

template <typename T>
auto KernelFor(CodeType code) {
  if (code == CodeType::kInt4) return StreamedCodesProductKernel<T, CodeType::kInt4>;
  if (code == CodeType::kFp4) return StreamedCodesProductKernel<T, CodeType::kFp4>;
  if (code == CodeType::kInt8) return StreamedCodesProductKernel<T, CodeType::kInt8>;
  return StreamedCodesProductKernel<T, CodeType::kFp8>;
}

}  // namespace

bool FitsStreamedCodesProduct(const LinearOp& op, const Grouping& grouping) {
  const WeightFormat& format = op.weight->format;
  const int piece = PieceColumns(format.code);
  return (grouping.parts > 1 || grouping.rows <= 2 * kTileTokens) && !format.is_mapped() &&
         op.weight->columns % piece == 0 && format.group_size % piece == 0 &&
         HasAlignedRows(op.input) && grouping.input_step % kChunkValues == 0;
}

cudaError_t StreamedCodesProduct(Queue queue, const LinearOp& op, const Grouping& grouping) {
  const Cut cut = CutFor(queue, *op.weight, grouping);
  const Grid grid{GroupedBlocks(queue, grouping, kTileTokens, cut.row_tiles), kThreads,
                  SharedBytes(cut)};
  return WithHalfType(op.weight->dtype, [&]<typename T>(T) {
    return Launch(queue, grid, KernelFor<T>(op.weight->format.code), Product<T>(op),
                  Codes(*op.weight), grouping, cut);
  });
}

}  // namespace chorus::cuda
