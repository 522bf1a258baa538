// Lays out a product's inputs, and cuts it into tasks. Included once for each target.
#if defined(CHORUS_RUNTIME_CPU_LINEAR_INPUTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CHORUS_RUNTIME_CPU_LINEAR_INPUTS_INL_H
#undef CHORUS_RUNTIME_CPU_LINEAR_INPUTS_INL_H
#else
#define CHORUS_RUNTIME_CPU_LINEAR_INPUTS_INL_H
#endif

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/cpu/linear.h"
#include "runtime/cpu/linear_outputs-inl.h"
#include "runtime/cpu/pair_products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {

// Only the last share may end inside a unit.
inline Range ShareInUnits(int64_t count, int64_t unit, int64_t index, int64_t shares) {
  const Range share = Share(CeilDiv(count, unit), index, shares) * unit;
  return {share.begin, std::min(share.end, count)};
}

// Writes what some columns of a panel are multiplied by.
template <typename T>
void CopyInputs(const Product& op, int64_t token, Range columns, float* to) {
  if constexpr (kIsPair<T>) {
    RoundToPairs<T>(op.InputOf(token) + 2 * columns.begin,
                    std::min(2 * columns.end, op.weight->columns) - 2 * columns.begin, to);
  } else {
    std::memcpy(to, op.InputOf(token) + columns.begin, columns.size() * sizeof(float));
  }
}

// A thread's own copy of a block's inputs: it is in that thread's cache, and nobody waits for it.
struct OwnInputs {
  float* values;
  bool filled;  // by an earlier task
};

inline OwnInputs OwnInputsOf(LinearScratch& scratch, int thread, size_t floats, int64_t block) {
  block += scratch.earlier_blocks;
  return {&scratch.inputs.as<float>()[thread * floats],
          std::exchange(scratch.gathered[thread].block, block) == block};
}

template <typename T>
Tensor GatherRows(const Product& op, OwnInputs own) {
  const Tensor rows{reinterpret_cast<std::byte*>(own.values), DType::kF32, op.tokens,
                    PanelDepth<T>(*op.weight)};
  for (int64_t token = 0; !own.filled && token < op.tokens; ++token)
    CopyInputs<T>(op, token, {0, rows.columns}, rows.row(token));
  return rows;
}

template <typename T>
Range ColumnsOfPiece(int64_t depth, int64_t piece, int64_t pieces) {
  return ShareInUnits(depth, kIsPair<T> ? kGroupPairs : kGroupInputs, piece, pieces);
}

// Fills in some tokens of `cut`, which is [pieces, op.tokens, kPieceStride].
template <typename T>
void CutIntoPieces(const Product& op, Range tokens, float* cut) {
  const int64_t depth = PanelDepth<T>(*op.weight);
  const int64_t pieces = CeilDiv(depth, kPieceInputs);
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    for (int64_t piece = 0; piece < pieces; ++piece) {
      CopyInputs<T>(op, token, ColumnsOfPiece<T>(depth, piece, pieces),
                    cut + (piece * op.tokens + token) * kPieceStride);
    }
  }
}

inline size_t CutFloats(int64_t tokens, int64_t inputs) {
  return CeilDiv(inputs, kPieceInputs) * tokens * kPieceStride;
}

// Into how many tasks the panels of each block of tokens are cut.
inline int64_t TasksPerBlock(const MatrixShape& weight, int64_t blocks, const ThreadPool& pool) {
  constexpr int64_t kTasksPerThread = 16;  // bounds the time that threads wait for the last one
  const int64_t panel_count = PanelCount(weight);
  return std::clamp(CeilDiv(kTasksPerThread * pool.size(), blocks),
                    CeilDiv(panel_count, kTaskPanels), panel_count);
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
