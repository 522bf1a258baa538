#include "runtime/cuda/vendor_attention.h"

#include <array>

#include "runtime/cuda/kernel_library.h"

namespace chorus::cuda {

// Its kernels find a token's row with 32-bit arithmetic.
bool FitsFlashInfer(const AttentionOp& op) {
  const auto fits = [](const Tensor& tensor) {
    return HasAlignedRows(tensor) && tensor.rows * tensor.stride <= INT32_MAX;
  };
  return fits(op.qkv) && fits(op.output);
}

Kernel VendorAttention::Choose(const AttentionStep& step) const {
  // Its kernels also number the positions of all seats with 32 bits.
  if (std::ssize(step.seats.block_tables) * step.seats.block_size > INT32_MAX)
    return Kernel::kPortable;
  const auto tokens_of = [&](RunKind kind) {
    int64_t tokens = 0;
    for (const TokenRun& run : step.runs) tokens += run.kind() == kind ? run.tokens : 0;
    return tokens;
  };
  int64_t size = 0;
  if (!shape_.decoding) {
    size = step.may_be_replayed() ? 0 : tokens_of(RunKind::kLong);
  } else if (shape_.kind == CacheKind::kLatents) {
    size = step.tokens();
  } else if (!step.shares_spans || choices_.insists) {  // ours reads shared spans once
    size = step.may_be_replayed() ? step.tokens() : tokens_of(RunKind::kSingle);
  }
  return size > 0 ? choices_.For(shape_, size) : Kernel::kPortable;
}

void VendorAttention::Plan(const AttentionStep& step, Packer& packer) {
  const int multiprocessors = launcher_.queue.multiprocessors;
  kernel_ = Choose(step);
  if (kernel_ == Kernel::kFlashInferDecode) {
    const auto plan = PlanPagedDecode(step, shape_, multiprocessors, packer);
    decode_ = plan.lists;
    merges_ = plan.merges;
  } else if (kernel_ == Kernel::kFlashInferLatent) {
    const auto plan = PlanLatentDecode(step, shape_, multiprocessors, packer);
    latent_ = plan.lists;
    merges_ = plan.merges;
  } else if (kernel_ != Kernel::kFlashInferPrefill || !PlanPrompts(step, packer)) {
    kernel_ = Kernel::kPortable;
  }
}

bool VendorAttention::PlanPrompts(const AttentionStep& step, Packer& packer) {
  const int multiprocessors = launcher_.queue.multiprocessors;
  Cascade cascade = FindCascade(step, shape_);
  if (shape_.code != CodeType::kNone) {
    const GatheredCascade gathered = GatherKeys(cascade);
    const int64_t bytes = PieceBytes(step.tokens(), shape_.heads, shape_.value_dim) +
                          gathered.keys * WidenedKeyBytes(shape_.kv_heads, shape_.head_dim);
    if (bytes > std::ssize(scratch_)) return false;
    contexts_ = packer.Put(gathered.contexts);
    gathered_keys_ = gathered.keys;
  }
  const PrefillPlan rests =
      PlanPrefill(cascade.rests, shape_, /*causal=*/true, multiprocessors, packer);
  const PrefillPlan prefixes =
      PlanPrefill(cascade.prefixes, shape_, /*causal=*/false, multiprocessors, packer);
  rests_ = rests.lists;
  prefixes_ = cascade.prefixes.empty() ? std::nullopt : std::optional(prefixes.lists);
  const auto count = static_cast<int32_t>(cascade.merges.size());
  merges_ = {packer.Put(cascade.merges).data(), packer.Put(std::array{count}).data(), count};
  return choices_.insists || !(rests.is_lopsided || prefixes.is_lopsided);
}

Pieces VendorAttention::PiecesFor(int64_t count) const {
  const int64_t value_bytes = count * shape_.heads * shape_.value_dim * SizeOf(shape_.dtype);
  return {scratch_.data(), reinterpret_cast<float*>(scratch_.data() + value_bytes)};
}

void VendorAttention::Run(const Batch& batch, const AttentionOp& op) const {
  if (kernel_ == Kernel::kFlashInferPrefill) {
    return shape_.code == CodeType::kNone ? RunPrompts(batch, op) : RunWidenedPrompts(batch, op);
  }
  const bool latents = kernel_ == Kernel::kFlashInferLatent;
  const Pieces pieces =
      PiecesFor(MostPieces(op.qkv.rows, launcher_.queue.multiprocessors, latents));
  if (latents) {
    launcher_("launch FlashInfer", Vendor().LatentDecode, batch, op, latent_, pieces);
  } else {
    launcher_("launch FlashInfer", Vendor().PagedDecode, batch, op, decode_, pieces);
  }
  launcher_("launch a merge", Vendor().MergePieces, op, merges_, pieces, nullptr);
}

// The widened slots become a 16-bit cache with blocks of one key, which lie in order.
void VendorAttention::RunWidenedPrompts(const Batch& batch, const AttentionOp& op) const {
  const Tensor slots{scratch_.data() + PieceBytes(op.qkv.rows, shape_.heads, shape_.value_dim),
                     shape_.dtype, gathered_keys_, int64_t{2} * shape_.kv_heads * shape_.head_dim};
  const std::span row_numbers(slots.row<int32_t>(slots.rows), slots.rows);
  SeatState by_entry = batch;
  by_entry.blocks_per_seat = 1;
  launcher_("launch a widening", Kernels().GatherSlots, by_entry, contexts_, op.cache, slots,
            row_numbers.data());
  AttentionOp widened = op;
  widened.cache.data = slots.data;
  widened.cache.code = CodeType::kNone;
  widened.cache.slot_stride = 0;
  RunPrompts({.block_tables = row_numbers, .blocks_per_seat = 1, .block_size = 1}, widened);
}

void VendorAttention::RunPrompts(const SeatState& seats, const AttentionOp& op) const {
  if (merges_.launch_width == 0) {
    return launcher_("launch FlashInfer", Vendor().PagedPrefill, seats, op, PrefillPass{rests_});
  }
  const int64_t tokens = op.qkv.rows;
  const Pieces pieces = PiecesFor(tokens);
  float* output_log_sums = pieces.log_sums + tokens * op.heads;
  AttentionOp to_pieces = op;
  to_pieces.output = {pieces.values, op.output.dtype, tokens, op.output.columns};
  if (prefixes_) {
    launcher_("launch FlashInfer", Vendor().PagedPrefill, seats, to_pieces,
              PrefillPass{*prefixes_, /*causal=*/false, pieces.log_sums});
  }
  launcher_("launch FlashInfer", Vendor().PagedPrefill, seats, op,
            PrefillPass{rests_, /*causal=*/true, output_log_sums});
  launcher_("launch a merge", Vendor().MergePieces, op, merges_, pieces, output_log_sums);
}

}  // namespace chorus::cuda
