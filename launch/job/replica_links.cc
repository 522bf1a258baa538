// The replica's choice of the faster ways between its GPUs: each that passes its trial.
#include <algorithm>

#include "launch/job/replica.h"
#include "util/status.h"

namespace chorus {

absl::Status Replica::ChooseLinks(const DecoderConfig& model) {
  for (;;) {
    ASSIGN_OR_RETURN(const bool connected, TryLinks(model));
    if (connected) break;
    for (Group* group : {&tensor_, &pipeline_, &experts_, &expert_tensor_}) group->devices = {};
    RETURN_IF_ERROR(ConnectGroups());
  }
  const bool overlaps = tensor_.hosts->size() > 1 && Uses(doctor::Link::kOverlap);
  sizes_.decoder.tensor_links = {window_.as<std::byte>(), overlaps ? OverlapRows(defaults_) : 0};
  sizes_.executor.later_stages_queue_ahead = Uses(doctor::Link::kQueueAhead);
  return absl::OkStatus();
}

absl::StatusOr<bool> Replica::TryLinks(const DecoderConfig& model) {
  const int tokens = sizes_.executor.max_batch_tokens;
  const doctor::LinkSetup setup{
      .backend = *device_.backend,
      .hosts = *cohort_hosts_,
      .tensor = *tensor_.devices,
      .pipeline = *pipeline_.devices,
      .expert_groups = {experts_.devices.get(), expert_tensor_.devices.get(), experts_.hosts.get()},
      .tokens = tokens,
      .graph_tokens = std::min(
          tokens, std::max({sizes_.executor.seats, defaults_.max_batch_size, kMostLightTokens})),
      .overlap_rows = OverlapRows(defaults_),
      .hidden = model.hidden_size,
      .experts = model.experts ? model.experts->count : 0,
      .top_k = model.experts ? model.experts->routing.top_k : 0,
      .exact = device_.deterministic,
      .split_tokens = sizes_.decoder.sequence_parallel,
      .registered = sizes_.decoder.register_expert_buffers,
      .timeout_seconds = 60 * options_.engine.timeout_minutes};
  for (const doctor::Link link : doctor::kLinks) {
    if (!setup.HasUseFor(link)) continue;
    if (!Uses(link)) {
      RETURN_IF_ERROR(doctor::CheckWithout(link, setup, window_));
      continue;
    }
    ASSIGN_OR_RETURN(const doctor::LinkVerdict verdict, doctor::TryLink(link, setup, window_));
    if (verdict.problem.ok() || (!verdict.failed && absl::IsUnimplemented(verdict.problem)))
      continue;
    console_.Notice(absl::StrCat("the job goes on without ", doctor::NameOfLink(link), ": ",
                                 verdict.problem.message()));
    if (!verdict.failed) continue;
    failed_links_.insert(link);
    return false;
  }
  return true;
}

}  // namespace chorus
