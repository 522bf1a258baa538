#include "runtime/cpu/rowwise.h"

#include <cmath>

#include "runtime/cpu/kv_layout.h"
#include "runtime/cpu/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/rowwise.cc"
#include <hwy/foreach_target.h>
#include "runtime/cpu/coded_cache-inl.h"
#include "runtime/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {
namespace {

// `input` and `output` may be the same.
void Normalize(const NormWeights& norm, const float* input, int64_t count, float* output) {
  const auto add_value = [&](int64_t i, Vec sum)
                             HWY_ATTR { return hn::Add(sum, LoadUpTo(input + i, count - i)); };
  const float mean = norm.centered ? OrderedSum(count, add_value) / count : 0.0F;
  const auto centered = [&](int64_t i) HWY_ATTR {
    return hn::Sub(LoadUpTo(input + i, count - i, mean), Splat(mean));
  };
  const float squares = OrderedSum(count, [&](int64_t i, Vec sum) HWY_ATTR {
    const Vec value = centered(i);
    return hn::MulAdd(value, value, sum);
  });
  const Vec scale = Splat(1.0F / std::sqrt(squares / count + norm.epsilon));
  for (int64_t i = 0; i < count; i += kLanes) {
    Vec value = hn::Mul(centered(i), scale);
    if (norm.weight) {
      const Vec weight = LoadUpTo(norm.weight.row(0) + i, count - i);
      value = hn::Mul(value, hn::Add(weight, Splat(norm.weight_shift)));
    }
    if (norm.bias) value = hn::Add(value, LoadUpTo(norm.bias.row(0) + i, count - i));
    StoreUpTo(value, output + i, count - i);
  }
}

// Dimension i pairs with i + half, as in transformers.
void RotateHalves(const float* cos_sin, int64_t half, float* head) {
  for (int64_t i = 0; i < half; i += kLanes) {
    const Vec cos = LoadUpTo(cos_sin + i, half - i);
    const Vec sin = LoadUpTo(cos_sin + half + i, half - i);
    const Vec first = LoadUpTo(head + i, half - i);
    const Vec second = LoadUpTo(head + half + i, half - i);
    StoreUpTo(hn::NegMulAdd(second, sin, hn::Mul(first, cos)), head + i, half - i);
    StoreUpTo(hn::MulAdd(first, sin, hn::Mul(second, cos)), head + half + i, half - i);
  }
}

// Dimension 2i pairs with 2i + 1.
void RotateNeighbors(const float* cos_sin, int64_t half, float* head) {
  for (int64_t i = 0; i < half; ++i) {
    const float cos = cos_sin[i];
    const float sin = cos_sin[half + i];
    const float first = head[2 * i];
    const float second = head[2 * i + 1];
    head[2 * i] = std::fma(-second, sin, first * cos);
    head[2 * i + 1] = std::fma(first, sin, second * cos);
  }
}

template <typename T>
void WriteKey(const float* key, int64_t dim, T* to) {
  for (int64_t i = 0; i < dim; i += kLanes) {
    T narrowed[kLanes];
    StoreNarrow(LoadUpTo(key + i, dim - i), narrowed);
    CHORUS_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      if (i + lane < dim) to[(i + lane) * kTileSlots] = narrowed[lane];
    }
  }
}

template <typename T>
void WriteValue(const float* value, int64_t dim, T* to) {
  for (int64_t i = 0; i < PaddedHeadDim(dim); i += kLanes) {
    StoreNarrow(LoadUpTo(value + i, dim - i), to + i);
  }
}

template <typename T>
void PrepareToken(const AttentionOp& op, int64_t token, int64_t slot) {
  const int64_t dim = op.cache.head_dim;
  float* heads = op.qkv.row(token);
  const int key_heads = op.queries_only ? 0 : op.cache.heads;
  for (int head = 0; head < op.heads + key_heads; ++head) {
    float* values = heads + head * dim;
    const NormWeights& norm = head < op.heads ? op.query_norm : op.key_norm;
    if (norm.normalizes()) Normalize(norm, values, dim, values);
    if (!op.rope_table) continue;
    const auto rotate = op.rope_interleaved ? RotateNeighbors : RotateHalves;
    rotate(op.rope_table.row(token), op.rope_table.columns / 2, values + op.rope_offset);
  }
  if (op.queries_only) return;
  const KvLayout<T> cache(op.cache);
  const int64_t value_dim = op.cache.stored_value_dim();
  const float* keys = heads + op.heads * dim;
  const float* values = keys + op.cache.heads * dim;
  for (int head = 0; head < op.cache.heads; ++head) {
    if (op.cache.code != CodeType::kNone) {
      WriteCodedSlot(op.cache, slot, head, std::span(keys + head * dim, dim),
                     std::span(values + head * value_dim, value_dim));
      continue;
    }
    WriteKey(keys + head * dim, dim, cache.Key(slot, head));
    WriteValue(values + head * value_dim, value_dim, cache.Value(slot, head));
  }
}

