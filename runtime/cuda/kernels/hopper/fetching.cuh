// The work of the warp group that fills the stages.
#pragma once

#include "runtime/cuda/kernels/hopper/finding.cuh"

namespace chorus::cuda::hopper {

// One for the thread that gives the copy engine its orders, one for each thread that gathers
// tokens, and one for each that stores scales.
template <typename Form>
__device__ __forceinline__ int ArrivalsToFill(const Job& job) {
  return 1 + (job.gathers() ? kGroupThreads : 0) + (Form::kScaled ? kGroupThreads : 0);
}

// As DescribeWeight cuts the boxes.
template <typename Form>
__device__ __forceinline__ BoxPlace WeightBox(const Job& job, const TileOfWork& tile, int step) {
  const int part_start = tile.part * job.product.part_rows;
  const int x = step * Form::kRowBytes;
  if (job.product.epilogue.gated) return {x, 0, 0, (part_start + tile.first_row / 2) / 8};
  return {x, part_start + tile.first_row, 0, 0};
}

// The copy engine cannot pick rows, so threads fetch an expert's tokens. Eight take a line.
template <typename Form>
class TokenGatherer {
 public:
  // Spare tokens of the last pass repeat the tile's last, so that no branch lies between the loads.
  __device__ __forceinline__ TokenGatherer(const Job& job, const TileOfWork& tile)
      : job_(job), tokens_(tile.tokens) {
    if (!job.gathers()) return;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass)
      rows_[pass] = tile.routes[tile.first_token + min(pass * kPassTokens + Token(), tokens_ - 1)];
    const auto routes_per_input = static_cast<uint32_t>(job.grouping.routes_per_input);
    if (routes_per_input == 1) return;
#pragma unroll
    for (uint32_t& row : rows_) row /= routes_per_input;
  }

  __device__ __forceinline__ void Fetch(const Ring<Form>& ring, int step) const {
    const Product<Element>& product = job_.product;
    const auto* inputs = Form::kFp8Inputs ? job_.fp8_inputs.codes
                                          : reinterpret_cast<const uint8_t*>(product.input.data);
    const int row_bytes = product.depth * (Form::kFp8Inputs ? 1 : sizeof(Element));
    const uint32_t pitch = Form::kFp8Inputs ? row_bytes : product.input.stride * sizeof(Element);
    const int chunk = ThreadInGroup() % kLineChunks;
    const int at = step * Form::kTokenLines * kLineBytes + chunk * 16;
    const auto copy_all = [&](auto copy) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (pass * kPassTokens >= tokens_) break;
        const int place = (pass * kPassTokens + Token()) * kLineBytes + (chunk ^ Token() % 8) * 16;
#pragma unroll
        for (int line = 0; line < Form::kTokenLines; ++line)
          copy(ring.inputs(line) + place, inputs + uint64_t{pitch} * rows_[pass],
               at + line * kLineBytes);
      }
    };
    // A copy that may be empty takes several times the instructions.
    if ((step + 1) * Form::kTokenLines * kLineBytes <= row_bytes) {
      copy_all([](void* to, const uint8_t* row, int byte) { CopyAsync(to, row + byte, 16); });
    } else {
      copy_all([&](void* to, const uint8_t* row, int byte) {
        CopyAsync(to, row + (byte < row_bytes ? byte : 0), byte < row_bytes ? 16 : 0);
      });
    }
    ArriveAfterCopies(ring.filled());
  }

 private:
  static constexpr int kLineChunks = kLineBytes / 16;
  static constexpr int kPassTokens = kGroupThreads / kLineChunks;
  static constexpr int kPasses = kMostTileTokens / kPassTokens;

  __device__ __forceinline__ static int Token() { return ThreadInGroup() / kLineChunks; }

  const Job& job_;
  int tokens_;
  uint32_t rows_[kPasses] = {};  // of the input
};

// Converts a stage's scales and zeros to SpanScale, so the multiplying warps know of no other
// format.
template <typename Form>
class ScaleFetcher {
 public:
  __device__ __forceinline__ ScaleFetcher(const Job& job, const TileOfWork& tile) : job_(job) {
#pragma unroll
    for (int slab = 0; slab < Form::kSlabs; ++slab) {
      const int row = WeightRow(job.product, tile.first_row + TileRow(slab));
      rows_[slab] = tile.part * job.product.part_rows + max(row, 0);
      row_scales_[slab] = job.codes.rows.row_scales[rows_[slab]];
    }
  }

  // It only starts the loads. Each takes the four bytes around a scale, whatever type that has,
  // since a branch on the type would make it wait for the load before.
  __device__ __forceinline__ void Load(int step) {
    const QuantizedRows& all = job_.codes.rows;
    if (all.format.groups == 0) return;
    ForEach(step, [&](int slab, int span, int64_t group) {
      const int64_t at = group * job_.codes.scale_bytes & ~3;
      scales_[slab][span] = *reinterpret_cast<const uint32_t*>(all.group_scales + at);
      if (kHasIntegers && all.format.has_zeros) zeros_[slab][span] = all.zeros[group];
    });
  }

