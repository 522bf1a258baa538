#include "runtime/cpu/linear.h"

#include <algorithm>
#include <utility>

#include "runtime/cpu/instruction_set.h"
#include "runtime/cpu/memory.h"
#include "runtime/cpu/packed_matrix.h"
#include "runtime/cpu/targets.h"
#include "util/status.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/linear.cc"
#include <hwy/foreach_target.h>
#include "runtime/cpu/linear_inputs-inl.h"
#include "runtime/cpu/linear_outputs-inl.h"
#include "runtime/cpu/linear_tiles-inl.h"
#include "runtime/cpu/pair_trial-inl.h"
#include "runtime/cpu/quantized_products-inl.h"
#include "runtime/cpu/widened_products-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {
namespace {

bool TakesIntegers(const MatrixShape& weight) {
  return weight.format.quantized_inputs && HasIntegerProducts(weight.format);
}

// Few tokens: memory is the limit. A thread's panels form long streams that it reads side by side,
// which keeps more loads in flight than one would. AMX makes its own streams within a panel.
template <typename T>
int64_t Streams(int64_t tokens) {
  if (UsesTiles<T>(tokens)) return 1;
  return IsIntel() ? kTaskPanels : 2;  // more were slower on Zen 5
}

// How many bytes ahead of its loads each stream prefetches.
template <typename T>
int64_t PrefetchDistance(int64_t tokens) {
  // With dot products, an AMD core's own prefetcher keeps up, and asking ahead gets in its way. On
  // Zen 4 that cost one token 15%, and six tokens 35%.
  if (std::is_same_v<T, DotPair> && !IsIntel()) return 0;
  constexpr int64_t kBytesInFlight = 8192;
  return kBytesInFlight / Streams<T>(tokens);
}

template <typename T>
void StreamPlain(const Product& op, const Tensor& input, Range panels, int64_t stream_length,
                 int64_t streams, float* sums) {
  // A panel that takes several passes is read whole by the first, so all of them fetch the next.
  const bool whole = StripsAtOnce(op.tokens) < kStripsPerPanel || UsesTiles<T>(op.tokens);
  const int64_t depth = PanelDepth<T>(*op.weight);
  const int64_t column_bytes = kPanelRows * sizeof(T);
  const int64_t ahead = whole ? depth * column_bytes : PrefetchDistance<T>(op.tokens);
  const T* weights = PackedPanel<T>(*op.weight, op.part, panels.begin);
  const TileWork<T> work{.inputs = input.row(0),
                         .input_stride = input.stride,
                         .depth = depth,
                         .weights = weights,
                         .panel_stride = stream_length * depth * kPanelRows,
                         .sums = sums,
                         .resume = false,
                         .prefetch = reinterpret_cast<const char*>(weights) + ahead,
                         .prefetch_step = whole && panels.size() == 1 ? 0 : column_bytes};
  MultiplyPanels(work, op.tokens, streams);
}

// Takes every `stream_length`-th of `panels`: one from each stream.
template <typename T>
void StreamPanels(const Product& op, const Tensor& input, Range panels, int64_t stream_length) {
  const int64_t streams = CeilDiv(panels.size(), stream_length);
  if (streams <= 0) return;
  HWY_ALIGN float sums[kDirectTokens * kSumsStride];
  if (!op.weight->format.is_quantized()) {
    StreamPlain<T>(op, input, panels, stream_length, streams, sums);
  } else if constexpr (kHoldsWidened<T>) {
    StreamWidened<T>(op, input, panels.begin, stream_length, streams, sums);
  }
  for (int64_t stream = 0; stream < streams; ++stream) {
    Finish(op, sums + stream * kPanelRows, {0, op.tokens},
           Range{0, 1} + (panels.begin + stream * stream_length));
  }
}

template <typename T>
void StreamWeights(const Product& op, LinearScratch& scratch, ThreadPool& pool) {
  const int64_t panel_count = PanelCount(*op.weight);
  const int64_t stream_length = CeilDiv(panel_count, pool.size() * Streams<T>(op.tokens));
  const size_t thread_floats = CutFloats(op.tokens, op.weight->columns);
  pool.Run(pool.size() * stream_length, [&](int64_t task, int thread) HWY_ATTR {
    const Range share = Share(panel_count, task / stream_length, pool.size());
    const Tensor input =
        kIsPair<T> ? GatherRows<T>(op, OwnInputsOf(scratch, thread, thread_floats, 0)) : op.input;
    StreamPanels<T>(op, input, {share.begin + task % stream_length, share.end}, stream_length);
  });
  ++scratch.earlier_blocks;
}

// AMX takes a block at once, and would wait for the weights if it were as small as the others'.
template <typename T>
struct Blocking {
  static constexpr bool kAmx = std::is_same_v<T, AmxPair>;
  static constexpr int64_t kBlock = kAmx ? 2 * kBlockTokens : kBlockTokens;
  static constexpr int64_t kTile = kAmx ? kBlock : kTileTokens;
  static constexpr int64_t kUnit = kAmx ? kAmxTokens : 1;
  static_assert(kBlock % kUnit == 0);
};

// Many tokens: arithmetic is the limit. Each tile of tokens passes over a panel in the cache, and
// meanwhile fetches its share of the next.
template <typename T>
void MultiplyBlock(const Product& op, const float* cut, Range tokens, Range panels) {
  const int64_t depth = PanelDepth<T>(*op.weight);
  const int64_t pieces = CeilDiv(depth, kPieceInputs);
  const int64_t tiles = CeilDiv(tokens.size(), Blocking<T>::kTile);
  PanelPieces<T> source(op);
  const int64_t step = CeilDiv(source.stored_bytes(), tiles);
  // Divisions are too slow for the inner loops.
  Range rows_of[Blocking<T>::kBlock / Blocking<T>::kTile];
  for (int64_t tile = 0; tile < tiles; ++tile) rows_of[tile] = Share(tokens.size(), tile, tiles);

  HWY_ALIGN float sums[Blocking<T>::kBlock * kSumsStride];
  for (int64_t piece = 0; piece < pieces; ++piece) {
    const Range columns = ColumnsOfPiece<T>(depth, piece, pieces);
    const bool last_piece = piece + 1 == pieces;
    for (int64_t panel = 0; panel < panels.size(); ++panel) {
      const T* weights = source.Get(panels.begin + panel, columns);
      const char* next = panel + 1 < panels.size()
                             ? source.Stored(panels.begin + panel + 1, columns.begin)
                         : last_piece ? source.Stored(panels.end, 0)
                                      : source.Stored(panels.begin, columns.end);
      for (int64_t tile = 0; tile < tiles; ++tile) {
        const Range rows = rows_of[tile];
        const TileWork<T> work{
            .inputs = cut + (piece * op.tokens + tokens.begin + rows.begin) * kPieceStride,
            .input_stride = kPieceStride,
            .depth = columns.size(),
            .weights = weights,
            .panel_stride = 0,
            .sums = sums + rows.begin * kSumsStride + panel * kPanelRows,
            .resume = piece > 0,
            .prefetch = next + tile * step * columns.size(),
            .prefetch_step = step};
        MultiplyPanels(work, rows.size(), 1);
      }
    }
  }
  Finish(op, sums, tokens, panels);
}

template <typename T>
void MultiplyBlocks(const Product& op, float* cut, ThreadPool& pool) {
  const int64_t cuts = std::min<int64_t>(pool.size(), CeilDiv(op.tokens, kTileTokens));
  pool.Run(cuts, [&](int64_t task, int)
                     HWY_ATTR { CutIntoPieces<T>(op, Share(op.tokens, task, cuts), cut); });
  const int64_t blocks = CeilDiv(op.tokens, Blocking<T>::kBlock);
  const int64_t groups = TasksPerBlock(*op.weight, blocks, pool);
  pool.Run(blocks * groups, [&](int64_t task, int) HWY_ATTR {
    MultiplyBlock<T>(op, cut, ShareInUnits(op.tokens, Blocking<T>::kUnit, task / groups, blocks),
                     Share(PanelCount(*op.weight), task % groups, groups));
  });
}

// Does one of a block's tasks.
template <typename T>
void MultiplyGathered(const Product& op, int64_t task, int64_t tasks, OwnInputs own) {
  const int64_t panel_count = PanelCount(*op.weight);
  if (op.tokens > kDirectTokens) {
    if (!own.filled) CutIntoPieces<T>(op, {0, op.tokens}, own.values);
    return MultiplyBlock<T>(op, own.values, {0, op.tokens}, Share(panel_count, task, tasks));
  }
  const Tensor rows = GatherRows<T>(op, own);
  const int64_t stream_length = CeilDiv(panel_count, Streams<T>(op.tokens));
  const Range firsts = Share(stream_length, task, tasks);
  for (int64_t first = firsts.begin; first < firsts.end; ++first) {
    StreamPanels<T>(op, rows, {first, panel_count}, stream_length);
  }
}

// Multiplies blocks of up to `most_tokens`, each by its own part of `weight`, in one loop.
void MultiplyParts(const Matrix& weight, int64_t blocks, int64_t most_tokens,
                   absl::FunctionRef<Product(int64_t block)> product_of, LinearScratch& scratch,
                   ThreadPool& pool) {
  if (blocks == 0 || weight.rows == 0) return;
  const int64_t tasks = TasksPerBlock(weight, blocks, pool);
  const size_t thread_floats = CutFloats(most_tokens, weight.columns);
  WithWeightType(weight, scratch, [&]<typename T>(T) {
    pool.Run(blocks * tasks, [&](int64_t task, int thread) HWY_ATTR {
      const int64_t block = task / tasks;
      const OwnInputs own = OwnInputsOf(scratch, thread, thread_floats, block);
      if (!TakesIntegers(weight))
        return MultiplyGathered<T>(product_of(block), task % tasks, tasks, own);
      MultiplyGatheredIntegers(product_of(block), Share(PanelCount(weight), task % tasks, tasks),
                               own, scratch.integer_products);
    });
  });
  scratch.earlier_blocks += blocks;
}

}  // namespace

