#include "runtime/cuda/step_inputs.h"

#include <algorithm>
#include <array>

#include "runtime/cuda/kernel_library.h"
#include "runtime/util/status.h"

namespace chorus::cuda {

// Lays arrays end to end in host memory, and says where they will be on the device.
class StepInputs::Packer {
 public:
  Packer(std::span<std::byte> host, std::byte* device) : host_(host), device_(device) {}

  // Leaves room for at least `room` items.
  template <typename T>
  std::span<T> Put(std::span<const T> items, size_t room = 0) {
    std::ranges::copy(std::as_bytes(items), host_.subspan(size_).begin());
    const std::span<T> placed(reinterpret_cast<T*>(device_ + size_), items.size());
    size_ += RoundUp(std::max(items.size(), room) * sizeof(T), kSectionAlignment);
    return placed;
  }

  std::span<const std::byte> packed() const { return host_.first(size_); }

 private:
  std::span<std::byte> host_;
  std::byte* device_;
  size_t size_ = 0;
};

absl::Status StepInputs::Allocate(DeviceMemory& memory, const ScratchSizes& sizes) {
  ASSIGN_OR_RETURN(on_device_, memory.Allocate(sizes.step_inputs));
  if (sizes.attention_partials) {
    ASSIGN_OR_RETURN(partials_, memory.Allocate(*sizes.attention_partials));
  }
  return staging_.Allocate(kPlansInFlight + 1, sizes.step_inputs);
}

Batch StepInputs::Send(const StepPlan& plan, const SeatState& seats) {
  if (std::ssize(plan.tokens) > limits_.tokens || std::ssize(plan.logits) > limits_.tokens) {
    stream_.Check(absl::InternalError("a step is larger than its reserved memory"));
    return {};
  }
  const auto send_ahead = [&](const SeatState& tables, std::span<const BlockUpdate>& left) {
    const size_t count = std::min<size_t>(left.size(), kUpdatesAtOnce);
    Packer packer(staging_.Acquire(), on_device_.data());
    const auto placed = packer.Put(left.first(count));
    Transfer(packer);
    stream_.Run("update the seats' tables",
                [&] { return Kernels().ApplyPlan(queue_, tables, {}, placed); });
    left = left.subspan(count);
  };
  for (std::span<const BlockUpdate> bans = plan.ban_updates; !bans.empty();)
    send_ahead(seats.BansAsBlocks(), bans);
  std::span<const BlockUpdate> updates = plan.block_updates;
  while (updates.size() > kUpdatesAtOnce) send_ahead(seats, updates);

  Packer packer(staging_.Acquire(), on_device_.data());
  const auto tokens = packer.Put<PlannedToken>(plan.tokens);
  const auto requests = packer.Put<LogitsRequest>(plan.logits);
  if (partials_.data() != nullptr) PackAttention(plan, packer);
  PackRuns(plan, packer);
  const auto placed = packer.Put(updates);
  Transfer(packer);
  stream_.Run("begin a step", [&] { return Kernels().ApplyPlan(queue_, seats, tokens, placed); });
  return {seats, tokens, requests};
}

void StepInputs::PackAttention(const StepPlan& plan, Packer& packer) {
  planner_.Plan(plan.tokens);
  const auto count = [](const auto& list) { return static_cast<int32_t>(std::ssize(list)); };
  const std::array counts = {count(planner_.merges()), count(planner_.single()),
                             count(planner_.shared())};
  const int32_t* placed = packer.Put<int32_t>(counts).data();
  work_.merges = {packer.Put(planner_.merges(), plan.tokens.size()).data(), placed, counts[0]};
  shares_spans_ = plan.cohort.shares_spans || plan.SharesSpans();
  const int64_t shared_room = shares_spans_ ? planner_.MostSharedTasks(count(plan.tokens)) : 0;
  work_.shared = {packer.Put(planner_.shared(), shared_room).data(), placed + 2, counts[2]};
  work_.shared_task_tokens = planner_.shared_task_tokens();
  work_.single = {packer.Put(planner_.single()).data(), placed + 1, counts[1]};
  work_.tiled = packer.Put(planner_.tiled());
  work_.partials = partials_.as<float>().data();
  if (plan.IsDecode()) {
    // A block for each sequence, and enough more to fill the GPU when few are split into many.
    work_.single.launch_width = count(plan.tokens) + planner_.concurrent_tasks();
    work_.shared.launch_width = static_cast<int>(shared_room);
    work_.merges.launch_width = shares_spans_
                                    ? count(plan.tokens)
                                    : std::min(count(plan.tokens), planner_.concurrent_tasks());
  }
}

void StepInputs::PackRuns(const StepPlan& plan, Packer& packer) {
  runs_ = {};
  if (plan.IsDecode()) return;
  host_run_starts_.assign(1, 0);
  for (int32_t end = 1; end <= std::ssize(plan.tokens); ++end) {
    if (end == std::ssize(plan.tokens) || !Continues(plan.tokens[end - 1], plan.tokens[end])) {
      host_run_starts_.push_back(end);
    }
  }
  const std::array count = {static_cast<int32_t>(std::ssize(host_run_starts_) - 1)};
  runs_.count = packer.Put<int32_t>(count).data();
  runs_.starts = packer.Put<int32_t>(host_run_starts_).data();
  runs_.most = static_cast<int>(plan.tokens.size());
}

void StepInputs::Transfer(const Packer& packer) {
  const std::span<const std::byte> bytes = packer.packed();
  if (bytes.empty()) return;
  stream_.Run("copy a plan", [&] {
    return cudaMemcpyAsync(on_device_.data(), bytes.data(), bytes.size(), cudaMemcpyHostToDevice,
                           stream_.handle());
  });
  staging_.Release();
}

}  // namespace chorus::cuda
