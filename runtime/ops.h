// The arguments of a back end's operations. Every tensor and span is in the back end's memory.
#pragma once

#include <bit>
#include <cstdint>
#include <span>

#include "runtime/step_plan.h"
#include "runtime/tensor.h"
#include "runtime/weight_format.h"

namespace chorus {

inline constexpr int kMaxHeadDim = 576;

struct MatrixShape {
  int64_t rows = 0;     // outputs
  int64_t columns = 0;  // inputs
  DType dtype = DType::kF32;
  bool gated = false;   // the first half of the rows is the gate, the second the up projection
  int64_t parts = 1;    // it holds this many matrices of that shape: one for each expert, or head
  WeightFormat format;  // if it is quantised, `dtype` is what its values are widened to

  int64_t outputs() const { return gated ? rows / 2 : rows; }
};

// A weight matrix, in whatever layout its back end multiplies fastest.
struct Matrix : MatrixShape {
  Buffer memory;
};

enum class CacheKind {
  kKeysAndValues,
  kLatents,  // a value is the first value_dim of its key, and is not stored again
};

// One layer's keys and values for every cache slot, in its back end's layout.
struct KvCacheView {
  std::byte* data = nullptr;
  DType dtype = DType::kF32;
  int heads = 0;
  int head_dim = 0;          // of a query and a key
  int value_dim = head_dim;  // at most that
  CacheKind kind = CacheKind::kKeysAndValues;
  // kInt8 or kFp8 for an 8-bit cache; see cache_codes.h. Its values are widened to `dtype`.
  CodeType code = CodeType::kNone;
  // How many positions its readers see, a token's own included; 0 for all. Earlier blocks are
  // freed, so their entries in the block table must not be followed.
  int window = 0;
  // For a cache with a layout of its own, in which a block's bytes must lie together.
  bool whole_blocks = false;

  // The engine sets these two along with `data`. Find slots through Batch::For.
  int table = 0;
  // Above 0 if other caches lie between its slots. Each slot, tile or whole block then starts this
  // many bytes for each of its slots after the one before it. A multiple of 16.
  int slot_stride = 0;

  constexpr int64_t StrideOr(int64_t slot_bytes) const {
    return slot_stride > 0 ? slot_stride : slot_bytes;
  }
  constexpr int stored_value_dim() const { return kind == CacheKind::kLatents ? 0 : value_dim; }
};

// The state of the running sequences that lasts from step to step.
struct SeatState {
  std::span<int32_t> block_tables;  // [tables, seats, blocks_per_seat]
  std::span<TokenId> last_sampled;  // [seats]
  std::span<TokenId> cached_ids;    // by the first table's slots; penalties read a history here
  int32_t blocks_per_seat = 0;
  int32_t block_size = 0;
  int32_t padding_seat = -1;  // of the tokens that only fill a step up
  int32_t rules_per_seat = 0;
  // [seats, rules_per_seat]. A row has a token and a float for each bias, and then the bans.
  std::span<int32_t> rule_table;
  // For each request of the step that has a mask, the index in here at which that mask starts, or 0
  // if it allows every token. The masks follow. They arrive only just before the sampling.
  std::span<MaskWord> masks;
  // A model with sliding windows has several block tables. The first covers all positions.
  int32_t tables = 1;
  bool has_first_table = true;

  constexpr LogitBias Bias(int32_t seat, int32_t index) const {
    const int64_t at = int64_t{seat} * rules_per_seat + 2 * int64_t{index};
    return {rule_table[at], std::bit_cast<float>(rule_table[at + 1])};
  }
  constexpr TokenId Ban(int32_t seat, const LogitsRequest& request, int32_t index) const {
    return rule_table[int64_t{seat} * rules_per_seat + 2 * int64_t{request.biases} + index];
  }
  // Null if every token is allowed.
  constexpr const MaskWord* Mask(const LogitsRequest& request) const {
    const MaskWord start = request.mask == kNoMask ? 0 : masks[request.mask];
    return start == 0 ? nullptr : &masks[start];
  }
  // The rule table in the place of the block tables, so that the same code updates both.
  constexpr SeatState RulesAsBlocks() const {
    return {.block_tables = rule_table, .blocks_per_seat = rules_per_seat};
  }

