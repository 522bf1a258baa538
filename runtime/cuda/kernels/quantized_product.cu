// The 16-bit product with a quantised weight, dense or grouped. A block's first warps multiply as
// in product_tiles.cuh, which gives the same bits as the widened weight would. Meanwhile its other
// warps fetch the codes, and widen the next stage's in shared memory.
#include "runtime/cuda/kernels/coded_weight.cuh"
#include "runtime/cuda/kernels/groups.cuh"
#include "runtime/cuda/kernels/product_tiles.cuh"
#include "runtime/cuda/kernels/streamed_codes_product.cuh"

namespace chorus::cuda {
namespace {

// The stages of `Base` are those of the inputs. They come from the L2 cache, so they need fewer.
template <typename Base, int widening_warps, int code_stages, int resident_blocks = 2>
struct WideningTiling : Base {
  static constexpr int kWideners = kWarpLanes * widening_warps;
  static constexpr int kAllThreads = Base::kThreads + kWideners;
  static constexpr int kCodeStages = code_stages;
  static constexpr int kResidentBlocks = resident_blocks;  // that registers must leave room for
  static constexpr int kRowThreads = kWideners / Base::kRows;
  static constexpr int kThreadUnits = Base::kDepth / kGroupUnit / kRowThreads;  // in a stage
};

// With few tokens, widening is most of the work. Sums are never split, so only narrow tiles give
// every multiprocessor a share of a dense weight.
using NarrowTiles = WideningTiling<Tiling<16, 16, 256, 3, 16, 16>, 8, 6>;
using FewTokenTiles =
    WideningTiling<Tiling<16, 64, 64, 4, 16, 16, /*any_alignment=*/true>, 4, 6, 3>;
using SquareTiles = WideningTiling<MediumTiles, 4, 5>;
using ManyTokenTiles = WideningTiling<Tiling<128, 64, 64, 3, 64, 32>, 4, 3>;

template <typename T, typename Tiles>
struct WideningStages {
  // What a thread has fetched for a unit. Copies move whole words, so a scale or a zero comes with
  // its neighbours.
  struct Units {
    uint4 codes[Tiles::kWideners];
    uint32_t scales[Tiles::kWideners];
    uint32_t zeros[Tiles::kWideners];
  };

  Tile<T, Tiles::kTokens, Tiles::kDepth> inputs[Tiles::kStages];
  Tile<T, Tiles::kRows, Tiles::kDepth> weights[2];
  Units units[Tiles::kCodeStages][Tiles::kThreadUnits];
};

// One thread's units of one row. It widens only what it has fetched itself, so no barrier comes
// between the two.
template <typename T, typename Tiles>
class UnitStream {
 public:
  using Shared = WideningStages<T, Tiles>;

  // `row` counts within the part, and is negative if it doesn't exist.
  __device__ __forceinline__ UnitStream(const Codes& weight, int part, int row)
      : weight_(weight), part_(part), row_(row) {
    const QuantizedRows& all = weight.rows;
    const int64_t index = part * all.rows + max(row, 0);
    codes_ = all.codes + index * all.code_pitch();
    first_group_ = index * all.format.groups;
    row_scale_ = all.row_scales[index];
  }

  // Adjacent lanes take 8 rows, so that their stores cover all banks.
  __device__ __forceinline__ static int TileRow() {
    return Thread() / (8 * Tiles::kRowThreads) * 8 + Thread() % 8;
  }

  __device__ __forceinline__ void Fetch(Shared& shared, int step) const {
    const QuantizedRows& all = weight_.rows;
#pragma unroll
    for (int i = 0; i < Tiles::kThreadUnits; ++i) {
      const int unit = step * kStageUnits + UnitInStage(i);
      if (row_ < 0 || unit >= weight_.whole_units) break;
      auto& to = shared.units[step % Tiles::kCodeStages][i];
      if (BitsOf(all.format.code) == 8) {
        CopyAhead<kGroupUnit>(&to.codes[Thread()], codes_ + unit * kGroupUnit);
      } else {
        CopyAhead<kGroupUnit / 2>(&to.codes[Thread()], codes_ + unit * (kGroupUnit / 2));
      }
      if (all.format.groups == 0) continue;
      const int64_t group = first_group_ + weight_.GroupOf(unit);
      CopyAhead<4>(&to.scales[Thread()], all.group_scales + (group * weight_.scale_bytes & ~3));
      if (all.format.has_zeros) CopyAhead<4>(&to.zeros[Thread()], all.zeros + (group & ~3));
    }
    CommitCopies();  // also when empty, so that the waits count alike
  }