  __device__ __forceinline__ void Store(const Ring<Form>& ring, int step) const {
    const WeightFormat& format = job_.codes.rows.format;
    ForEach(step, [&](int slab, int span, int64_t group) {
      SpanScale both{row_scales_[slab], format.usual_zero()};
      if (format.groups > 0) {
        const int shift = 8 * (static_cast<int>(group) * job_.codes.scale_bytes & 3);
        both.scale *= ScaleIn(format.scale, scales_[slab][span] >> shift);
        if (kHasIntegers && format.has_zeros) both.zero = zeros_[slab][span];
      }
      ring.scales(span)[TileRow(slab)] = both;
    });
    Arrive(ring.filled());
  }

 private:
  static constexpr bool kHasIntegers = WeightFormat{Form::kCode}.is_integer();

  __device__ __forceinline__ static int TileRow(int slab) {
    return slab * kGroupThreads + ThreadInGroup();
  }

  // Spans past a row's end repeat its last group, and meet inputs of zero.
  template <typename Visit>
  __device__ __forceinline__ void ForEach(int step, Visit visit) const {
    const int groups = job_.codes.rows.format.groups;
#pragma unroll
    for (int span = 0; span < Form::kMostSpans; ++span) {
      if (span > 0 && job_.cut.spans == 1) break;
      const int unit = (step * Form::kDepth + span * kSpanColumns) / kGroupUnit;
      const int group = min(job_.codes.GroupOf(unit), groups - 1);
#pragma unroll
      for (int slab = 0; slab < Form::kSlabs; ++slab)
        visit(slab, span, int64_t{rows_[slab]} * groups + group);
    }
  }

  const Job& job_;
  int rows_[Form::kSlabs];
  float row_scales_[Form::kSlabs];
  uint32_t scales_[Form::kSlabs][Form::kMostSpans] = {};
  int zeros_[Form::kSlabs][Form::kMostSpans] = {};
};

struct NoScales {
  __device__ NoScales(const Job& /*job*/, const TileOfWork& /*tile*/) {}
  __device__ static void Load(int /*step*/) {}
  template <typename Ring>
  __device__ static void Store(const Ring& /*ring*/, int /*step*/) {}
};

template <typename Form>
__device__ __forceinline__ void OrderBoxes(const Job& job, const TileOfWork& tile,
                                           const Ring<Form>& ring, int step) {
  if (step == 0) ring.tile() = tile;
  const int input_bytes = job.gathers() ? 0 : Form::kTokenLines * job.cut.tile_tokens * kLineBytes;
  ArriveAndExpect(ring.filled(), Form::kRows * Form::kRowBytes + input_bytes);
  CopyBox(ring.weights(), job.weight_boxes, WeightBox<Form>(job, tile, step), ring.filled());
  if (job.gathers()) return;
#pragma unroll
  for (int line = 0; line < Form::kTokenLines; ++line) {
    const BoxPlace place{(step * Form::kTokenLines + line) * kLineBytes, tile.first_token, 0, 0};
    CopyBox(ring.inputs(line), job.input_boxes, place, ring.filled());
  }
}

// Hands over an empty stage, with a tile of no tokens.
template <typename Form>
__device__ __forceinline__ void AnnounceEnd(const Job& job, const Ring<Form>& ring) {
  ring.AwaitFreed();
  if (threadIdx.x == 0) {
    ring.tile() = {};
    Arrive(ring.filled());
  }
  if (job.gathers()) Arrive(ring.filled());
  if (Form::kScaled) Arrive(ring.filled());
}

// A dense product's first tile depends on no memory, so it is found while earlier kernels still
// run.
template <typename Form>
__device__ __forceinline__ TileOfWork PrefetchFirstTile(const Job& job) {
  const TileOfWork tile = FindTile<Form>(job, blockIdx.x);
  const int step = threadIdx.x;
  if (step < min(job.cut.stages, job.cut.steps))
    PrefetchBox(job.weight_boxes, WeightBox<Form>(job, tile, step));
  return tile;
}

// `tile` is the first one, if that is known.
template <typename Form>
__device__ __forceinline__ void FetchTiles(const Job& job, TileOfWork tile) {
  if (ArrivalsToFill<Form>(job) == 1 && Warp() > 0) return;
  if (job.gathers()) ListExperts(job);
  Ring<Form> ring(job.cut);
  for (int number = blockIdx.x;; number += gridDim.x, tile = {}) {
    if (tile.tokens == 0) tile = FindTile<Form>(job, number);
    if (tile.tokens == 0) break;
    const TokenGatherer<Form> gatherer(job, tile);
    std::conditional_t<Form::kScaled, ScaleFetcher<Form>, NoScales> scales(job, tile);
#pragma unroll 1
    for (int step = 0; step < job.cut.steps; ++step) {
      scales.Load(step);
      ring.AwaitFreed();
      if (threadIdx.x == 0) OrderBoxes(job, tile, ring, step);
      if (job.gathers()) gatherer.Fetch(ring, step);
      scales.Store(ring, step);
      // A lane that fell a whole lap behind would take the next phase for the one it waits for.
      __syncwarp();
      ring.Advance();
    }
  }
  AnnounceEnd(job, ring);
  // No thread leaves with copies under way.
  CommitCopies();
  WaitForCopies<0>();
}

}  // namespace chorus::cuda::hopper