  constexpr int64_t CacheSlot(int32_t seat, int32_t position) const {
    const int64_t block = block_tables[int64_t{seat} * blocks_per_seat + position / block_size];
    return block * block_size + position % block_size;
  }
  // Where a token of the step is written. A plan gives that only for the first table.
  constexpr int32_t SlotOf(const PlannedToken& token) const {
    return has_first_table ? token.cache_slot
                           : static_cast<int32_t>(CacheSlot(token.seat, token.position));
  }
  // Drops the other tables.
  constexpr void KeepTable(int32_t table) {
    if (tables == 1) return;
    const size_t size = block_tables.size() / tables;
    block_tables = block_tables.subspan(table * size, size);
    tables = 1;
    has_first_table = table == 0;
  }
};

// A step's plan on the device.
struct Batch : SeatState {
  std::span<const PlannedToken> tokens;
  std::span<const LogitsRequest> requests;
  int64_t expanded_tokens = 0;  // the last ones; see LatentExpansion

  // The same batch, in which CacheSlot and SlotOf give the slots of `cache`.
  constexpr Batch For(const KvCacheView& cache) const {
    Batch batch = *this;
    batch.KeepTable(cache.table);
    return batch;
  }
};

// output[t] (+)= scale * table[id or position of t - first_row]; zero if the table lacks that row.
struct EmbedOp {
  const Matrix* table;
  int64_t first_row = 0;
  bool by_position = false;
  bool accumulate = false;
  float scale = 1;
  Tensor output;
};

enum class Activation { kNone, kSilu, kGeluTanh, kRelu, kGelu, kSquaredRelu };

// How some models vary a gated SiLU: g * sigmoid(sharpness * g) * (u + up_shift), where g is the
// gate, cut off above `limit`, and u is the up projection, clamped to within `limit` of 0.
struct GateShape {
  float limit = 0;  // 0 for none
  float sharpness = 1;
  float up_shift = 0;

  constexpr bool is_plain() const { return limit == 0 && sharpness == 1 && up_shift == 0; }
  bool operator==(const GateShape&) const = default;
};

// output = scale * activation(input * weight^T + bias). With a gated weight, the activation takes
// the gate half, and its result multiplies the other half. With no gate, activation or bias, the
// output may be fp32.
struct LinearOp {
  Tensor input;
  const Matrix* weight;
  Tensor bias;  // [1, weight rows], optional
  Activation activation = Activation::kNone;
  float scale = 1;
  Tensor output;
  // Of a weight that the next op multiplies all of `output` by, if any. A back end may then
  // quantise that op's inputs as it writes them.
  WeightFormat next_format;
  GateShape gate_shape;  // only with a gated weight and kSilu
};

// Multiplies each head by its own part of `weight`. Head h's inputs start at column h * input_step,
// and its outputs at h * output_step; columns between them are left alone. A result depends on no
// other token or head. The weight is not quantised.
struct HeadLinearOp {
  Tensor input;
  int64_t input_step;
  const Matrix* weight;
  Tensor output;
  int64_t output_step;
};

// to[t, h * to_step + i] = from[t, h * from_step + i], for i below `size`. from_step may be 0.
struct CopyHeadsOp {
  int64_t heads;
  int64_t size;
  Tensor from;
  int64_t from_step;
  Tensor to;
  int64_t to_step;
};

struct NormWeights {
  Tensor weight;
  Tensor bias;            // optional
  bool centered = false;  // LayerNorm, not RMSNorm
  float epsilon = 0;
  float weight_shift = 0;   // added to each weight, in fp32
  bool weightless = false;  // an RMSNorm with no `weight`, whose scale is 1

