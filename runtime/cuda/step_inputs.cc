#include "runtime/cuda/step_inputs.h"

#include <algorithm>
#include <array>

#include "runtime/cuda/kernel_library.h"
#include "util/status.h"

namespace chorus::cuda {

absl::Status StepInputs::Allocate(DeviceMemory& memory, size_t bytes) {
  ASSIGN_OR_RETURN(on_device_, memory.Allocate(bytes));
  return staging_.Allocate(kPlansInFlight + 1, bytes);
}

Batch StepInputs::Send(const StepPlan& plan, const SeatState& seats) {
  if (std::ssize(plan.tokens) > limits_.tokens || std::ssize(plan.logits) > limits_.tokens) {
    launcher_.stream.Check(absl::InternalError("a step is larger than its reserved memory"));
    return {};
  }
  const auto send_ahead = [&](const SeatState& tables, std::span<const BlockUpdate>& left) {
    const size_t count = std::min<size_t>(left.size(), kUpdatesAtOnce);
    Packer packer(staging_.Acquire(), on_device_.data());
    const auto placed = packer.Put(left.first(count));
    Transfer(packer);
    launcher_("update the seats' tables", Kernels().ApplyPlan, tables, std::span<PlannedToken>(),
              placed);
    left = left.subspan(count);
  };
  for (std::span<const BlockUpdate> rules = plan.rule_updates; !rules.empty();)
    send_ahead(seats.RulesAsBlocks(), rules);
  std::span<const BlockUpdate> updates = plan.block_updates;
  while (updates.size() > kUpdatesAtOnce) send_ahead(seats, updates);

  // A light step of a cohort may be a decode step for some of its replicas.
  const StepKind kind = plan.cohort.kind == StepKind::kLight ? StepKind::kLight
                        : plan.IsDecode()                    ? StepKind::kDecode
                                                             : StepKind::kHeavy;
  kind_ = {kind, std::ssize(plan.tokens), std::ssize(plan.logits),
           plan.cohort.shares_spans || plan.SharesSpans(), plan.cohort.has_masks};
  FindRuns(plan.tokens, runs_);

  Packer packer(staging_.Acquire(), on_device_.data());
  const auto tokens = packer.Put(plan.tokens);
  const auto requests = packer.Put(plan.logits);
  PackRuns(packer);
  // The tables have one shape, so the work lists serve them all.
  SeatState one_table = seats;
  one_table.KeepTable(0);
  const int64_t expanded =
      attention_.Plan({runs_, one_table, kind, kind_.shares_spans}, plan.tokens, packer);
  const auto placed = packer.Put(updates);
  Transfer(packer);
  launcher_("begin a step", Kernels().ApplyPlan, seats, tokens, placed);
  return {seats, tokens, requests, expanded};
}

void StepInputs::PackRuns(Packer& packer) {
  run_list_ = {};
  if (kind_.step == StepKind::kDecode) return;
  run_starts_.assign(1, 0);
  for (const TokenRun& run : runs_) run_starts_.push_back(run.end_token());
  const auto count = static_cast<int32_t>(runs_.size());
  const int32_t most = kind_.step == StepKind::kLight ? run_starts_.back() : count;
  run_list_ = {packer.Put(run_starts_, most + 1).data(), packer.Put(std::array{count}).data(),
               most};
}

void StepInputs::Transfer(const Packer& packer) {
  Stream& stream = launcher_.stream;
  if (packer.overflowed())
    stream.Check(absl::InternalError("a step's lists are larger than their reserved memory"));
  const std::span<const std::byte> bytes = packer.packed();
  if (bytes.empty()) return;
  stream.Run("copy a plan", [&] {
    return cudaMemcpyAsync(on_device_.data(), bytes.data(), bytes.size(), cudaMemcpyHostToDevice,
                           stream.handle());
  });
  staging_.Release();
}

}  // namespace chorus::cuda
