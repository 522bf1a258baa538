// The operations of sparse attention, in which a token reads only some entries of its sequence.
#pragma once

#include <bit>
#include <cstdint>

#include "runtime/entry_cache.h"

namespace chorus {

inline constexpr int kMostIndexHeads = 64;

// Rotates a part of each head in place. Head h's part starts at column h * head_step, and has as
// many dimensions as the table has columns.
struct RotateOp {
  Tensor values;
  int heads = 1;
  int head_step = 0;
  Tensor rope_table;         // from a RopeTableOp
  bool interleaved = false;  // dimension 2i pairs with 2i + 1; else i with i + half
  bool backwards = false;    // undoes the rotation
};

// The row of each token that ends an entry becomes that entry. Other rows are not read.
struct StoreEntriesOp {
  Tensor rows;
  EntryCache cache;
};

// Pools each group of `rate` positions into one row: a softmax over the group, for each dimension
// by itself. It then normalises the row, and rotates its end as for the group's first position.
// Only the token that ends a group gets a row of `output`.
struct CompressOp {
  // Each position's values and then its logits, never in 8 bits. If groups overlap, a group also
  // pools the one before it. Values and logits are then each twice as wide as the output: the first
  // half serves the next group, and the second a position's own.
  EntryCache inputs;
  int rate = 1;
  bool overlaps = false;
  Tensor logit_bias;   // fp32 and unpadded, with a row for each place in the group
  NormWeights norm;    // an RMSNorm with a weight
  Tensor frequencies;  // [1, rotated pairs], fp32; the pairs are interleaved
  float rope_scale = 1;
  Tensor output;

  constexpr int FirstPooled(int32_t position) const {
    const int first = position + 1 - rate;
    return overlaps && first > 0 ? first - rate : first;
  }
  // Where the values of `pooled` start in its input, for the group that ends at `position`.
  constexpr int ValuesAt(int32_t pooled, int32_t position) const {
    return overlaps && pooled > position - rate ? static_cast<int>(output.columns) : 0;
  }
};

// The indexer. A token scores each entry that it can see as the sum, over the heads, of
// weight * max(query . key, 0). It lists the `count` best, or all if there are fewer, in rising
// order. Of entries with equal scores, the earlier ones are chosen.
struct ChooseEntriesOp {
  Tensor queries;       // [tokens, heads * keys.dim]
  Tensor head_weights;  // [tokens, heads], fp32
  EntryCache keys;      // never in 8 bits
  int count = 0;
  // fp32 scratch, with a column for each entry of the longest sequence. As many tokens as it has
  // rows are scored at a time.
  Tensor scores;
  Tensor chosen;  // each row starts with the list, as int32_t, whatever the dtype

  constexpr int heads() const { return static_cast<int>(head_weights.columns); }
};

// An integer that is larger for a larger score.
constexpr uint32_t RankOfScore(float score) {
  constexpr uint32_t kSign = 0x80000000;
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);  // the sum turns -0 into 0
  return (bits & kSign) != 0 ? ~bits : bits | kSign;
}

// All heads attend to the same entries, each of which is a key and starts with its value. A token
// takes the last `window` of `recent`, and then some of `entries`. Either cache may be missing.
// If there are two, they differ only in their rates.
struct SparseAttentionOp {
  Tensor queries;  // [tokens, heads * dim], finished
  int heads = 0;
  EntryCache recent;  // of rate 1
  int window = 0;
  EntryCache entries;
  // From a ChooseEntriesOp with this `count`. With none, a token takes all that it can see.
  Tensor chosen;
  int count = 0;
  float scale = 1;
  Tensor sinks;   // as in AttentionOp
  Tensor output;  // [tokens, heads * value_dim]

  constexpr const EntryCache& format() const { return recent ? recent : entries; }
  constexpr int value_dim() const { return static_cast<int>(output.columns / heads); }

  constexpr int RecentAt(int32_t position) const {
    return position < window ? position + 1 : window;
  }
  constexpr int EntriesAt(int32_t position) const {
    const int visible = entries ? entries.EntriesAt(position) : 0;
    return count > 0 && count < visible ? count : visible;
  }
  constexpr int KeysAt(int32_t position) const { return RecentAt(position) + EntriesAt(position); }
};

// Finds the keys of a SparseAttentionOp, in the order in which they are summed.
class SparseKeys {
 public:
  SparseKeys(const Batch& batch, const SparseAttentionOp& op)
      : recent_(batch, op.recent),
        entries_(batch, op.entries),
        format_(batch, op.format()),
        chosen_(op.chosen.row<const int32_t>(0)),
        chosen_stride_(op.chosen.stride * SizeOf(op.chosen.dtype) / sizeof(int32_t)),
        window_(op.window) {}

  // It reads the entries of both caches.
  constexpr const EntryTable& format() const { return format_; }

  // `token` is row `row` of the step.
  constexpr std::byte* At(const PlannedToken& token, int64_t row, int key) const {
    const int recent = token.position < window_ ? token.position + 1 : window_;
    if (key < recent) return recent_.At(token.seat, token.position + 1 - recent + key);
    key -= recent;
    return entries_.At(token.seat, chosen_ != nullptr ? chosen_[row * chosen_stride_ + key] : key);
  }

 private:
  EntryTable recent_;
  EntryTable entries_;
  EntryTable format_;
  const int32_t* chosen_;
  int64_t chosen_stride_;
  int window_;
};

}  // namespace chorus
