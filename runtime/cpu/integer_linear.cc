// Products of quantised weights and inputs of 8 bits. integer_tiles-inl.h has their arithmetic.
#include <algorithm>
#include <bit>

#include "runtime/cpu/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/integer_linear.cc"
#include <hwy/foreach_target.h>
#include "runtime/cpu/integer_amx-inl.h"
#include "runtime/cpu/integer_tiles-inl.h"
#include "runtime/cpu/integer_unpacked-inl.h"
#include "runtime/cpu/quantized_products-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {
namespace {

// As kPieceInputs, for inputs that take a third of the room.
constexpr int64_t kIntegerPieceInputs = 2048;

// With fewer, unpacking weights first costs more than it saves.
constexpr int64_t kTilesToUnpack = 3;

static_assert(sizeof(InputRun<kCodeBlock>) <= kGroupUnit * sizeof(float),
              "they must fit the floats' scratch");

template <int kInputs>
using RunOf = InputRun<std::max(kInputs, kCodeBlock)>;

// As bits. Without its sign, a larger float has larger bits, and a NaN has the largest.
template <int kInputs>
HWY_INLINE int32_t LargestOfRun(const float* values) {
  constexpr float kLeast = 1e-30F;  // so that the reciprocal is finite
  Integers most = hn::BitCast(kIntegers, Splat(kLeast));
  CHORUS_UNROLL
  for (int i = 0; i < kInputs; i += kLanes)
    most = hn::Max(most, hn::BitCast(kIntegers, hn::Abs(LoadWide(values + i))));
  return hn::ReduceMax(kIntegers, most);
}

// A run with a value that isn't finite gets a scale that isn't, and so spoils the token's outputs.
template <int kInputs>
HWY_INLINE void RoundRun(const float* values, float largest, int32_t zero, RunOf<kInputs>& run) {
  const Vec reciprocal = Splat(127 / largest);
  const Vec magic = Splat(0x1.8p23F);  // adding it rounds to an integer, in the low bits
  Integers sum = hn::Zero(kIntegers);
  CHORUS_UNROLL
  for (int i = 0; i < kInputs; i += kLanes) {
    const Vec shifted = hn::Add(hn::Mul(LoadWide(values + i), reciprocal), magic);
    const hn::Rebind<uint8_t, Floats> narrow;
    hn::StoreU(hn::TruncateTo(narrow, hn::BitCast(kWords, shifted)), narrow,
               reinterpret_cast<uint8_t*>(run.codes) + i);
    sum = hn::Add(sum, hn::BitCast(kIntegers, shifted));
  }
  run.scale = largest * (1.0F / 127);
  run.offset = -zero * static_cast<int16_t>(hn::ReduceSum(kIntegers, sum));
}

// The runs lie `stride` apart. Each step is taken for many runs, which hides its latency.
template <int kInputs>
void RoundToken(std::span<const float> values, int32_t zero, void* first_run, int64_t stride) {
  constexpr size_t kRunsAtOnce = 32;
  auto* run = static_cast<RunOf<kInputs>*>(first_run);
  while (values.size() >= kInputs) {
    const size_t runs = std::min(values.size() / kInputs, kRunsAtOnce);
    int32_t largest[kRunsAtOnce];
    for (size_t i = 0; i < runs; ++i) largest[i] = LargestOfRun<kInputs>(&values[i * kInputs]);
    for (size_t i = 0; i < runs; ++i, run += stride)
      RoundRun<kInputs>(&values[i * kInputs], std::bit_cast<float>(largest[i]), zero, *run);
    values = values.subspan(runs * kInputs);
  }
  if (values.empty()) return;
  float padded[kInputs] = {};
  std::ranges::copy(values, padded);
  RoundRun<kInputs>(padded, std::bit_cast<float>(LargestOfRun<kInputs>(padded)), zero, *run);
}

using TileKernel = void (*)(const IntegerWork&, int lane, const char* prefetch);

template <CodeType kCode, int kRoom, bool kVnni>
TileKernel VectorKernelOf(int tokens) {
  TileKernel kernel = nullptr;
  WithConstant<IntegerTileTokens(kVnni)>(
      tokens, [&](auto count) { kernel = MultiplyIntegerTile<kCode, kRoom, kVnni, count>; });
  return kernel;
}

template <CodeType kCode, int kRoom = kCodeBlock>
TileKernel KernelOf(IntegerProducts way, bool unpacked, int tokens) {
  if (unpacked) {
    TileKernel kernel = nullptr;
    WithConstant<IntegerTileTokens(/*vnni=*/false)>(
        tokens, [&](auto count) { kernel = MultiplyUnpackedTile<kCode, kRoom, count>; });
    return kernel;
  }
#if HWY_TARGET == HWY_AVX3
  if (way == IntegerProducts::kByAmx) return MultiplyIntegersOnAmx<kCode, kRoom>;
#endif
  return way == IntegerProducts::kPlain ? VectorKernelOf<kCode, kRoom, false>(tokens)
                                        : VectorKernelOf<kCode, kRoom, kMayHaveVnni>(tokens);
}

TileKernel KernelOf(const WeightFormat& format, IntegerProducts way, bool unpacked, int tokens) {
  if (RunInputs(format) == kLongRun)
    return KernelOf<CodeType::kInt8, kLongRun>(way, unpacked, tokens);
  if (format.code == CodeType::kInt8) return KernelOf<CodeType::kInt8>(way, unpacked, tokens);
  if (format.code == CodeType::kInt4) return KernelOf<CodeType::kInt4>(way, unpacked, tokens);
  return KernelOf<CodeType::kFp4>(way, unpacked, tokens);
}

void Unpack(const IntegerWork& work, int lane, UnpackedWeights& unpacked) {
  if (work.format.code == CodeType::kInt8)
    return UnpackWeights<CodeType::kInt8>(work, lane, unpacked);
  if (work.format.code == CodeType::kInt4)
    return UnpackWeights<CodeType::kInt4>(work, lane, unpacked);
  UnpackWeights<CodeType::kFp4>(work, lane, unpacked);
}

// A few tokens wait for memory, and gain nothing by AMX.
IntegerProducts WayFor(int64_t tokens, IntegerProducts best) {
  const bool few = best == IntegerProducts::kByAmx && tokens <= IntegerTileTokens(/*vnni=*/true);
  return few ? IntegerProducts::kByVnni : best;
}

int TileTokens(IntegerProducts way) {
  if (way == IntegerProducts::kByAmx) return kAmxRows;
  return IntegerTileTokens(way == IntegerProducts::kByVnni);
}

// Up to kBlockTokens of a product's tokens. Their inputs lie tile after tile.
class IntegerBlock {
 public:
  // `inputs` has room for all of the product's tokens.
  IntegerBlock(const Product& op, Range tokens, float* inputs, IntegerProducts way)
      : op_(op),
        format_(op.weight->format),
        tokens_(tokens),
        inputs_(reinterpret_cast<std::byte*>(inputs)),
        way_(WayFor(tokens.size(), way)),
        run_inputs_(RunInputs(format_)),
        run_bytes_(run_inputs_ == kLongRun ? sizeof(RunOf<kLongRun>) : sizeof(RunOf<kCodeBlock>)),
        runs_(CeilDiv(op.weight->columns, run_inputs_)),
        tiles_(CeilDiv(tokens.size(), TileTokens(way_))),
        unpacks_(way_ == IntegerProducts::kPlain && tiles_ >= kTilesToUnpack) {}

