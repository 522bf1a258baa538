#include "models/locate/new_weights.h"

#include "models/add_ons.h"
#include "models/checkpoint/safetensors.h"
#include "models/checkpoint/torch_weights.h"
#include "models/convert/run_config.h"
#include "models/convert/side_files.h"
#include "models/convert/written_files.h"
#include "models/decoder/same_maths.h"
#include "models/hf_weights.h"
#include "models/megatron/checkpoint.h"
#include "models/megatron/iteration.h"
#include "models/megatron/reconcile.h"
#include "models/megatron/saved_maths.h"
#include "util/status.h"

namespace chorus {
namespace {

namespace fs = std::filesystem;

bool HoldsHfWeights(const fs::path& folder) {
  return HasWeightFiles(folder, kSafetensorsFile) || HasWeightFiles(folder, kTorchWeightsFile);
}

absl::Status CheckIsFolder(const fs::path& folder, const FileFence& fence) {
  RETURN_IF_ERROR(fence.Resolve(folder).status());
  if (IsDirectory(folder)) return absl::OkStatus();
  return Invalid(folder.native(), PathExists(folder) ? " is a file; give the folder that holds it"
                                                     : ": no such folder");
}

absl::StatusOr<ModelConfig> ReadNewConfig(const fs::path& folder, const Json& overrides) {
  ASSIGN_OR_RETURN(ConfigSource source, ReadConfigFile(folder));
  source.folder /= "config.json";  // under which there can be no generation_config.json to read
  return ParseModelConfig(std::move(source), overrides);
}

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenNewHfWeights(const fs::path& folder,
                                                             ModelConfig running,
                                                             const Json& overrides) {
  if (const fs::path file = folder / "config.json"; PathExists(file)) {
    ASSIGN_OR_RETURN(const ModelConfig config, ReadNewConfig(folder, overrides));
    RETURN_IF_ERROR(Annotate(CheckSameMaths(config.decoder, running.decoder), file.native()));
    running.decoder.quantization = config.decoder.quantization;
  } else {
    RETURN_IF_ERROR(RefuseAddOnFiles(folder));
  }
  return OpenHfWeights(folder, running);
}

// Other numbers of heads can give tensors of the same shapes.
absl::Status CheckSavedHeads(const MegatronSettings& settings, const DecoderConfig& running) {
  ConfigReader saved(settings.values);
  const auto compare = [&](const auto* block) {
    if (block != nullptr && saved.Count("num_attention_heads", block->heads) != block->heads)
      saved.Refuse("num_attention_heads", absl::StrCat("the running model has ", block->heads));
  };
  compare(running.Find<AttentionConfig>());
  compare(running.Find<LatentConfig>());
  return Annotate(saved.status(), settings.source);
}

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenNewMegatronSave(const fs::path& folder,
                                                                const FileFence& fence,
                                                                const ModelConfig& running,
                                                                const Json& overrides) {
  ASSIGN_OR_RETURN(const MegatronSave save, FindMegatronSave(folder, std::nullopt));
  ASSIGN_OR_RETURN(MegatronSettings settings, ReadMegatronSettings(save.folder));
  RETURN_IF_ERROR(CheckMegatronSettings(settings));
  ModelConfig config = running;
  std::string source = settings.source;
  // The fence may be around one save alone.
  if (fence.Resolve(save.root).ok()) {
    RETURN_IF_ERROR(convert::ReadRecord(save.root).status());  // refuses a newer format
    if (const fs::path file = save.root / "config.json"; PathExists(file)) {
      ASSIGN_OR_RETURN(config, ReadNewConfig(save.root, overrides));
      source = file;
      settings.converted = convert::AreAsWritten(
          save.root, {"config.json", save.folder.filename() / convert::kRunConfigFile});
    }
  }
  RETURN_IF_ERROR(ReconcileWithSave(settings, overrides, config));
  RETURN_IF_ERROR(Annotate(CheckSameMaths(config.decoder, running.decoder), source));
  RETURN_IF_ERROR(CheckSavedHeads(settings, running.decoder));
  return OpenMegatron(save.folder, settings, running.decoder);
}

}  // namespace

absl::StatusOr<fs::path> FindNewWeights(const fs::path& folder, const FileFence& fence) {
  std::error_code ignored;
  fs::path named = fs::absolute(folder, ignored).lexically_normal();
  if (!named.has_filename()) named = named.parent_path();
  RETURN_IF_ERROR(CheckIsFolder(named, fence));
  if (HoldsHfWeights(named)) return named;
  if (!LooksLikeMegatron(named)) {
    RETURN_IF_ERROR(RefuseAddOnFiles(named));
    return Invalid(named.native(), " has no ", kSafetensorsFile, " or ", kTorchWeightsFile,
                   ", nor an index of their shards, and is not a Megatron checkpoint; if it is "
                   "still being saved, wait for that to end");
  }
  ASSIGN_OR_RETURN(const MegatronSave save, FindMegatronSave(named, std::nullopt));
  return save.folder;
}

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenNewWeights(const fs::path& folder,
                                                           const FileFence& fence,
                                                           const ModelConfig& running,
                                                           const Json& overrides) {
  RETURN_IF_ERROR(CheckIsFolder(folder, fence));
  if (!HoldsHfWeights(folder) && LooksLikeMegatron(folder))
    return OpenNewMegatronSave(folder, fence, running, overrides);
  return OpenNewHfWeights(folder, running, overrides);
}

}  // namespace chorus
