#include "runtime/engine/executor.h"

#include <algorithm>

#include "runtime/util/status.h"

namespace chorus {
namespace {

KvCacheView ViewOf(const LayerCacheSpec& spec) {
  return {.dtype = spec.dtype, .heads = spec.heads, .head_dim = spec.head_dim};
}

}  // namespace

Executor::Executor(const ExecutorOptions& options, Backend& backend, Model& model,
                   Communicator& replica)
    : backend_(backend), model_(model), replica_(replica), steps_(options.plans_in_flight) {}

absl::StatusOr<std::unique_ptr<Executor>> Executor::Create(const ExecutorOptions& options,
                                                           Backend& backend, Model& model,
                                                           Communicator& replica) {
  std::unique_ptr<Executor> executor(new Executor(options, backend, model, replica));
  RETURN_IF_ERROR(executor->AllocateMemory(options));
  return executor;
}

int64_t Executor::CacheBytes(const Backend& backend, const Model& model, int64_t tokens) {
  int64_t bytes = 0;
  for (const LayerCacheSpec& spec : model.CacheSpecs()) {
    bytes += backend.KvCacheBytes(ViewOf(spec), tokens);
  }
  return bytes;
}

template <typename T>
absl::Status Executor::AllocateArray(int64_t count, std::span<T>& array) {
  ASSIGN_OR_RETURN(Buffer buffer, backend_.Allocate(count * sizeof(T)));
  array = buffer.as<T>();
  memory_.push_back(std::move(buffer));
  return absl::OkStatus();
}

absl::Status Executor::AllocateMemory(const ExecutorOptions& options) {
  const int64_t slots = options.blocks * options.block_size;
  for (const LayerCacheSpec& spec : model_.CacheSpecs()) {
    KvCacheView& cache = caches_.emplace_back(ViewOf(spec));
    std::span<std::byte> bytes;
    RETURN_IF_ERROR(AllocateArray(backend_.KvCacheBytes(cache, slots), bytes));
    cache.data = bytes.data();
  }

  batch_.block_size = options.block_size;
  batch_.blocks_per_seat = static_cast<int32_t>(
      std::min(options.blocks, CeilDiv(options.max_sequence_length, options.block_size)));
  results_.row_size = 1 + options.max_alternatives;
  const int64_t tokens = options.max_batch_tokens;
  RETURN_IF_ERROR(AllocateArray(tokens, batch_.tokens));
  RETURN_IF_ERROR(
      AllocateArray(int64_t{options.seats} * batch_.blocks_per_seat, batch_.block_tables));
  RETURN_IF_ERROR(AllocateArray(options.seats, batch_.last_sampled));
  RETURN_IF_ERROR(AllocateArray(slots, batch_.cached_ids));
  RETURN_IF_ERROR(AllocateArray(tokens, requests_));
  return AllocateArray(tokens * results_.row_size, results_.values);
}

absl::Status Executor::Submit() {
  if (replica_.size() > 1) {
    next_plan().Serialize(message_);
    RETURN_IF_ERROR(BroadcastString(replica_, message_, 0));
  }
  return Launch();
}

// Every rank samples, with the same result, so the next step's tokens are already where needed.
absl::Status Executor::Launch() {
  Step& step = steps_[submitted_++ % steps_.size()];
  const StepPlan& plan = step.plan;
  Batch batch = batch_;
  batch.tokens = batch.tokens.first(plan.tokens.size());
  backend_.Upload(std::as_bytes(std::span(plan.tokens)),
                  std::as_writable_bytes(batch.tokens).data());
  backend_.Upload(std::as_bytes(std::span(plan.logits)), std::as_writable_bytes(requests_).data());
  backend_.BeginStep(batch, plan.block_updates);
  RETURN_IF_ERROR(model_.Forward(batch, caches_));

  const int64_t slices = CeilDiv(std::ssize(plan.logits), kLogitsSliceRows);
  for (int64_t slice = 0; slice < slices; ++slice) {
    const Range rows = Share(std::ssize(plan.logits), slice, slices);
    const auto requests = requests_.subspan(rows.begin, rows.size());
    ASSIGN_OR_RETURN(const Tensor logits, model_.Logits(requests));
    backend_.Sample(batch, {logits, requests, results_.Rows(rows.begin, rows.size())});
  }

  step.results.resize(plan.logits.size() * results_.row_size);
  backend_.Download(std::as_bytes(results_.values.first(step.results.size())),
                    std::as_writable_bytes(std::span(step.results)).data());
  step.done = backend_.RecordFence();
  return absl::OkStatus();
}

absl::StatusOr<StepResults> Executor::Collect() {
  Step& step = steps_[collected_++ % steps_.size()];
  RETURN_IF_ERROR(backend_.Wait(step.done));
  return StepResults{step.results, results_.row_size};
}

absl::Status Executor::Follow() {
  for (;;) {
    RETURN_IF_ERROR(BroadcastString(replica_, message_, 0));
    if (message_.empty()) return backend_.Wait(backend_.RecordFence());
    if (full()) RETURN_IF_ERROR(Collect().status());
    next_plan().Deserialize(message_);
    RETURN_IF_ERROR(Launch());
  }
}

absl::Status Executor::Dismiss() {
  message_.clear();
  RETURN_IF_ERROR(BroadcastString(replica_, message_, 0));
  return backend_.Wait(backend_.RecordFence());
}

}  // namespace chorus