template <typename T>
void MultiplyPairPanel(TileWork<T> work, int tokens) {
  const int64_t tiles = CeilDiv(tokens, Blocking<T>::kTile);
  for (int64_t tile = 0; tile < tiles; ++tile) {
    const int64_t rows = Share(tokens, tile, tiles).size();
    MultiplyPanels(work, static_cast<int>(rows), 1);
    work.inputs += rows * kPieceStride;
    work.sums += rows * kSumsStride;
  }
}

template void MultiplyPairPanel(TileWork<BF16Pair>, int);
#if HWY_TARGET == HWY_AVX3
template void MultiplyPairPanel(TileWork<DotPair>, int);
template void MultiplyPairPanel(TileWork<AmxPair>, int);
#endif

void LinearKernel(const LinearOp& op, LinearScratch& scratch, ThreadPool& pool) {
  if (op.input.rows == 0 || op.weight->rows == 0) return;
  if (TakesIntegers(*op.weight)) {
    if (op.input.rows > kDirectTokens) return IntegerLinear({op}, scratch, pool);
    const auto whole = [&](int64_t) { return Product{op}; };
    return MultiplyParts(*op.weight, 1, op.input.rows, whole, scratch, pool);
  }
  WithWeightType(*op.weight, scratch, [&]<typename T>(T) {
    if (op.input.rows <= kDirectTokens) {
      StreamWeights<T>({op}, scratch, pool);
    } else {
      MultiplyBlocks<T>({op}, scratch.inputs.as<float>().data(), pool);
    }
  });
}