  // Rows that don't exist are left as they are, since they reach only outputs that don't exist.
  __device__ __forceinline__ void Widen(Shared& shared, int step) const {
    if (row_ < 0) return;
    const WeightFormat& format = weight_.rows.format;
#pragma unroll 1
    for (int i = 0; i < Tiles::kThreadUnits; ++i) {
      const int unit = step * kStageUnits + UnitInStage(i);
      T* first = shared.weights[step % 2].At(TileRow(), 2 * UnitInStage(i));
      T* second = shared.weights[step % 2].At(TileRow(), 2 * UnitInStage(i) + 1);
      if (unit >= weight_.whole_units) {
        WidenOneByOne(unit * kGroupUnit, first, second);
        continue;
      }
      const auto& from = shared.units[step % Tiles::kCodeStages][i];
      float scale = row_scale_;
      int zero = format.usual_zero();
      if (format.groups > 0) {
        const int group = static_cast<int>(first_group_ & 3) + weight_.GroupOf(unit);
        scale *=
            ScaleIn(format.scale, from.scales[Thread()] >> 8 * (group * weight_.scale_bytes & 3));
        if (format.has_zeros) zero = static_cast<uint8_t>(from.zeros[Thread()] >> 8 * (group & 3));
      }
      const WideUnit wide = WidenUnit<T>(format.code, from.codes[Thread()], scale, zero);
      *reinterpret_cast<uint4*>(first) = wide.first;
      *reinterpret_cast<uint4*>(second) = wide.second;
    }
  }

 private:
  static constexpr int kStageUnits = Tiles::kDepth / kGroupUnit;

  __device__ __forceinline__ static int Thread() { return threadIdx.x - Tiles::kThreads; }
  __device__ __forceinline__ static int UnitInStage(int i) {
    return i * Tiles::kRowThreads + Thread() / 8 % Tiles::kRowThreads;
  }

  // For mapped groups, and the end of a row. Columns past that become zeros.
  __device__ __forceinline__ void WidenOneByOne(int column, T* first, T* second) const {
    *reinterpret_cast<Chunk<T>*>(first) = {};
    *reinterpret_cast<Chunk<T>*>(second) = {};
    const QuantizedRows part = weight_.rows.Part(part_);
    const int count = min(static_cast<int>(part.columns) - column, kGroupUnit);
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      T* chunk = i < kChunkValues ? first : second;
      chunk[i % kChunkValues] = Narrow<T>(part.Value(row_, column + i));
    }
  }

