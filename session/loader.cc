#include "session/loader.h"

#include "models/checkpoint/random_weights.h"
#include "models/checkpoint/weight_store.h"
#include "models/decoder/layout.h"
#include "session/cache_size.h"
#include "session/notices.h"
#include "session/tuning/tuning.h"
#include "util/status.h"

namespace chorus {

SessionLoader::SessionLoader(const SessionOptions& options, World& world, Console& console)
    : options_(options), world_(world), console_(console) {
  setup_->rank = world.all().rank();
  setup_->console =
      std::make_unique<Console>([&kept = setup_->notices, &console](std::string_view notice) {
        kept.emplace_back(notice);
        console.Notice(notice);
      });
}

absl::Status SessionLoader::OpenDevice() {
  const ParallelSizes& sizes = options_.engine.parallel;
  ASSIGN_OR_RETURN(setup_->mesh,
                   Annotate(Mesh::Create(world_.all().size(), sizes), FlagsOf(sizes)));
  RETURN_IF_ERROR(FormGroups());
  RETURN_IF_ERROR(StartDevice(options_));
  defaults_ = setup_->device.backend->defaults();
  RETURN_IF_ERROR(setup_->cohort_hosts->Broadcast(BytesOfValue(defaults_), 0));
  return Agree(CheckModelName(options_.model));
}

absl::Status SessionLoader::FormGroups() {
  SessionSetup& setup = *setup_;
  const Mesh& mesh = *setup.mesh;
  Communicator& all = world_.all();
  const auto split = [&](Axis axis) { return all.Split(mesh.Group(axis, all.rank())[0]); };
  ASSIGN_OR_RETURN(setup.replica_hosts, all.Split(setup.replica()));
  ASSIGN_OR_RETURN(setup.cohort_hosts, all.Split(setup.replica() / mesh.ReplicasInCohort()));
  if (mesh.ReplicasInCohort() > 1) {
    ASSIGN_OR_RETURN(setup.cohort_leads, setup.cohort_hosts->Split(setup.leads() ? 0 : 1));
  }
  ASSIGN_OR_RETURN(setup.tensor.hosts, split(Axis::kTensor));
  ASSIGN_OR_RETURN(setup.pipeline.hosts, split(Axis::kPipeline));
  if (mesh.Size(Axis::kAllExperts) > 1) {
    ASSIGN_OR_RETURN(setup.experts.hosts, split(Axis::kAllExperts));
  }
  if (mesh.Size(Axis::kExpertTensor) > 1) {
    ASSIGN_OR_RETURN(setup.expert_tensor.hosts, split(Axis::kExpertTensor));
  }
  return absl::OkStatus();
}

absl::Status SessionLoader::StartDevice(const SessionOptions& options) {
  setup_->device = {};  // ends the threads of any earlier back end
  ASSIGN_OR_RETURN(setup_->device, chorus::OpenDevice(options, world_, own_notices()));
  return absl::OkStatus();
}

absl::Status SessionLoader::SetBf16Products(bool enabled) {
  Device& device = setup_->device;
  if (device.is_gpu) device.bf16_products = enabled;
  if (device.bf16_products == enabled) return absl::OkStatus();
  SessionOptions options = options_;
  options.engine.bf16_products = enabled;
  return StartDevice(options);
}

absl::Status SessionLoader::ReadModel(ModelOptions wanted) {
  // Rank 0 goes first, so that ranks which share its Hub cache download nothing.
  RETURN_IF_ERROR(Agree(setup_->rank == 0 ? FindFolder(wanted) : absl::OkStatus()));
  return Agree(ReadFolder(std::move(wanted)));
}

absl::Status SessionLoader::FindFolder(const ModelOptions& wanted) {
  ASSIGN_OR_RETURN(setup_->folder, FindModel(wanted, /*with_weights=*/true, console_));
  return absl::OkStatus();
}

absl::Status SessionLoader::ReadFolder(ModelOptions wanted) {
  SessionSetup& setup = *setup_;
  Communicator& all = world_.all();
  std::string pin = PinOf(setup.folder);
  RETURN_IF_ERROR(BroadcastString(all, pin, 0));
  RETURN_IF_ERROR(BroadcastString(all, wanted.tokenizer_revision, 0));
  // An invalid SOURCE_DATE_EPOCH is ignored here, and reported when the chat template loads.
  int64_t time = wanted.template_time.value_or(ChatTemplate::WallTime().value_or(0));
  RETURN_IF_ERROR(all.Broadcast(BytesOfValue(time), 0));
  wanted.template_time = time;
  if (setup.rank > 0) RETURN_IF_ERROR(FindFolder(Pinned(wanted, pin)));

  ASSIGN_OR_RETURN(setup.config, ReadConfig(setup.folder, wanted));
  setup.config_overrides = wanted.config_overrides;
  if (!wanted.generation_config) setup.config.sampling = {};
  if (!setup.leads()) return absl::OkStatus();
  ASSIGN_OR_RETURN(setup.text, LoadTextTools(wanted, setup.folder.path, console_));
  AddEndTokens(setup.text, setup.config);
  return absl::OkStatus();
}

void SessionLoader::NoteIdleFlags() const {
  const DecoderConfig& model = setup_->config.decoder;
  const EngineOptions& engine = options_.engine;
  if (engine.sequence_parallel && engine.parallel.tensor == 1) {
    own_notices().Notice("--sequence-parallel has no effect without --tp");
  }
  if (model.quantization != nullptr && options_.model.quantize.weights != CodeType::kNone) {
    own_notices().Notice("this checkpoint is quantised, so --quantize takes only the rest of it");
  }
  if (engine.cache_latents && !model.Has<LatentConfig>()) {
    own_notices().Notice(
        "--[no-]cache-mla-latents has no effect on a model without latent attention");
  }
  if (const auto* latent = model.Find<LatentConfig>();
      latent && latent->indexer && engine.cache_latents == false) {
    own_notices().Notice("--no-cache-mla-latents has no effect on a model with an indexer");
  }
  if (model.Has<ExpertsConfig>() && engine.parallel.tensor > 1 &&
      setup_->experts.hosts == nullptr) {
    own_notices().Notice("--tp does not divide the experts, so each rank holds them all; add --ep");
  }
  const std::string dispatcher = "--inference-moe-token-dispatcher-type ";
  if (engine.nvls_dispatcher && setup_->experts.hosts == nullptr) {
    own_notices().Notice(
        dispatcher + "has no effect " +
        (model.Has<ExpertsConfig>() ? "without --ep or --etp" : "on a model without experts"));
  } else if (engine.nvls_dispatcher.value_or(false) && !setup_->device.is_gpu) {
    own_notices().Notice(dispatcher + "nvls is the same as nccl on the CPU");
  }
}

absl::Status SessionLoader::ChooseSizes(const RequestLimits& limits) {
  const ModelConfig& config = setup_->config;
  const EngineOptions& engine = options_.engine;
  RETURN_IF_ERROR(Agree(CheckLayout(config.decoder, engine.parallel)));
  RETURN_IF_ERROR(Agree(CheckLimits(limits, config)));
  NoteIdleFlags();
  if (engine.max_sequence_length > config.context_length) {
    own_notices().Notice(absl::StrCat("--max-seq-length is lowered to the model's context of ",
                                      config.context_length, " tokens"));
  }
  setup_->sizes =
      chorus::ChooseSizes(options_, limits, config, engine.parallel.pipeline, defaults_);
  return absl::OkStatus();
}

absl::Status SessionLoader::LoadWeights(bool observed) {
  RETURN_IF_ERROR(Agree(ChooseKernels()));
  RETURN_IF_ERROR(Agree(Connect(observed)));
  return Agree(ReadWeights());
}

absl::Status SessionLoader::ChooseKernels() {
  SessionSetup& setup = *setup_;
  if (!setup.device.is_gpu) return absl::OkStatus();
  const tuning::JobToTune job{{setup.config.decoder, *setup.mesh, setup.rank, setup.sizes.decoder},
                              setup.sizes.scheduling.max_batch_size,
                              setup.sizes.scheduling.block_size};
  ASSIGN_OR_RETURN(setup.kernels,
                   tuning::ChooseKernels(job, world_.all(), setup.device,
                                         setup.rank == 0 ? console_ : own_notices()));
  return absl::OkStatus();
}

absl::Status SessionLoader::ReadWeights() {
  std::unique_ptr<Checkpoint> checkpoint = std::make_unique<RandomWeights>();
  if (!options_.model.random_weights) {
    ASSIGN_OR_RETURN(checkpoint, OpenWeights(setup_->folder, setup_->config));
  }
  ASSIGN_OR_RETURN(session_, Session::LoadWeights(setup_, *checkpoint));
  NoteFormats();
  return absl::OkStatus();
}

void SessionLoader::NoteFormats() const {
  bool takes_inputs = false;
  for (const Matrix* matrix : session_->weights().matrices()) {
    setup_->weight_bytes += static_cast<int64_t>(matrix->memory.size());
    takes_inputs |= setup_->device.backend->QuantizesInputs(matrix->format);
  }
  if (const auto& widened = session_->weights().widened(); !widened.empty()) {
    own_notices().Notice(
        absl::StrCat("matrices that are multiplied as one differ in how they are quantised, so ",
                     widened.size(), " such sets are widened to ", NameOf(options_.model.dtype),
                     ", as is that of ", *widened.begin()));
  }
  if (!options_.model.quantize.activations.value_or(false) || takes_inputs) return;
  own_notices().Notice(absl::StrCat(
      "--quantize-activations has no effect: ",
      setup_->device.is_gpu ? "a GPU needs FP8 weights, Hopper, and neither --deterministic nor "
                              "--kernels portable"
                            : "the CPU needs int8, int4 or FP4 weights, without reordered groups"));
}

absl::Status SessionLoader::AllocateCache() {
  ExecutorOptions sizes = setup_->sizes.executor;
  ASSIGN_OR_RETURN(sizes.tables,
                   AgreeOnTables(session_->CacheNeeds(), *setup_->replica_hosts, sizes));
  RETURN_IF_ERROR(Agree(session_->FitCache(options_.engine.cache_gb, own_notices(), sizes)));
  return Agree(session_->AllocateCache(sizes));
}

absl::StatusOr<std::unique_ptr<Session>> SessionLoader::Finish() {
  Communicator& all = world_.all();
  ASSIGN_OR_RETURN(setup_->loaded_bytes, AllGatherValue(all, MeasureUsedBytes(setup_->device)));
  RETURN_IF_ERROR(Agree(RelayToRoot(all, setup_->notices, console_)));
  return std::move(session_);
}

}  // namespace chorus