void HeadLinearKernel(const HeadLinearOp& op, LinearScratch& scratch, ThreadPool& pool) {
  const Matrix& weight = *op.weight;
  const int64_t head_blocks = CeilDiv(op.input.rows, kBlockTokens);
  const auto product_of = [&](int64_t block) {
    const int64_t head = block / head_blocks;
    const Range tokens = Share(op.input.rows, block % head_blocks, head_blocks);
    const Range inputs = Range{0, weight.columns} + head * op.input_step;
    const Range outputs = Range{0, weight.outputs()} + head * op.output_step;
    return Product{{.input = op.input.Rows(tokens).Columns(inputs),
                    .weight = &weight,
                    .output = op.output.Rows(tokens).Columns(outputs)},
                   tokens.size(),
                   head};
  };
  MultiplyParts(weight, weight.parts * head_blocks, std::min(op.input.rows, kBlockTokens),
                product_of, scratch, pool);
}

void ExpertLinearKernel(const ExpertLinearOp& op, LinearScratch& scratch, ThreadPool& pool) {
  const std::span<const int32_t> offsets = op.sorted.offsets;
  const int64_t experts = op.weight->parts;
  int32_t first_blocks[kMaxExperts + 1];
  first_blocks[0] = 0;
  int64_t most_routes = 0;
  for (int64_t expert = 0; expert < experts; ++expert) {
    const int64_t routes = offsets[expert + 1] - offsets[expert];
    first_blocks[expert + 1] = first_blocks[expert] + CeilDiv(routes, kBlockTokens);
    most_routes = std::max(most_routes, routes);
  }
  const auto product_of = [&](int64_t block) {
    const int64_t expert =
        std::upper_bound(first_blocks, first_blocks + experts, block) - first_blocks - 1;
    const Range routes = Share(offsets[expert + 1] - offsets[expert], block - first_blocks[expert],
                               first_blocks[expert + 1] - first_blocks[expert]);
    const Range rows = Range{expert, expert + 1} * op.weight->rows;
    return Product{{.input = op.input,
                    .weight = op.weight,
                    .bias = op.bias ? op.bias.Columns(rows) : Tensor(),
                    .activation = op.activation,
                    .output = op.output,
                    .gate_shape = op.gate_shape},
                   routes.size(),
                   expert,
                   &op.sorted.order[offsets[expert] + routes.begin],
                   op.routes_per_input};
  };
  MultiplyParts(*op.weight, first_blocks[experts], std::min(most_routes, kBlockTokens), product_of,
                scratch, pool);
}

