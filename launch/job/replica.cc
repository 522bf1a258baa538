#include "launch/job/replica.h"

#include "launch/doctor/collectives.h"
#include "launch/doctor/self_check.h"
#include "launch/job/cache_size.h"
#include "launch/tuning/tuning.h"
#include "models/checkpoint/random_weights.h"
#include "models/decoder/layout.h"
#include "runtime/cuda/nvtx_ranges.h"
#include "runtime/engine/warm_up.h"
#include "runtime/trace/observed_backend.h"
#include "runtime/trace/observed_group.h"
#include "util/status.h"

namespace chorus {
namespace {

// A cache of the default size keeps at least this many tokens of finished rows for reuse.
constexpr int64_t kIdleTokens = 32768;

}  // namespace

absl::Status Replica::Start() {
  const ParallelSizes& sizes = options_.engine.parallel;
  ASSIGN_OR_RETURN(mesh_, Annotate(Mesh::Create(world_.all().size(), sizes), FlagsOf(sizes)));
  RETURN_IF_ERROR(FormGroups());
  ASSIGN_OR_RETURN(device_, OpenDevice(options_, world_, console_));
  defaults_ = device_.backend->defaults();
  return cohort_hosts_->Broadcast(BytesOfValue(defaults_), 0);
}

absl::Status Replica::SetBf16Products(bool enabled) {
  if (device_.is_gpu) device_.bf16_products = enabled;
  if (device_.bf16_products == enabled) return absl::OkStatus();
  Options options = options_;
  options.engine.bf16_products = enabled;
  device_ = {};  // ends its threads
  ASSIGN_OR_RETURN(device_, OpenDevice(options, world_, console_));
  return absl::OkStatus();
}

absl::Status Replica::FormGroups() {
  Communicator& all = world_.all();
  const auto split = [&](Axis axis) { return all.Split(mesh().Group(axis, all.rank())[0]); };
  ASSIGN_OR_RETURN(hosts_, all.Split(index()));
  ASSIGN_OR_RETURN(cohort_hosts_, all.Split(index() / mesh().ReplicasInCohort()));
  if (mesh().ReplicasInCohort() > 1) {
    ASSIGN_OR_RETURN(cohort_leads_, cohort_hosts_->Split(leads() ? 0 : 1));
  }
  ASSIGN_OR_RETURN(tensor_.hosts, split(Axis::kTensor));
  ASSIGN_OR_RETURN(pipeline_.hosts, split(Axis::kPipeline));
  if (mesh().Size(Axis::kAllExperts) > 1) {
    ASSIGN_OR_RETURN(experts_.hosts, split(Axis::kAllExperts));
  }
  if (mesh().Size(Axis::kExpertTensor) > 1) {
    ASSIGN_OR_RETURN(expert_tensor_.hosts, split(Axis::kExpertTensor));
  }
  return absl::OkStatus();
}

absl::Status Replica::ChooseKernels(const ModelConfig& config, Console& console) {
  if (!device_.is_gpu) return absl::OkStatus();
  Communicator& all = world_.all();
  const tuning::JobToTune job{{config.decoder, mesh(), all.rank(), sizes_.decoder},
                              sizes_.scheduling.max_batch_size,
                              sizes_.scheduling.block_size};
  // The other ranks' notices reach rank 0 later.
  ASSIGN_OR_RETURN(kernels_,
                   tuning::ChooseKernels(job, all, device_, all.rank() == 0 ? console : console_));
  return absl::OkStatus();
}

absl::Status Replica::ConnectGroups() {
  for (Group* group : {&tensor_, &pipeline_, &experts_, &expert_tensor_}) {
    if (group->hosts == nullptr) continue;
    // An error in one group must stop the other groups' ranks before their next collective.
    auto devices = device_.backend->Connect(*group->hosts);
    RETURN_IF_ERROR(AgreeOnStatus(*cohort_hosts_, devices.status()));
    group->devices = *std::move(devices);
  }
  return absl::OkStatus();
}

absl::Status Replica::Connect(const ModelConfig& config) {
  Backend& backend = *device_.backend;
  RETURN_IF_ERROR(ConnectGroups());
  if (device_.is_gpu) RETURN_IF_ERROR(ChooseLinks(config.decoder));
  if (device_.is_gpu || !options_.trace.path.empty()) ObserveWork();
  if (!device_.is_gpu) return absl::OkStatus();

  // This also makes NCCL connect the ranks before the cache takes the memory.
  for (const Group* group : {&pipeline_, &experts_, &expert_tensor_}) {
    if (group->devices == nullptr || group->devices->size() == 1) continue;
    const bool stages = group == &pipeline_;
    const absl::Status checked = doctor::CheckCollectives(
        backend, *group->devices,
        {.gathers_and_sums = !stages, .all_to_all = false, .relay = stages});
    const std::string what =
        absl::StrCat("the self-check of the ", stages ? "pipeline" : "expert group", " failed");
    RETURN_IF_ERROR(AgreeOnStatus(*cohort_hosts_, Annotate(checked, what)));
  }
  const bool all_to_all = options_.engine.sequence_parallel && device_.deterministic;
  return CheckBeforeJob(backend, *tensor_.devices, config.decoder, options_.model.dtype,
                        device_.deterministic, {.all_to_all = all_to_all, .relay = false});
}

void Replica::ObserveWork() {
  using enum trace::GroupMemory;
  const auto observe = [this](std::unique_ptr<Communicator>& group, const char* name,
                              trace::GroupMemory memory) {
    if (group != nullptr) group = trace::Observe(std::move(group), name, memory, observers_);
  };
  observe(tensor_.devices, "tensor", kDevice);
  observe(pipeline_.devices, "pipeline", kDevice);
  observe(experts_.devices, "experts", kDevice);
  observe(expert_tensor_.devices, "expert tensor", kDevice);
  observe(tensor_.hosts, "tensor hosts", kHost);
  observe(experts_.hosts, "expert hosts", kHost);
  observe(pipeline_.hosts, "pipeline hosts", kHost);
  observe(cohort_leads_, "cohort leads", kHost);
  device_.backend = trace::Observe(std::move(device_.backend), observers_);
  if (device_.is_gpu && cuda::NvtxRanges() != nullptr) observers_.Add(*cuda::NvtxRanges());
}

void Replica::NoteIdleFlags(const DecoderConfig& model) const {
  const EngineOptions& engine = options_.engine;
  if (engine.sequence_parallel && engine.parallel.tensor == 1) {
    console_.Notice("--sequence-parallel has no effect without --tp");
  }
  if (engine.cache_latents && !model.latent) {
    console_.Notice("--[no-]cache-mla-latents has no effect on a model without latent attention");
  }
  if (model.experts && engine.parallel.tensor > 1 && experts_.hosts == nullptr) {
    console_.Notice("--tp does not divide the experts, so each rank holds them all; add --ep");
  }
  const std::string dispatcher = "--inference-moe-token-dispatcher-type ";
  if (engine.nvls_dispatcher && experts_.hosts == nullptr) {
    console_.Notice(dispatcher + "has no effect " +
                    (model.experts ? "without --ep or --etp" : "on a model without experts"));
  } else if (engine.nvls_dispatcher.value_or(false) && !device_.is_gpu) {
    console_.Notice(dispatcher + "nvls is the same as nccl on the CPU");
  }
}

absl::Status Replica::Fit(const ModelConfig& config) {
  const EngineOptions& engine = options_.engine;
  RETURN_IF_ERROR(CheckLayout(config.decoder, engine.parallel));
  NoteIdleFlags(config.decoder);
  if (engine.max_sequence_length > config.context_length) {
    console_.Notice(absl::StrCat("--max-seq-length is lowered to the model's context of ",
                                 config.context_length, " tokens"));
  }
  sizes_ = ChooseSizes(options_, config, engine.parallel.pipeline, defaults_);
  return absl::OkStatus();
}

absl::Status Replica::LoadWeights(const ModelConfig& config, const ModelFolder& folder) {
  std::unique_ptr<Checkpoint> checkpoint = std::make_unique<RandomWeights>();
  if (!options_.model.random_weights) {
    ASSIGN_OR_RETURN(checkpoint, OpenWeights(folder, config));
  }
  DecoderOptions decoder = sizes_.decoder;
  decoder.deterministic = device_.deterministic;
  decoder.stage = pipeline_.hosts->rank();
  decoder.expert_groups = {experts_.devices.get(), expert_tensor_.devices.get(),
                           Uses(doctor::Link::kParcels) ? experts_.hosts.get() : nullptr};
  ASSIGN_OR_RETURN(model_, LoadDecoder(config.decoder, decoder, *checkpoint, *device_.backend,
                                       *tensor_.devices));
  return absl::OkStatus();
}

absl::Status Replica::AllocateCache() {
  ExecutorOptions& executor = sizes_.executor;
  SchedulerOptions& scheduling = sizes_.scheduling;
  RETURN_IF_ERROR(SizeCache({*device_.backend, *model_, *hosts_, defaults_.dedicated_memory,
                             options_.engine.cache_gb, console_},
                            executor));
  if (executor.blocks == 0) return absl::OkStatus();  // another rank says why
  // Where states are short, prefixes need them more than drafts do.
  scheduling.rollback_states = std::max(executor.snapshots - scheduling.snapshots, 0);
  if (executor.snapshots == 0 && scheduling.snapshots > 0) scheduling.prefix_cache = false;
  scheduling.max_batch_size = executor.seats;
  scheduling.snapshots = executor.snapshots - scheduling.rollback_states;
  scheduling.blocks = executor.blocks;
  scheduling.idle_block_allowance = options_.engine.cache_gb || defaults_.dedicated_memory
                                        ? scheduling.blocks
                                        : CeilDiv(kIdleTokens, scheduling.block_size);
  ASSIGN_OR_RETURN(executor_, Executor::Create(executor, *device_.backend, *model_,
                                               {*tensor_.hosts, *pipeline_.hosts,
                                                *pipeline_.devices, cohort_leads_.get()}));
  return absl::OkStatus();
}

absl::Status Replica::MeasureMemory() {
  ASSIGN_OR_RETURN(loaded_bytes_, AllGatherValue(world_.all(), MeasureUsedBytes(device_)));
  return absl::OkStatus();
}

absl::Status Replica::WarmUp() {
  return chorus::WarmUp(*executor_, sizes_.executor, *device_.backend);
}

}  // namespace chorus
