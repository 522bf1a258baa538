#include "runtime/cuda/attention.h"

#include "runtime/cuda/kernel_library.h"

namespace chorus::cuda {

AttentionRunner::AttentionRunner(Launcher launcher, LinearRunner& linear, const WorkLimits& limits,
                                 const Selection& selection, bool deterministic)
    : launcher_(launcher),
      linear_(linear),
      limits_(limits),
      selection_(selection),
      portable_(launcher, limits, deterministic) {}

absl::Status AttentionRunner::Allocate(DeviceMemory& memory, const ScratchSizes& sizes) {
  if (!sizes.attention_partials) return absl::OkStatus();
  const KernelChoices& choices = selection_.choices;
  for (const KernelChoices::Entry& entry : choices.entries()) {
    const auto* shape = std::get_if<AttentionShape>(&entry.shape);
    // Memory is reserved for the heads of the limits, and the expander has the prompts of latents.
    const bool fits = shape != nullptr && shape->heads == limits_.heads &&
                      shape->head_dim <= limits_.head_dim && shape->expanded_key_dim == 0;
    if (fits && candidates_.size() < kMostAttentionCandidates)
      candidates_.emplace_back(launcher_, *shape, choices, selection_.scratch);
  }
  if (sizes.expands_latents)
    expander_.emplace(launcher_, linear_, limits_, choices, selection_.scratch);
  return portable_.Allocate(memory, *sizes.attention_partials);
}

int64_t AttentionRunner::Plan(AttentionStep step, std::span<const PlannedToken> tokens,
                              Packer& packer) {
  const ExpansionPlan expansion =
      expander_ ? expander_->Plan(step, tokens, packer) : ExpansionPlan();
  step.runs = step.runs.first(step.runs.size() - expansion.runs);
  for (VendorAttention& candidate : candidates_) candidate.Plan(step, packer);
  portable_.Plan(step, packer);
  return expansion.tokens;
}

void AttentionRunner::Run(const Batch& batch, const AttentionOp& op) {
  const bool expands = expander_ && batch.expanded_tokens > 0;
  Batch rest = batch;
  rest.tokens = batch.tokens.first(batch.tokens.size() - batch.expanded_tokens);
  AttentionOp rest_op = op;
  rest_op.qkv.rows -= batch.expanded_tokens;
  rest_op.output.rows -= batch.expanded_tokens;

  // A token may attend to keys that another sequence writes in this step, so all are written first.
  launcher_("launch a cache write", Kernels().PrepareAttention, rest, rest_op);
  if (expands) expander_->Prepare(batch, op);
  if (!rest.tokens.empty()) Attend(rest, rest_op);
  if (expands && expander_->Attend(batch, op)) selection_.NoteUse(Kernel::kFlashInferRagged);
}

const VendorAttention* AttentionRunner::FindCandidate(const AttentionOp& op, bool decoding) const {
  const auto found = std::ranges::find(candidates_, ShapeOf(op, decoding), &VendorAttention::shape);
  return found != candidates_.end() && found->takes_step() && FitsFlashInfer(op) ? &*found
                                                                                 : nullptr;
}

void AttentionRunner::Attend(const Batch& batch, const AttentionOp& op) {
  const VendorAttention* decoding = FindCandidate(op, /*decoding=*/true);
  const VendorAttention* prompts = FindCandidate(op, /*decoding=*/false);
  for (const VendorAttention* candidate : {decoding, prompts}) {
    if (candidate == nullptr) continue;
    candidate->Run(batch, op);
    selection_.NoteUse(candidate->kernel());
  }
  if (decoding != nullptr && decoding->kernel() == Kernel::kFlashInferLatent) return;
  portable_.Run(batch, op, decoding != nullptr ? RunKind::kShort : RunKind::kSingle,
                prompts != nullptr ? RunKind::kShort : RunKind::kLong);
}

}  // namespace chorus::cuda
