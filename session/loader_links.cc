// The loader's stage that connects the devices of each group, and checks the connections.
#include <algorithm>

#include "runtime/cuda/nvtx_ranges.h"
#include "runtime/trace/observed_backend.h"
#include "runtime/trace/observed_group.h"
#include "session/loader.h"
#include "session/self_check/collectives.h"
#include "session/self_check/self_check.h"
#include "util/status.h"

namespace chorus {

absl::Status SessionLoader::ConnectGroups() {
  for (RankGroup* group :
       {&setup_->tensor, &setup_->pipeline, &setup_->experts, &setup_->expert_tensor}) {
    if (group->hosts == nullptr) continue;
    // An error in one group must stop the other groups' ranks before their next collective.
    auto devices = setup_->device.backend->Connect(*group->hosts);
    RETURN_IF_ERROR(AgreeOnStatus(*setup_->cohort_hosts, devices.status()));
    group->devices = *std::move(devices);
  }
  return absl::OkStatus();
}

absl::Status SessionLoader::Connect(bool observed) {
  Backend& backend = *setup_->device.backend;
  RETURN_IF_ERROR(ConnectGroups());
  if (setup_->device.is_gpu) RETURN_IF_ERROR(ChooseLinks());
  if (setup_->device.is_gpu || observed) ObserveWork();
  if (!setup_->device.is_gpu) return absl::OkStatus();

  // These checks also make NCCL allocate its buffers before the KV cache takes the free memory.
  for (const RankGroup* group : {&setup_->pipeline, &setup_->experts, &setup_->expert_tensor}) {
    if (group->devices == nullptr || group->devices->size() == 1) continue;
    const bool stages = group == &setup_->pipeline;
    const absl::Status checked = doctor::CheckCollectives(
        backend, *group->devices,
        {.gathers_and_sums = !stages, .all_to_all = false, .relay = stages});
    const std::string what =
        absl::StrCat("the self-check of the ", stages ? "pipeline" : "expert group", " failed");
    RETURN_IF_ERROR(AgreeOnStatus(*setup_->cohort_hosts, Annotate(checked, what)));
  }
  const bool all_to_all = options_.engine.sequence_parallel && setup_->device.deterministic;
  return CheckBeforeJob(backend, *setup_->tensor.devices, setup_->config.decoder,
                        options_.model.dtype, setup_->device.deterministic,
                        {.all_to_all = all_to_all, .relay = false}, options_.model.quantize);
}

void SessionLoader::ObserveWork() {
  using enum trace::GroupMemory;
  const auto observe = [this](std::unique_ptr<Communicator>& group, const char* name,
                              trace::GroupMemory memory) {
    if (group != nullptr) group = trace::Observe(std::move(group), name, memory, setup_->observers);
  };
  observe(setup_->tensor.devices, "tensor", kDevice);
  observe(setup_->pipeline.devices, "pipeline", kDevice);
  observe(setup_->experts.devices, "experts", kDevice);
  observe(setup_->expert_tensor.devices, "expert tensor", kDevice);
  observe(setup_->tensor.hosts, "tensor hosts", kHost);
  observe(setup_->experts.hosts, "expert hosts", kHost);
  observe(setup_->pipeline.hosts, "pipeline hosts", kHost);
  observe(setup_->cohort_leads, "cohort leads", kHost);
  setup_->device.backend = trace::Observe(std::move(setup_->device.backend), setup_->observers);
  if (setup_->device.is_gpu && cuda::NvtxRanges() != nullptr)
    setup_->observers.Add(*cuda::NvtxRanges());
}

absl::Status SessionLoader::ChooseLinks() {
  for (;;) {
    ASSIGN_OR_RETURN(const bool connected, TryLinks());
    if (connected) break;
    for (RankGroup* group :
         {&setup_->tensor, &setup_->pipeline, &setup_->experts, &setup_->expert_tensor})
      group->devices = {};
    RETURN_IF_ERROR(ConnectGroups());
  }
  const bool overlaps = setup_->tensor.hosts->size() > 1 && Uses(doctor::Link::kOverlap);
  setup_->sizes.decoder.tensor_links = {setup_->window.as<std::byte>(),
                                        overlaps ? OverlapRows(defaults_) : 0};
  setup_->sizes.executor.later_stages_queue_ahead = Uses(doctor::Link::kQueueAhead);
  setup_->sends_parcels = Uses(doctor::Link::kParcels);
  return absl::OkStatus();
}

absl::StatusOr<bool> SessionLoader::TryLinks() {
  const DecoderConfig& model = setup_->config.decoder;
  const ExpertsConfig* experts = model.Find<ExpertsConfig>();
  const int tokens = setup_->sizes.executor.max_batch_tokens;
  const doctor::LinkSetup trial{
      .backend = *setup_->device.backend,
      .hosts = *setup_->cohort_hosts,
      .tensor = *setup_->tensor.devices,
      .pipeline = *setup_->pipeline.devices,
      .expert_groups = {setup_->experts.devices.get(), setup_->expert_tensor.devices.get(),
                        setup_->experts.hosts.get()},
      .tokens = tokens,
      .graph_tokens = std::min(tokens, std::max({setup_->sizes.executor.seats,
                                                 defaults_.max_batch_size, kMostLightTokens})),
      .overlap_rows = OverlapRows(defaults_),
      .hidden = model.hidden_size,
      .experts = experts != nullptr ? experts->count : 0,
      .top_k = experts != nullptr ? experts->routing.top_k : 0,
      .exact = setup_->device.deterministic,
      .split_tokens = setup_->sizes.decoder.sequence_parallel,
      .registered = setup_->sizes.decoder.register_expert_buffers,
      .timeout_seconds = 60 * options_.engine.timeout_minutes};
  for (const doctor::Link link : doctor::kLinks) {
    if (!trial.HasUseFor(link)) continue;
    if (!Uses(link)) {
      RETURN_IF_ERROR(doctor::CheckWithout(link, trial, setup_->window));
      continue;
    }
    ASSIGN_OR_RETURN(const doctor::LinkVerdict verdict,
                     doctor::TryLink(link, trial, setup_->window));
    if (verdict.problem.ok() || (!verdict.failed && absl::IsUnimplemented(verdict.problem)))
      continue;
    own_notices().Notice(absl::StrCat("the job goes on without ", doctor::NameOfLink(link), ": ",
                                      verdict.problem.message()));
    if (!verdict.failed) continue;
    failed_links_.insert(link);
    return false;
  }
  return true;
}

}  // namespace chorus
