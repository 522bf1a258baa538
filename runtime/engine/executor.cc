#include "runtime/engine/executor.h"

#include <algorithm>

#include "runtime/engine/small_pieces.h"
#include "util/status.h"

namespace chorus {
namespace {

// What the first rank of a stage tells the others. A positive order is the length of a plan, which
// follows.
constexpr int64_t kDismiss = 0;
constexpr int64_t kCollect = -1;
constexpr int64_t kMasks = -2;

std::span<std::byte> BytesOf(std::string& text) { return std::as_writable_bytes(std::span(text)); }

}  // namespace

Executor::Executor(const ExecutorOptions& options, Backend& backend, Model& model,
                   ExecutorGroups groups)
    : options_(options),
      backend_(backend),
      model_(model),
      groups_(groups),
      cohort_(groups.cohort_leads),
      steps_(options.plans_in_flight) {
  // The rank that this one waits for may itself be waiting for this one's device.
  PollWhileWaiting([&backend] { return backend.Poll(); });
}

Executor::~Executor() { PollWhileWaiting(nullptr); }

void Executor::PollWhileWaiting(const std::function<absl::Status()>& poll) const {
  for (Communicator* hosts :
       {&groups_.tensor_hosts, &groups_.pipeline_hosts, groups_.cohort_leads}) {
    if (hosts != nullptr) hosts->PollWhileWaiting(poll);
  }
}

absl::StatusOr<std::unique_ptr<Executor>> Executor::Create(const ExecutorOptions& options,
                                                           Backend& backend, Model& model,
                                                           ExecutorGroups groups) {
  std::unique_ptr<Executor> executor(new Executor(options, backend, model, groups));
  RETURN_IF_ERROR(executor->AllocateMemory());
  return executor;
}

absl::Status Executor::Spread(int64_t& order) {
  RETURN_IF_ERROR(groups_.tensor_hosts.Broadcast(BytesOfValue(order), 0));
  if (order <= 0) return absl::OkStatus();
  message_.resize(order);
  return groups_.tensor_hosts.Broadcast(BytesOf(message_), 0);
}

// Says whether a later stage should take the next plan now, or first finish its oldest. It never
// waits for a plan alone while it has one in flight, as the lead may need those results to go on.
absl::StatusOr<bool> Executor::AwaitPlanOrOldest() {
  if (idle()) return true;
  if (full() || !options_.later_stages_queue_ahead) return false;
  const Backend::Fence oldest = steps_[collected_ % steps_.size()].done;
  return groups_.pipeline_hosts.AwaitMessage(stage() - 1,
                                             [&] { return backend_.HasReached(oldest); });
}

absl::Status Executor::Hear(int64_t& order) {
  if (speaks_for_stage()) {
    ASSIGN_OR_RETURN(const bool takes_plan, AwaitPlanOrOldest());
    if (!takes_plan) {
      order = kCollect;
      return Spread(order);
    }
    RETURN_IF_ERROR(groups_.pipeline_hosts.Receive(BytesOfValue(order), stage() - 1));
    message_.resize(order);
    if (order > 0) RETURN_IF_ERROR(groups_.pipeline_hosts.Receive(BytesOf(message_), stage() - 1));
  }
  return Spread(order);
}

absl::Status Executor::PassOn(int64_t order) {
  if (!speaks_for_stage() || stage() == last_stage()) return absl::OkStatus();
  RETURN_IF_ERROR(groups_.pipeline_hosts.Send(BytesOfValue(order), stage() + 1));
  return order > 0 ? groups_.pipeline_hosts.Send(BytesOf(message_), stage() + 1) : absl::OkStatus();
}

absl::StatusOr<bool> Executor::Offer(bool leaving) {
  StepPlan& plan = next_plan();
  ASSIGN_OR_RETURN(plan.cohort, cohort_.Agree(plan, !idle(), leaving));
  if (plan.cohort.tokens == 0) return false;
  RETURN_IF_ERROR(Lead());
  return true;
}

absl::Status Executor::RunEmptyStep() {
  next_plan().Clear();
  RETURN_IF_ERROR(Lead());
  return Collect().status();
}

absl::Status Executor::Lead() {
  if (groups_.tensor_hosts.size() > 1 || last_stage() > 0) {
    next_plan().Serialize(message_);
    int64_t order = std::ssize(message_);
    RETURN_IF_ERROR(Spread(order));
  }
  return Launch();
}

absl::Status Executor::Launch() {
  Step& step = steps_[submitted_++ % steps_.size()];
  StepPlan& plan = step.plan;
  const size_t real_tokens = plan.tokens.size();
  step.result_rows = plan.logits.size();
  step.has_masks = plan.cohort.has_masks && plan.HasMasks();
  // An empty step touches no memory, which may be released.
  const bool runs_model = plan.cohort.tokens > 0;
  // NCCL needs a collective to be in a graph on all of its ranks or on none.
  const std::optional<StepSize> bucket =
      runs_model ? backend_.ReplaySize(plan.cohort) : std::nullopt;
  if (bucket) {
    Pad(plan, *bucket);
  } else {
    plan.cohort.kind = StepKind::kHeavy;
  }
  batch_ = runs_model ? backend_.BeginStep(plan, seats_) : Batch{};
  const ModelStep model_step{batch_, caches_, states_, bucket ? bucket->tokens : plan.cohort.tokens,
                             bucket.has_value()};
  // Earlier results must not sit here while the host is held up in this step.
  if (stage() > 0 && !model_step.replayed && model_.waits_within_steps()) {
    while (collected_ + 1 < submitted_) RETURN_IF_ERROR(FinishStage());
  }
  if (!states_)
    plan.restores = plan.rollback_saves = plan.saves = {};  // this stage has no recurrent layer
  for (const StateCopy copy : plan.restores)
    backend_.Copy(SnapshotOf(copy), SeatStateOf(copy).data());
  for (const StateCopy copy : plan.rollback_saves)
    backend_.Copy(SeatStateOf(copy), SnapshotOf(copy).data());
  const std::span<std::byte> hidden = model_.HiddenStates(std::ssize(model_step.batch.tokens));
  if (stage() > 0 && !hidden.empty())
    RETURN_IF_ERROR(groups_.pipeline_devices.Receive(hidden, stage() - 1));
  const auto queue = [&] {
    RETURN_IF_ERROR(model_.Forward(model_step));
    return plan.cohort.has_masks ? absl::OkStatus() : QueueSampling();
  };
  if (runs_model) RETURN_IF_ERROR(bucket ? backend_.Replay(queue) : queue());
  if (routes_) routes_->Download(std::span(plan.tokens).first(real_tokens), model_step);
  for (const StateCopy copy : plan.saves) backend_.Copy(SeatStateOf(copy), SnapshotOf(copy).data());
  if (!step.has_masks) return FinishLaunch({});
  // The first stage goes on when its lead has made the masks. Later stages get them with the plan.
  return stage() > 0 ? FinishLaunch(heard_masks_) : absl::OkStatus();
}

absl::Status Executor::SendMasks(std::span<MaskWord> masks) {
  if (masks.size() > seats_.masks.size())
    return absl::InternalError("a step's masks are larger than their reserved memory");
  int64_t order = kMasks;
  RETURN_IF_ERROR(Spread(order));
  if (last_stage() == 0) {
    uint64_t words = masks.size();
    RETURN_IF_ERROR(groups_.tensor_hosts.Broadcast(BytesOfValue(words), 0));
    RETURN_IF_ERROR(groups_.tensor_hosts.Broadcast(std::as_writable_bytes(masks), 0));
  }
  return FinishLaunch(masks);
}

// Masks pass along the first ranks of the stages, and only the last stage's other ranks get them.
absl::Status Executor::HearMasks() {
  uint64_t words = 0;
  if (speaks_for_stage()) {
    RETURN_IF_ERROR(groups_.pipeline_hosts.Receive(BytesOfValue(words), stage() - 1));
    heard_masks_.resize(words);
    RETURN_IF_ERROR(groups_.pipeline_hosts.Receive(std::as_writable_bytes(std::span(heard_masks_)),
                                                   stage() - 1));
  }
  if (stage() != last_stage()) return absl::OkStatus();
  RETURN_IF_ERROR(groups_.tensor_hosts.Broadcast(BytesOfValue(words), 0));
  heard_masks_.resize(words);
  return groups_.tensor_hosts.Broadcast(std::as_writable_bytes(std::span(heard_masks_)), 0);
}

absl::Status Executor::FinishLaunch(std::span<const MaskWord> masks) {
  Step& step = latest_step();
  // Only now, as a send may wait until the next stage has finished the plan before this one.
  RETURN_IF_ERROR(PassOn(std::ssize(message_)));
  if (stage() == last_stage()) {
    if (step.has_masks)
      backend_.Upload(std::as_bytes(masks), std::as_writable_bytes(seats_.masks).data());
    if (step.plan.cohort.has_masks) RETURN_IF_ERROR(QueueSampling());
    backend_.Download(std::as_bytes(results_.Rows(0, step.result_rows).values),
                      step.results.data());
  } else {
    if (step.has_masks && speaks_for_stage()) {
      uint64_t words = masks.size();
      RETURN_IF_ERROR(groups_.pipeline_hosts.Send(BytesOfValue(words), stage() + 1));
      RETURN_IF_ERROR(groups_.pipeline_hosts.Send(std::as_bytes(masks), stage() + 1));
    }
    const std::span<std::byte> hidden = model_.HiddenStates(std::ssize(batch_.tokens));
    if (!hidden.empty()) RETURN_IF_ERROR(groups_.pipeline_devices.Send(hidden, stage() + 1));
  }
  step.done = backend_.RecordFence();
  return absl::OkStatus();
}

std::span<std::byte> Executor::SeatStateOf(StateCopy copy) const {
  return states_.Rows(Range{0, 1} + copy.seat).bytes();
}

std::span<std::byte> Executor::SnapshotOf(StateCopy copy) const {
  return states_.Rows(Range{1, 2} + (padding_.seat + copy.snapshot)).bytes();
}

// The padding is computed like any other token, so no operation has to know of it.
void Executor::Pad(StepPlan& plan, StepSize size) const {
  if (std::ssize(plan.tokens) < size.tokens) {
    plan.block_updates.push_back({padding_.seat, 0, padding_.cache_slot / seats_.block_size});
    const CacheTables& tables = options_.tables;
    for (int table = tables.has_id_table() ? 0 : 1; table < tables.count; ++table) {
      plan.block_updates.push_back(
          {TableRow(tables.DeviceTable(table), padding_.seat, options_.seats), 0,
           static_cast<int32_t>(options_.blocks) + table});
    }
    plan.tokens.resize(size.tokens, padding_);
  }
  // It scores a token, as a sample would replace the seat's last one.
  plan.logits.resize(size.requests, {.target = 0, .is_padding = true});
}

// Every rank of the stage samples, with the same result, so the next step's tokens are already
// where needed.
absl::Status Executor::QueueSampling() {
  const Batch& batch = batch_;
  if (stage() != last_stage()) return absl::OkStatus();
  const int64_t slices = CeilDiv(std::ssize(batch.requests), model_.logits_rows());
  for (int64_t slice = 0; slice < slices; ++slice) {
    const Range rows = Share(std::ssize(batch.requests), slice, slices);
    const auto requests = batch.requests.subspan(rows.begin, rows.size());
    ASSIGN_OR_RETURN(const Tensor logits, model_.Logits(batch, rows));
    backend_.Sample(batch, {logits, requests, results_.Rows(rows.begin, rows.size())});
  }
  return absl::OkStatus();
}

// The stage's other ranks wait for their devices too, which is where they notice a timeout.
absl::StatusOr<StepResults> Executor::Collect() {
  int64_t order = kCollect;
  RETURN_IF_ERROR(Spread(order));
  ASSIGN_OR_RETURN(const StepResults results, WaitForOldest());
  if (last_stage() > 0) {
    RETURN_IF_ERROR(InSmallPieces(std::as_writable_bytes(results.values), [&](auto piece) {
      return groups_.pipeline_hosts.Receive(piece, last_stage());
    }));
  }
  return results;
}

absl::StatusOr<StepResults> Executor::WaitForOldest() {
  const Step& step = steps_[collected_++ % steps_.size()];
  RETURN_IF_ERROR(backend_.Wait(step.done));
  if (routes_) RETURN_IF_ERROR(routes_->CollectOldest());
  return StepResults{step.results.as<ScoredToken>(), results_.row_size}.Rows(0, step.result_rows);
}

// The lead may be busy with the next plan, and must not hold this stage up.
absl::Status Executor::FinishStage() {
  ASSIGN_OR_RETURN(const StepResults results, WaitForOldest());
  if (!speaks_for_stage() || stage() != last_stage()) return absl::OkStatus();
  return InSmallPieces(std::as_writable_bytes(results.values),
                       [&](auto piece) { return groups_.pipeline_hosts.Post(piece, 0); });
}

absl::Status Executor::Follow() {
  for (;;) {
    int64_t order = kDismiss;
    RETURN_IF_ERROR(Hear(order));
    if (order == kDismiss) break;
    if (order == kCollect) {
      RETURN_IF_ERROR(FinishStage());
      continue;
    }
    if (order == kMasks) {
      RETURN_IF_ERROR(HearMasks());
      RETURN_IF_ERROR(FinishLaunch(heard_masks_));
      continue;
    }
    next_plan().Deserialize(message_);
    if (stage() > 0 && next_plan().HasMasks()) RETURN_IF_ERROR(HearMasks());
    RETURN_IF_ERROR(Launch());
  }
  RETURN_IF_ERROR(PassOn(kDismiss));
  return backend_.Finish();
}

absl::Status Executor::Dismiss() {
  // At least once, as all_leaving may still be true from the last Dismiss.
  do {
    if (!idle()) RETURN_IF_ERROR(Collect().status());
    next_plan().Clear();
    RETURN_IF_ERROR(Offer(/*leaving=*/true).status());
  } while (!cohort_.all_leaving());
  while (!idle()) RETURN_IF_ERROR(Collect().status());
  int64_t order = kDismiss;
  RETURN_IF_ERROR(Spread(order));
  RETURN_IF_ERROR(PassOn(order));
  return backend_.Finish();
}

}  // namespace chorus