  // Where a norm is optional, whether there is one.
  bool normalizes() const { return weight || weightless; }
};

// residual += delta_scale * delta, if there is a delta; then output = norm(residual), if there is
// an output.
struct AddNormOp {
  Tensor residual;
  Tensor delta;
  float delta_scale = 1;
  NormWeights norm;
  Tensor output;
  WeightFormat next_format;  // as in LinearOp
};

// output = norm(values) * gate_function(gate); either may be missing, and the output may be
// `values`. Each run of `group` columns has an RMSNorm of its own. The weight has one run's
// columns, or all.
struct GatedNormOp {
  Tensor values;
  NormWeights norm;
  int64_t group = 0;
  Tensor gate;
  bool silu_gate = true;  // else a sigmoid
  Tensor output;
};

// Changes `values` in place, working in fp32. Each of the three steps is optional.
struct RescaleOp {
  Tensor values;  // may be fp32
  // Multiplies by these: one for each value, or [1, 1] for all. May be fp32.
  Tensor factors;
  // Multiplies row t by 1 + growth * ln(1 + floor(tokens[t].position / period)).
  std::span<const PlannedToken> tokens;
  float growth = 0;
  int32_t period = 1;
  float soft_cap = 0;  // if above 0, x becomes soft_cap * tanh(x / soft_cap)
};

// output[t] = scale * [cos(position * frequencies), sin(position * frequencies)], in fp32.
struct RopeTableOp {
  // fp32, with a column for each rotated pair. Dynamic rope has a row for each length of a sequence
  // from `usual_length` on, and any other kind has one row.
  Tensor frequencies;
  float scale = 1;
  Tensor output;
  int32_t usual_length = 0;
};

// Which of those rows a token takes. As in transformers, a prompt counts as read all at once.
constexpr int32_t FrequencyRow(const PlannedToken& token, int32_t usual_length, int32_t rows) {
  const int32_t length =
      token.position < token.prompt_length ? token.prompt_length : token.position + 1;
  const int32_t excess = length > usual_length ? length - usual_length : 0;
  return excess < rows ? excess : rows - 1;
}

// What it takes to attend to cached latents in the expanded form: each head's keys and values are
// made from them again, which for a prompt is far less work than attending to the wide latents. A
// back end does so for the last Batch::expanded_tokens of a step. For those tokens it takes the
// queries from here, not from `qkv`, and writes this output in place of the op's.
struct LatentExpansion {
  const Matrix* key_up = nullptr;    // a part of [latent, unrotated part of a key] for each head
  const Matrix* value_up = nullptr;  // a part of [value, latent] for each head
  Tensor queries;                    // [tokens, heads * key_dim], not yet rotated; overwritten
  Tensor output;                     // [tokens, heads * value]
};

// Normalises and rotates queries and keys, writes keys and values to the cache, and attends
// causally to the cache. Query head h reads key head (h + head_offset) / heads_per_kv.
struct AttentionOp {
  Tensor qkv;  // each token's queries, keys, and values if they are stored; overwritten
  int heads = 0;
  int heads_per_kv = 1;
  int head_offset = 0;     // above 0 when a rank's share starts inside a group
  NormWeights query_norm;  // optional, per head
  NormWeights key_norm;
  Tensor rope_table;              // optional; as many dimensions as it has columns are rotated
  int rope_offset = 0;            // the first of them
  bool rope_interleaved = false;  // dimension 2i pairs with 2i + 1; else i with i + half
  float scale = 1;
  int window = 0;  // how many positions a token sees, its own included; 0 for all
  KvCacheView cache;
  Tensor output;              // [tokens, heads * value_dim]
  LatentExpansion expansion;  // needed if the back end has reserved room for one
  // [1, heads], fp32, optional: a logit for each head that joins its softmax and has no value.
  Tensor sinks;
  // An earlier op of this step has written these tokens to the cache. `qkv` holds only queries.
  bool queries_only = false;
};

// A tensor dimension that is cut into `units` of `unit_size`, such as heads, and shared by ranks.
struct SplitAxis {
  int64_t units;
  int64_t unit_size = 1;

  constexpr int64_t size() const { return units * unit_size; }
  constexpr Range ShareOf(int rank, int ranks) const {
    return Share(units, rank, ranks) * unit_size;
  }
};

// Lays the ranks' columns side by side. The tensors have one dtype, which may be fp32.
struct JoinSharesOp {
  Tensor shares;  // [ranks * rows, the widest share]
  SplitAxis axis;
  int ranks = 1;
  Tensor whole;  // [rows, axis.size()]
};

// Reduces each row of logits to its request's result, and records in `last_sampled` the sample
// after a sequence's last token.
struct SampleOp {
  Tensor logits;  // fp32
  std::span<const LogitsRequest> requests;
  StepResults results;
};

}  // namespace chorus
