// How the warp-group product is cut into tiles, and where those lie in shared memory.
//
// A block stays on its multiprocessor, and takes every gridDim.x-th tile. Its first warp group
// fetches the operands into a ring of stages, also for the next tile. The other two multiply.
//
// One instruction takes 64 rows of its left operand, and any number of its right one. Tokens may be
// few, so the weight is on the left. These words name the pieces:
//
//   slab   64 rows of the weight
//   line   128 bytes of a row, which is the width of a tile in shared memory
//   strip  32 bytes of each row, which is what one instruction sums over
//   span   32 columns of a quantised row, which have one scale
#pragma once

#include "runtime/cuda/kernels/coded_weight.cuh"
#include "runtime/cuda/kernels/hopper/ptx.cuh"
#include "runtime/cuda/kernels/product_tiles.cuh"

namespace chorus::cuda::hopper {

using Element = __nv_bfloat16;

inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kGroupWarps * kWarpLanes;
inline constexpr int kMultiplyingGroups = 2;
inline constexpr int kThreads = (1 + kMultiplyingGroups) * kGroupThreads;
inline constexpr int kSlabRows = 64;
inline constexpr int kMostTileTokens = 128;
inline constexpr int kTokenStep = 16;  // between the widths of tiles
inline constexpr int kLineBytes = 128;
inline constexpr int kStripBytes = 32;
inline constexpr int kSpanColumns = 32;
inline constexpr int kMostStages = 12;
inline constexpr int kSharedBytes = 227 << 10;  // all that a block may have

__device__ __forceinline__ int ThreadInGroup() { return threadIdx.x % kGroupThreads; }

// The operands of one kernel. Each multiplying warp group takes `slabs` slabs of a tile.
template <CodeType code, bool fp8_inputs, int slabs>
struct Form {
  static constexpr CodeType kCode = code;
  static constexpr bool kFp8Inputs = fp8_inputs;
  static constexpr bool kScaled = code != CodeType::kNone;
  static constexpr bool kWidens = kScaled && !fp8_inputs;
  static constexpr int kSlabs = slabs;
  static constexpr int kRows = kMultiplyingGroups * slabs * kSlabRows;
  // These are of one stage.
  static constexpr int kDepth = kScaled ? 128 : 64;
  static constexpr int kRowBytes = kScaled ? kDepth * BitsOf(code) / 8 : kLineBytes;
  static constexpr int kTokenLines = kWidens ? 2 : 1;
  static constexpr int kMostSpans = kWidens ? kDepth / kSpanColumns : 1;
};

// The narrowest tile for that many tokens. Widening loops are long, so they come in fewer widths.
template <typename Form>
constexpr int WidthFor(int64_t tokens) {
  return RoundUp(tokens, Form::kWidens && tokens > kTokenStep ? 2 * kTokenStep : kTokenStep);
}

struct alignas(8) SpanScale {
  float scale;
  int zero;
};

// A stage holds the weight's rows, then one or two lines of each token, and then the rows' scales.
struct Cut {
  int tile_tokens;
  int row_tiles;
  int steps;  // stages for one tile
  int spans;  // in a stage, if their scales may differ; else 1
  int stages;
  int stage_bytes;
};

struct Job {
  CUtensorMap weight_boxes;
  CUtensorMap input_boxes;  // unless the inputs are gathered
  Product<Element> product;
  Codes codes;
  Fp8Rows fp8_inputs;
  Grouping grouping;
  Cut cut;

  __device__ __forceinline__ bool gathers() const { return grouping.offsets != nullptr; }
};

struct TileOfWork {
  // For the tile's token number `token`: its route, or in a dense product its row.
  __device__ __forceinline__ int RouteOf(int token) const {
    return routes != nullptr ? routes[first_token + token] : first_token + token;
  }

  const int32_t* routes;
  int part;
  int first_token;
  int tokens;  // 0 past the last tile
  int first_row;
};

// Where a warp group's outputs wait to be stored in whole lines.
struct OutputStage {
  static constexpr int kTokens = 64;

  Tile<Element, kTokens, kSlabRows> values;
  int32_t rows[kMostTileTokens];  // of the output
  float input_scales[kMostTileTokens];
};

// How many routes, and how many tiles of them, the experts before one have.
struct alignas(8) ExpertStart {
  int routes;
  int tiles;
};

// The stages follow this.
struct alignas(1024) SharedHead {
  OutputStage outputs[kMultiplyingGroups];
  Barrier filled[kMostStages];
  Barrier freed[kMostStages];
  TileOfWork tiles[kMostStages];
  ExpertStart experts[kMaxExperts + 1];
};

__device__ __forceinline__ SharedHead& Head() {
  return *reinterpret_cast<SharedHead*>(SwizzledSharedMemory());
}

// A thread's place in the ring of stages.
template <typename Form>
class Ring {
 public:
  __device__ __forceinline__ explicit Ring(const Cut& cut) : cut_(cut) {}

  __device__ __forceinline__ Barrier& filled() const { return Head().filled[stage_]; }
  __device__ __forceinline__ Barrier& freed() const { return Head().freed[stage_]; }
  __device__ __forceinline__ Barrier& last_freed() const {
    return Head().freed[(stage_ == 0 ? cut_.stages : stage_) - 1];
  }
  __device__ __forceinline__ void AwaitFilled() const { AwaitPhase(filled(), lap_); }
  // In the first lap, this doesn't wait.
  __device__ __forceinline__ void AwaitFreed() const { AwaitPhase(freed(), lap_ ^ 1); }

  // A tile's first stage says which tile it is. Finding that takes hundreds of instructions, during
  // which the tensor cores would stand still.
  __device__ __forceinline__ TileOfWork& tile() const { return Head().tiles[stage_]; }
  __device__ __forceinline__ std::byte* weights() const {
    return SwizzledSharedMemory() + sizeof(SharedHead) + stage_ * cut_.stage_bytes;
  }
  __device__ __forceinline__ std::byte* inputs(int line) const {
    return weights() + Form::kRows * Form::kRowBytes + line * cut_.tile_tokens * kLineBytes;
  }
  // One for each row.
  __device__ __forceinline__ SpanScale* scales(int span) const {
    return reinterpret_cast<SpanScale*>(inputs(Form::kTokenLines)) +
           (span & (cut_.spans - 1)) * Form::kRows;
  }

  __device__ __forceinline__ void Advance() {
    if (++stage_ < cut_.stages) return;
    stage_ = 0;
    lap_ ^= 1;
  }

 private:
  const Cut& cut_;
  int stage_ = 0;
  int lap_ = 0;  // its parity
};

}  // namespace chorus::cuda::hopper