Vec Tanh(Vec x) {
  const Vec one = Splat(1.0F);
  const Vec small = ExpOfNegative(hn::Mul(hn::Abs(x), Splat(-2.0F)));
  const Vec far = hn::CopySignToAbs(hn::Div(hn::Sub(one, small), hn::Add(one, small)), x);
  // Near 0 that difference loses its digits, so Taylor's series takes over.
  const Vec square = hn::Mul(x, x);
  Vec series = Splat(62.0F / 2835);
  for (const float term : {-17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F}) {
    series = hn::MulAdd(series, square, Splat(term));
  }
  return hn::IfThenElse(hn::Lt(hn::Abs(x), Splat(0.25F)), hn::Mul(series, x), far);
}

void RescaleToken(const RescaleOp& op, int64_t token) {
  const bool one_factor = op.factors && op.factors.rows * op.factors.columns == 1;
  float of_row = one_factor ? *op.factors.row(0) : 1;
  if (op.growth != 0) {
    // Rounding from fp64 hides the last-bit differences between maths libraries.
    const int32_t periods = op.tokens[token].position / op.period;
    of_row *= static_cast<float>(1 + op.growth * std::log1p(static_cast<double>(periods)));
  }
  const float* factors = op.factors && !one_factor ? op.factors.row(token) : nullptr;
  const int64_t count = op.values.columns;
  const Vec cap = Splat(op.soft_cap);
  float* values = op.values.row(token);
  for (int64_t i = 0; i < count; i += kLanes) {
    Vec value = LoadUpTo(values + i, count - i);
    if (factors != nullptr) value = hn::Mul(value, LoadUpTo(factors + i, count - i));
    value = hn::Mul(value, Splat(of_row));
    if (op.soft_cap > 0) value = hn::Mul(Tanh(hn::Div(value, cap)), cap);
    StoreUpTo(value, values + i, count - i);
  }
}

}  // namespace

void RescaleKernel(const RescaleOp& op, ThreadPool& pool) {
  ForEachToken(op.values.rows, pool, [&](int64_t token) { RescaleToken(op, token); });
}

void AddNormKernel(const AddNormOp& op, ThreadPool& pool) {
  const int64_t count = op.residual.columns;
  ForEachToken(op.residual.rows, pool, [&](int64_t token) HWY_ATTR {
    float* residual = op.residual.row(token);
    for (int64_t i = 0; op.delta && i < count; i += kLanes) {
      const Vec delta = LoadUpTo(op.delta.row(token) + i, count - i);
      StoreUpTo(hn::MulAdd(delta, Splat(op.delta_scale), LoadUpTo(residual + i, count - i)),
                residual + i, count - i);
    }
    if (op.output) Normalize(op.norm, residual, count, op.output.row(token));
  });
}

void PrepareAttentionKernel(const Batch& batch, const AttentionOp& op, ThreadPool& pool) {
  WithElementType(op.cache.dtype, [&]<typename T>(T) {
    ForEachToken(op.qkv.rows, pool, [&](int64_t token) {
      PrepareToken<T>(op, token, batch.SlotOf(batch.tokens[token]));
    });
  });
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace chorus::cpu {

HWY_EXPORT(AddNormKernel);
HWY_EXPORT(RescaleKernel);
HWY_EXPORT(PrepareAttentionKernel);

void AddNorm(const AddNormOp& op, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(AddNormKernel)(op, pool);
}

void Rescale(const RescaleOp& op, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(RescaleKernel)(op, pool);
}

void PrepareAttention(const Batch& batch, const AttentionOp& op, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(PrepareAttentionKernel)(batch, op, pool);
}

}  // namespace chorus::cpu
#endif