  // Does share number `index` of the work.
  void RoundInputs(int64_t index = 0, int64_t shares = 1) const {
    const auto round = run_inputs_ == kLongRun     ? RoundToken<kLongRun>
                       : run_inputs_ == kCodeBlock ? RoundToken<kCodeBlock>
                                                   : RoundToken<kGroupUnit>;
    const int bias = CodeBias(format_.code, way_ != IntegerProducts::kPlain);
    const int zero = run_inputs_ == kLongRun ? format_.usual_zero() - bias : 1;
    const Range tiles = Share(tiles_, index, shares);
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const Range tokens = Share(tokens_.size(), tile, tiles_) + tokens_.begin;
      for (int64_t i = 0; i < tokens.size(); ++i) {
        round(std::span(op_.InputOf(tokens.begin + i), op_.weight->columns), zero,
              RunAt(tokens.begin * runs_ + i), tokens.size());
      }
    }
  }

  // Up to kTaskPanels.
  void Multiply(Range panels) const {
    HWY_ALIGN float sums[kBlockTokens * kSumsStride];
    for (int64_t token = 0; token < tokens_.size(); ++token) {
      for (int64_t i = 0; i < panels.size() * kPanelRows; i += kLanes)
        hn::Store(hn::Zero(kFloats), kFloats, sums + token * kSumsStride + i);
    }
    const QuantizedPanels layout(*op_.weight);
    const auto panel_at = [&](int64_t panel) { return layout.At(*op_.weight, op_.part, panel); };
    const int64_t piece_inputs = unpacks_ ? kUnpackedInputs : kIntegerPieceInputs;
    const int64_t pieces = tiles_ == 1 ? 1 : CeilDiv(op_.weight->columns, piece_inputs);
    for (int64_t piece = 0; piece < pieces; ++piece) {
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        // After the last piece of the last panel comes the next task's first.
        const int64_t next_piece = panel + 1 < panels.end ? piece : (piece + 1) % pieces;
        const int64_t next_panel = next_piece > piece ? panels.begin : panel + 1;
        MultiplyPiece(panel_at(panel), Share(runs_, piece, pieces),
                      BytesOf(panel_at(next_panel), Share(runs_, next_piece, pieces)),
                      sums + (panel - panels.begin) * kPanelRows);
      }
    }
    for (int64_t panel = panels.begin; panel < panels.end; ++panel)
      ScaleRows(panel_at(panel), sums + (panel - panels.begin) * kPanelRows);
    Finish(op_, sums, tokens_, panels);
  }

 private:
  void* RunAt(int64_t index) const { return inputs_ + index * run_bytes_; }

  // What these runs read of a panel. The first ones are taken to read all of its scales.
  std::span<const char> BytesOf(const QuantizedPanel& panel, Range runs) const {
    const Range bytes = runs * (run_inputs_ * kPanelRows * BitsOf(format_.code) / 8);
    const auto* codes = reinterpret_cast<const char*>(panel.codes);
    return {runs.begin == 0 ? reinterpret_cast<const char*>(panel.row_scales) : codes + bytes.begin,
            codes + bytes.end};
  }

  // Each tile passes over the piece in the cache, and meanwhile fetches its share of `next`.
  void MultiplyPiece(const QuantizedPanel& panel, Range runs, std::span<const char> next,
                     float* sums) const {
    constexpr int kPasses = kHalfPanel / kLanes;
    const int64_t steps = runs.size() * run_inputs_ / 8;  // in a pass
    const int64_t place_stride = std::ssize(next) / (unpacks_ ? 1 : PrefetchPlaces(format_.code));
    UnpackedWeights unpacked;
    IntegerWork work{.format = format_,
                     .panel = panel,
                     .unpacked = &unpacked,
                     .run_inputs = run_inputs_,
                     .runs = runs,
                     .place_stride = place_stride,
                     .prefetch_step = CeilDiv(place_stride, tiles_ * kPasses * steps)};
    const char* prefetch = next.data();
    if (tiles_ == 1 && kPasses == 1) {
      // Memory is the limit, and is fastest if it is asked for in order, not far ahead.
      constexpr int64_t kBytesAhead = 8192;
      prefetch = reinterpret_cast<const char*>(panel.row_scales) + kBytesAhead;
      work.prefetch_step = CeilDiv(std::ssize(next), steps);
      work.place_stride = work.prefetch_step / PrefetchPlaces(format_.code);
    }
    for (int lane = 0; lane < kHalfPanel; lane += kLanes) {
      if (unpacks_) Unpack(work, lane, unpacked);
      for (int64_t tile = 0; tile < tiles_; ++tile) {
        const Range rows = Share(tokens_.size(), tile, tiles_);
        work.tokens = static_cast<int>(rows.size());
        work.inputs = RunAt((tokens_.begin + rows.begin) * runs_ + runs.begin * work.tokens);
        work.sums = sums + rows.begin * kSumsStride;
        KernelOf(format_, way_, unpacks_, work.tokens)(work, lane, prefetch);
        prefetch += steps * work.prefetch_step;
      }
    }
  }

  void ScaleRows(const QuantizedPanel& panel, float* sums) const {
    const Vec unit = Splat(format_.code == CodeType::kFp4 ? 0.5F : 1.0F);
    for (int i = 0; i < kPanelRows; i += kLanes) {
      const Vec scales = hn::Mul(LoadWide(panel.row_scales + i), unit);
      for (int64_t token = 0; token < tokens_.size(); ++token) {
        float* sum = sums + token * kSumsStride + i;
        hn::Store(hn::Mul(LoadWide(sum), scales), kFloats, sum);
      }
    }
  }

  const Product& op_;
  WeightFormat format_;
  Range tokens_;
  std::byte* inputs_;
  IntegerProducts way_;
  int run_inputs_;
  int64_t run_bytes_;
  int64_t runs_;  // of a token
  int64_t tiles_;
  bool unpacks_;
};

}  // namespace

void MultiplyGatheredIntegers(const Product& op, Range panels, OwnInputs own, IntegerProducts way) {
  const IntegerBlock block(op, {0, op.tokens}, own.values, way);
  if (!own.filled) block.RoundInputs();
  block.Multiply(panels);
}

void IntegerLinear(const Product& op, LinearScratch& scratch, ThreadPool& pool) {
  const int64_t blocks = CeilDiv(op.tokens, kBlockTokens);
  const auto block_at = [&](int64_t block) HWY_ATTR {
    return IntegerBlock(op, Share(op.tokens, block, blocks), scratch.inputs.as<float>().data(),
                        scratch.integer_products);
  };
  const int64_t shares = CeilDiv(pool.size(), blocks);
  pool.Run(blocks * shares, [&](int64_t task, int) HWY_ATTR {
    block_at(task / shares).RoundInputs(task % shares, shares);
  });
  const int64_t tasks = TasksPerBlock(*op.weight, blocks, pool);
  pool.Run(blocks * tasks, [&](int64_t task, int) HWY_ATTR {
    block_at(task / tasks).Multiply(Share(PanelCount(*op.weight), task % tasks, tasks));
  });
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