  const Codes& weight_;
  int part_;
  int row_;
  const uint8_t* codes_;
  int64_t first_group_;
  float row_scale_;
};

// The two kinds of warp meet before each step, after the last, and after the sums are stored.

template <typename T, typename Tiles>
__device__ __forceinline__ void WidenSteps(const Product<T>& product, const Codes& weight, int part,
                                           TilePlace place, int steps) {
  using Stream = UnitStream<T, Tiles>;
  auto& shared = SharedMemory<WideningStages<T, Tiles>>();
  const Stream stream(weight, part, WeightRow(product, place.first_row + Stream::TileRow()));
#pragma unroll 1
  for (int step = 1 - Tiles::kCodeStages; step < steps; ++step) {
    stream.Fetch(shared, step + Tiles::kCodeStages - 1);
    if (step < 0) continue;
    WaitForCopies<Tiles::kCodeStages - 1>();
    stream.Widen(shared, step);
    MeetOtherWarps<Tiles::kAllThreads>();
  }
  MeetOtherWarps<Tiles::kAllThreads>();
  MeetOtherWarps<Tiles::kAllThreads>();
}

template <typename T, typename Tiles>
__device__ __forceinline__ void MultiplySteps(const Product<T>& product, const Group& group,
                                              TilePlace place, int steps) {
  auto& shared = SharedMemory<WideningStages<T, Tiles>>();
  const auto input_rows = InputFetcher<Tiles>(product, group, place);
  WarpSums<T, Tiles> sums;
#pragma unroll 1
  for (int step = 1 - Tiles::kStages; step < steps; ++step) {
    if (step >= 0) {
      WaitForCopies<Tiles::kStages - 2>();
      MeetOtherWarps<Tiles::kAllThreads>();  // this step's tiles are ready, and the last's are free
    }
    const int ahead = step + Tiles::kStages - 1;
    if (ahead < steps) {
      input_rows.Fetch(shared.inputs[ahead % Tiles::kStages], ahead * Tiles::kDepth, product.depth);
    }
    CommitCopies();
    if (step >= 0) sums.Add(shared.inputs[step % Tiles::kStages], shared.weights[step % 2]);
  }
  MeetOtherWarps<Tiles::kAllThreads>();
  sums.Store(product, group, place, Reuse<typename WarpSums<T, Tiles>::Staging>(shared.inputs));
  MeetOtherWarps<Tiles::kAllThreads>();
}

template <typename T, typename Tiles>
__global__ void __launch_bounds__(Tiles::kAllThreads, Tiles::kResidentBlocks)
    QuantizedProductKernel(Product<T> product, Codes weight, Grouping grouping, int row_tiles) {
  AwaitEarlierKernels();
  const int steps = (product.depth + Tiles::kDepth - 1) / Tiles::kDepth;
  for (int block = blockIdx.x;; block += gridDim.x) {
    const Group group = FindGroup(grouping, block / row_tiles, Tiles::kTokens);
    if (group.tokens == 0) return;
    const TilePlace place =
        PlaceOfTile<Tiles>(group.tokens, block - group.first_tile * row_tiles, row_tiles);
    if (threadIdx.x < Tiles::kThreads) {
      MultiplySteps<T, Tiles>(product, group, place, steps);
    } else {
      WidenSteps<T, Tiles>(product, weight, group.part, place, steps);
    }
  }
}

// A block takes a row, and a thread every blockDim.x-th unit.
template <typename T>
__global__ void __launch_bounds__(kMaxBlockThreads)
    WidenRowsKernel(Codes weight, int first_row, Rows<T> output) {
  AwaitEarlierKernels();
  const QuantizedRows& all = weight.rows;
  const WeightFormat& format = all.format;
  const int64_t row = first_row + blockIdx.x;
  const uint8_t* codes = all.codes + row * all.code_pitch();
  for (int unit = threadIdx.x; unit < weight.whole_units; unit += blockDim.x) {
    uint4 bits{};
    if (BitsOf(format.code) == 8) {
      bits = reinterpret_cast<const uint4*>(codes)[unit];
    } else {
      const uint2 half = reinterpret_cast<const uint2*>(codes)[unit];
      bits = {half.x, half.y, 0, 0};
    }
    const int64_t group = row * format.groups + weight.GroupOf(unit);
    float scale = all.row_scales[row];
    if (format.groups > 0) scale *= ScaleValue(format.scale, all.group_scales, group);
    const int zero = format.has_zeros ? all.zeros[group] : format.usual_zero();
    reinterpret_cast<WideUnit*>(output[blockIdx.x])[unit] =
        WidenUnit<T>(format.code, bits, scale, zero);
  }
  for (int at = weight.whole_units * kGroupUnit + threadIdx.x; at < all.columns; at += blockDim.x) {
    output[blockIdx.x][at] = Narrow<T>(all.Value(row, at));
  }
}

template <typename T, typename Tiles>
cudaError_t LaunchTiles(Queue queue, const LinearOp& op, const Grouping& grouping) {
  static_assert(sizeof(WideningStages<T, Tiles>) <= 99 << 10, "the most on sm_86 and sm_89");
  const int row_tiles = RowTiles(*op.weight, Tiles::kRows);
  const Grid grid{GroupedBlocks(queue, grouping, Tiles::kTokens, row_tiles), Tiles::kAllThreads,
                  sizeof(WideningStages<T, Tiles>)};
  return Launch(queue, grid, QuantizedProductKernel<T, Tiles>, Product<T>(op), Codes(*op.weight),
                grouping, row_tiles);
}

// Whether such tiles leave few multiprocessors idle.
template <typename Tiles>
bool Fills(Queue queue, const LinearOp& op, const Grouping& grouping) {
  const int64_t blocks =
      GroupedBlocks(queue, grouping, Tiles::kTokens, RowTiles(*op.weight, Tiles::kRows));
  return 4 * blocks >= 3 * queue.multiprocessors;
}

}  // namespace

// The largest tiles that an average group fills, and that keep the GPU busy.
cudaError_t QuantizedProduct(Queue queue, const LinearOp& op, const Grouping& grouping) {
  if (!queue.deterministic && FitsStreamedCodesProduct(op, grouping))
    return StreamedCodesProduct(queue, op, grouping);
  const int tokens = grouping.usual_rows;
  return WithHalfType(op.weight->dtype, [&]<typename T>(T) {
    if (!HasAlignedRows(op.input)) return LaunchTiles<T, FewTokenTiles>(queue, op, grouping);
    if (tokens > SquareTiles::kTokens && FitsDepth<ManyTokenTiles>(*op.weight) &&
        Fills<ManyTokenTiles>(queue, op, grouping)) {
      return LaunchTiles<T, ManyTokenTiles>(queue, op, grouping);
    }
    if (tokens > FewTokenTiles::kTokens && Fills<SquareTiles>(queue, op, grouping)) {
      return LaunchTiles<T, SquareTiles>(queue, op, grouping);
    }
    if (Fills<FewTokenTiles>(queue, op, grouping)) {
      return LaunchTiles<T, FewTokenTiles>(queue, op, grouping);
    }
    return LaunchTiles<T, NarrowTiles>(queue, op, grouping);
  });
}

cudaError_t WidenRows(Queue queue, const Matrix& weight, int64_t first_row, const Tensor& output) {
  return WithHalfType(weight.dtype, [&]<typename T>(T) {
    return Launch(queue, {output.rows, ThreadsFor(weight.columns / kGroupUnit, 256)},
                  WidenRowsKernel<T>, Codes(weight), static_cast<int>(first_row), Rows<T>(output));
  });
}

}  // namespace chorus::cuda
