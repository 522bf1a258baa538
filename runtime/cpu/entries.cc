// Makes the entries of sparse attention, and puts them in their cache.
#include <algorithm>
#include <cmath>
#include <span>

#include "runtime/cpu/rowwise.h"
#include "runtime/cpu/sparse.h"
#include "runtime/cpu/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/entries.cc"
#include <hwy/foreach_target.h>
#include "runtime/cpu/coded_cache-inl.h"
#include "runtime/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {
namespace {

void RotatePair(float cos, float sin, float& first, float& second) {
  const float rotated = std::fma(-second, sin, first * cos);
  second = std::fma(first, sin, second * cos);
  first = rotated;
}

template <typename T>
void StoreEntry(const EntryTable& table, std::span<const float> row, std::byte* entry) {
  const EntryCache& cache = table.cache();
  if (cache.code == CodeType::kNone) {
    std::ranges::transform(row, reinterpret_cast<T*>(entry), Narrow<T>);
    return;
  }
  auto* codes = reinterpret_cast<uint8_t*>(entry);
  const int split = cache.rotated_from;
  table.Scales(entry)[0] = WriteCacheCodes(cache.code, row.first(split), codes, 1);
  table.Scales(entry)[1] = WriteCacheCodes(cache.code, row.subspan(split), codes + split, 1);
}

template <typename T>
HWY_INLINE Vec LoadSome(const T* from, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return LoadWide(from);
  float values[kLanes] = {};
  std::transform(from, from + count, values, Widen<T>);
  return LoadWide(values);
}

template <typename T>
void PoolGroup(const CompressOp& op, const EntryTable& inputs, const PlannedToken& token,
               float* output) {
  const int64_t dim = op.output.columns;
  const int width = op.inputs.dim / 2;
  float maxima[kMaxHeadDim];
  float totals[kMaxHeadDim] = {};
  std::fill_n(maxima, kMaxHeadDim, -kInfinity);
  std::fill_n(output, dim, 0.0F);
  // Calls visit(dimension, values, logits) for the positions in order.
  const auto for_each_input = [&](auto visit) HWY_ATTR {
    for (int at = op.FirstPooled(token.position); at <= token.position; ++at) {
      const int offset = op.ValuesAt(at, token.position);
      const T* values = reinterpret_cast<const T*>(inputs.At(token.seat, at)) + offset;
      const float* bias = op.logit_bias.row(0) + at % op.rate * width + offset;
      for (int64_t i = 0; i < dim; i += kLanes) {
        visit(i, LoadSome(values + i, dim - i),
              hn::Add(LoadSome(values + width + i, dim - i), LoadUpTo(bias + i, dim - i)));
      }
    }
  };
  for_each_input([&](int64_t i, Vec, Vec logits) HWY_ATTR {
    hn::StoreU(hn::Max(LoadWide(maxima + i), logits), kFloats, maxima + i);
  });
  for_each_input([&](int64_t i, Vec values, Vec logits) HWY_ATTR {
    const Vec weights = ExpOfNegative(hn::Sub(logits, LoadWide(maxima + i)));
    hn::StoreU(hn::Add(LoadWide(totals + i), weights), kFloats, totals + i);
    StoreUpTo(hn::MulAdd(weights, values, LoadUpTo(output + i, dim - i)), output + i, dim - i);
  });
  for (int64_t i = 0; i < dim; ++i) output[i] /= totals[i];
}

void FinishEntry(const CompressOp& op, int32_t position, float* row) {
  const int64_t dim = op.output.columns;
  const float squares = OrderedSum(dim, [&](int64_t i, Vec sum) HWY_ATTR {
    const Vec value = LoadUpTo(row + i, dim - i);
    return hn::MulAdd(value, value, sum);
  });
  const float scale = 1.0F / std::sqrt(squares / dim + op.norm.epsilon);
  for (int64_t i = 0; i < dim; ++i)
    row[i] = row[i] * scale * (op.norm.weight.row(0)[i] + op.norm.weight_shift);

  const int64_t pairs = op.frequencies.columns;
  float* rotated = row + dim - 2 * pairs;
  for (int64_t i = 0; i < pairs; ++i) {
    // Rounded as in a RopeTableOp.
    const double angle = static_cast<float>(position + 1 - op.rate) * op.frequencies.row(0)[i];
    RotatePair(static_cast<float>(std::cos(angle)) * op.rope_scale,
               static_cast<float>(std::sin(angle)) * op.rope_scale, rotated[2 * i],
               rotated[2 * i + 1]);
  }
}

}  // namespace

void RotateKernel(const RotateOp& op, ThreadPool& pool) {
  const int64_t pairs = op.rope_table.columns / 2;
  const int64_t step = op.interleaved ? 2 : 1;
  const int64_t partner = op.interleaved ? 1 : pairs;
  ForEachToken(op.values.rows, pool, [&](int64_t token) HWY_ATTR {
    const float* cos = op.rope_table.row(token);
    const float* sin = cos + pairs;
    for (int64_t head = 0; head < op.heads; ++head) {
      float* values = op.values.row(token) + head * op.head_step;
      for (int64_t i = 0; i < pairs; ++i) {
        RotatePair(cos[i], op.backwards ? -sin[i] : sin[i], values[i * step],
                   values[i * step + partner]);
      }
    }
  });
}

void StoreEntriesKernel(const Batch& batch, const StoreEntriesOp& op, ThreadPool& pool) {
  const EntryTable table(batch, op.cache);
  WithElementType(op.cache.dtype, [&]<typename T>(T) {
    ForEachToken(op.rows.rows, pool, [&](int64_t row) {
      const PlannedToken& token = batch.tokens[row];
      if (!op.cache.EndsEntry(token.position)) return;
      StoreEntry<T>(table, std::span(op.rows.row(row), op.cache.dim),
                    table.At(token.seat, token.position / op.cache.rate));
    });
  });
}

void CompressKernel(const Batch& batch, const CompressOp& op, ThreadPool& pool) {
  const EntryTable inputs(batch, op.inputs);
  WithElementType(op.inputs.dtype, [&]<typename T>(T) {
    ForEachToken(op.output.rows, pool, [&](int64_t row) {
      const PlannedToken& token = batch.tokens[row];
      if ((token.position + 1) % op.rate != 0) return;
      PoolGroup<T>(op, inputs, token, op.output.row(row));
      FinishEntry(op, token.position, op.output.row(row));
    });
  });
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace chorus::cpu {

HWY_EXPORT(RotateKernel);
HWY_EXPORT(StoreEntriesKernel);
HWY_EXPORT(CompressKernel);

void Rotate(const RotateOp& op, ThreadPool& pool) { HWY_DYNAMIC_DISPATCH(RotateKernel)(op, pool); }

void StoreEntries(const Batch& batch, const StoreEntriesOp& op, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(StoreEntriesKernel)(batch, op, pool);
}

void Compress(const Batch& batch, const CompressOp& op, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(CompressKernel)(batch, op, pool);
}

}  // namespace chorus::cpu
#endif
