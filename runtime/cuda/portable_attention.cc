#include "runtime/cuda/portable_attention.h"

#include "runtime/cuda/kernel_library.h"
#include "util/status.h"

namespace chorus::cuda {

absl::Status PortableAttention::Allocate(DeviceMemory& memory, size_t partial_bytes) {
  ASSIGN_OR_RETURN(partials_, memory.Allocate(partial_bytes));
  if (heads_ == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(finished_pieces_, memory.Allocate(kFewTokens * heads_ * sizeof(int32_t)));
  return StatusOf(cudaMemsetAsync(finished_pieces_.data(), 0, finished_pieces_.size(),
                                  launcher_.stream.handle()),
                  "clear memory");
}

void PortableAttention::Plan(const AttentionStep& step, Packer& packer) {
  if (partials_.data() == nullptr) return;
  kind_ = step.kind;
  const bool light = kind_ == StepKind::kLight;
  const int tokens = step.tokens();
  planner_.Plan(step.runs, light);
  const int concurrent = planner_.concurrent_tasks();
  const auto most_shared =
      static_cast<int>(step.shares_spans ? planner_.MostSharedTasks(tokens) : 0);
  const auto most_tiled = static_cast<int>(light ? planner_.MostLightTasks(tokens) : 0);

  bounds_ = packer.Put(planner_.bounds()).data();
  work_ = {.tiled_task_tokens = planner_.tiled_task_tokens(),
           .shared_task_tokens = planner_.shared_task_tokens(),
           .partials = partials_.as<float>().data()};
  work_.merges = {
      .tasks = packer.Put(planner_.merges(), tokens).data(),
      .launch_width = step.shares_spans || light ? tokens : std::min(tokens, concurrent)};
  work_.shared = {.tasks = packer.Put(planner_.shared(), most_shared).data(),
                  .launch_width = most_shared};
  work_.tiled = {.tasks = packer.Put(planner_.tiled(), most_tiled).data(),
                 .launch_width = most_tiled};
  work_.single = {.tasks = packer.Put(planner_.single()).data(),
                  .launch_width = static_cast<int>(planner_.SingleTaskBlocks(tokens))};
  if (kind_ == StepKind::kDecode && tokens <= kFewTokens && !step.shares_spans) {
    work_.finished_pieces = finished_pieces_.as<int32_t>().data();
  }
}

void PortableAttention::Run(const Batch& batch, const AttentionOp& op, RunKind first,
                            RunKind last) {
  if (partials_.data() == nullptr || !FitsFlashAttention(op.cache)) {
    return launcher_("launch attention", Kernels().PlainAttention, batch, op);
  }
  const bool has_singles = first == RunKind::kSingle;
  if (kind_ == StepKind::kDecode && !has_singles) return;
  const int begin = static_cast<int>(first);
  const int end = static_cast<int>(last) + 1;
  AttentionWork work = work_;
  const auto select = [&](auto& list, int32_t Sizes::* size) {
    list.begin = &(bounds_[begin].*size);
    list.end = &(bounds_[end].*size);
    if (kind_ == StepKind::kHeavy)
      list.launch_width = planner_.bounds()[end].*size - planner_.bounds()[begin].*size;
  };
  select(work.single, &Sizes::single);
  select(work.tiled, &Sizes::tiled);
  select(work.shared, &Sizes::shared);
  select(work.merges, &Sizes::merges);
  if (!has_singles) work.single.launch_width = 0;
  launcher_("launch attention", Kernels().FlashAttention, batch, op, work);
}

}  // namespace chorus::cuda