size_t ScratchFloats(const WorkLimits& limits, int threads) {
  const auto gathered = [&](int64_t rows, int64_t inputs) {
    return threads * CutFloats(std::min(rows, kBlockTokens), inputs);
  };
  return std::max({CutFloats(limits.tokens, limits.linear_inputs),
                   gathered(limits.tokens, limits.linear_inputs),
                   gathered(limits.routes, limits.expert_inputs)});
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace chorus::cpu {

HWY_EXPORT(LinearKernel);
HWY_EXPORT(HeadLinearKernel);
HWY_EXPORT(ExpertLinearKernel);
HWY_EXPORT(ScratchFloats);
HWY_EXPORT(FastestBf16Products);

absl::StatusOr<LinearScratch> LinearScratch::For(const WorkLimits& limits, int threads) {
  const size_t floats = HWY_DYNAMIC_DISPATCH(ScratchFloats)(limits, threads);
  ASSIGN_OR_RETURN(Buffer inputs, MapPages(floats * sizeof(float)));
  return LinearScratch{std::move(inputs), std::vector<Gathered>(threads)};
}

Bf16Products ChooseBf16Products(std::string_view instruction_set) {
  return HWY_DYNAMIC_DISPATCH(FastestBf16Products)(instruction_set == "auto");
}

bool IsFaster(Bf16Products products) {
  // Intel's dot product of pairs takes longer than the two multiply-adds that it stands for.
  return products == Bf16Products::kByAmx ||
         (products == Bf16Products::kByDotOfPairs && !IsIntel());
}

void Linear(const LinearOp& op, LinearScratch& scratch, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(LinearKernel)(op, scratch, pool);
}

void HeadLinear(const HeadLinearOp& op, LinearScratch& scratch, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(HeadLinearKernel)(op, scratch, pool);
}

void ExpertLinear(const ExpertLinearOp& op, LinearScratch& scratch, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(ExpertLinearKernel)(op, scratch, pool);
}

}  // namespace chorus::cpu
#endif
