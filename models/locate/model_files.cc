#include "models/locate/model_files.h"

#include "absl/strings/str_split.h"
#include "hub/hub.h"
#include "models/add_ons.h"
#include "models/hf_weights.h"
#include "models/locate/hub_progress.h"
#include "models/locate/megatron_model.h"
#include "models/locate/text_tools.h"
#include "models/megatron/checkpoint.h"
#include "models/megatron/hf_config.h"
#include "models/megatron/reconcile.h"
#include "models/megatron/saved_maths.h"
#include "util/file.h"
#include "util/status.h"

namespace chorus {
namespace {

// Checks the config and tokenizer, so that an unusable model fails before its weights download.
absl::Status CheckBeforeDownload(const ModelOptions& options, const std::string& name,
                                 const std::filesystem::path& snapshot, Console& console) {
  RETURN_IF_ERROR(ReadModelConfig(snapshot, options.config_overrides).status());
  if (!options.needs_tokenizer) return absl::OkStatus();
  const absl::StatusOr<TokenizerSource> source = ChooseTokenizer(options, snapshot, console);
  if (options.tokenizer.empty() && absl::IsNotFound(source.status()))
    return Invalid(name, " has no tokenizer that chorus reads; give one with --tokenizer");
  RETURN_IF_ERROR(source.status());
  return Tokenizer::Load(source->file).status();
}

absl::StatusOr<ConfigSource> ReadConfigSource(const ModelFolder& folder) {
  if (!folder.megatron) return ReadConfigFile(folder.path);
  const MegatronModel& model = *folder.megatron;
  RETURN_IF_ERROR(CheckMegatronSettings(model.settings));
  if (!model.config_folder.empty()) return ReadConfigFile(model.config_folder);
  ASSIGN_OR_RETURN(Json config, BuildHfConfig(model.settings, model.tokenizer_size));
  return ConfigSource{std::move(config), "the config built from " + model.settings.source,
                      folder.path};
}

}  // namespace

absl::Status CheckModelName(const ModelOptions& options) {
  const std::string& name = options.name;
  if (!options.tokenizer.empty() && !PathExists(options.tokenizer) &&
      !LooksLikeHubId(options.tokenizer)) {
    return Invalid("--tokenizer ", options.tokenizer, ": no such file or folder");
  }
  if (options.megatron_path.empty() && options.iteration) {
    return Invalid("--iteration picks a save of --megatron-model-path, which is not given");
  }
  if (!options.megatron_path.empty() && !IsDirectory(options.megatron_path)) {
    return Invalid("--megatron-model-path ", options.megatron_path, ": no such folder");
  }
  const std::filesystem::path folder = name;
  if (!name.empty() && options.megatron_path.empty() &&
      PathExists(folder / "latest_checkpointed_iteration.txt") &&
      !PathExists(folder / "model.safetensors") &&
      !PathExists(folder / "model.safetensors.index.json")) {
    return Invalid("--model ", name, " is a Megatron checkpoint; give it as --megatron-model-path");
  }
  if (name.empty() || IsDirectory(name)) return absl::OkStatus();
  if (PathExists(name))
    return Invalid("--model ", name, " is a file; give the folder that holds config.json");
  return LooksLikeHubId(name) ? absl::OkStatus() : Invalid("--model ", name, ": no such folder");
}

std::string ServedModelName(const ModelOptions& model) {
  const std::string& name = model.name.empty() ? model.megatron_path : model.name;
  if (name.empty()) return std::string(kDefaultModel);
  std::error_code error;
  return IsDirectory(name) ? std::filesystem::canonical(name, error).filename().string() : name;
}

absl::StatusOr<ModelFolder> FindModel(const ModelOptions& options, bool with_weights,
                                      Console& console) {
  if (!options.megatron_path.empty()) return FindMegatronModel(options, with_weights, console);
  if (IsDirectory(options.name)) {
    if (!options.revision.empty()) console.Notice("--revision has no effect on a model folder");
    return ModelFolder{options.name, options.name};
  }
  const std::string name = options.name.empty() ? std::string(kDefaultModel) : options.name;
  if (options.name.empty()) {
    console.Notice(
        absl::StrCat("no --model was given, so this uses ", name,
                     options.random_weights ? "" : ", whose weights are a download of 8 GB"));
  }
  HubRequest request{.repo_id = name,
                     .revision = options.revision,
                     .token = options.token,
                     .weights = with_weights && !options.random_weights,
                     .before_weights = [&](const std::filesystem::path& snapshot) {
                       return CheckBeforeDownload(options, name, snapshot, console);
                     }};
  if (request.weights) {
    request.check_file = [&](std::string_view file) { return RefuseAddOnFile(name, file); };
  }
  ShowHubProgress(request, console);
  ASSIGN_OR_RETURN(const std::filesystem::path snapshot, FetchModel(request));
  console.ClearProgress();
  return ModelFolder{name, snapshot, snapshot.filename()};
}

std::string PinOf(const ModelFolder& folder) {
  return absl::StrCat(folder.commit, " ", folder.megatron ? folder.name : "");
}

ModelOptions Pinned(ModelOptions options, const std::string& pin) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(pin, absl::MaxSplits(' ', 1));
  options.revision = parts.first;
  options.megatron_path = parts.second;
  options.iteration.reset();
  options.needs_tokenizer = false;  // the rank that made the pin has checked it
  return options;
}

absl::StatusOr<Json> ReadConfigObject(const ModelFolder& folder, const ModelOptions& options) {
  ASSIGN_OR_RETURN(ConfigSource source, ReadConfigSource(folder));
  return OverrideConfig(std::move(source), options.config_overrides);
}

absl::StatusOr<ModelConfig> ReadConfig(const ModelFolder& folder, const ModelOptions& options) {
  ASSIGN_OR_RETURN(ConfigSource source, ReadConfigSource(folder));
  ASSIGN_OR_RETURN(ModelConfig config,
                   ParseModelConfig(std::move(source), options.config_overrides));
  if (!folder.megatron) return config;
  RETURN_IF_ERROR(ReconcileWithSave(folder.megatron->settings, options.config_overrides, config));
  return config;
}

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenWeights(const ModelFolder& folder,
                                                        const ModelConfig& config) {
  if (!folder.megatron) return OpenHfWeights(folder.path, config);
  return OpenMegatron(folder.megatron->save.folder, folder.megatron->settings, config.decoder);
}

}  // namespace chorus
