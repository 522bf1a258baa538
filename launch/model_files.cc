#include "launch/model_files.h"

#include "absl/strings/str_split.h"
#include "launch/hub_progress.h"
#include "launch/megatron_model.h"
#include "models/checkpoint/hf_weights.h"
#include "models/decision_head.h"
#include "models/hub/hub.h"
#include "models/megatron/checkpoint.h"
#include "models/megatron/hf_config.h"
#include "models/megatron/saved_maths.h"
#include "runtime/util/file.h"
#include "runtime/util/status.h"

namespace chorus {
namespace {

absl::Status RefuseDecisionHead(std::string_view model, std::string_view head) {
  return Unsupported(model, " has a trained decision head (", head,
                     "), which chorus decide cannot run; give an ordinary chat model");
}

absl::Status CheckNoHeadFile(const std::filesystem::path& folder) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string file = entry->path().filename();
    if (IsDecisionHeadFile(file)) return RefuseDecisionHead(folder.native(), file);
  }
  return absl::OkStatus();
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

absl::StatusOr<ModelFolder> FindModel(const ModelOptions& options, bool with_weights,
                                      Console& console) {
  if (!options.megatron_path.empty()) return FindMegatronModel(options, with_weights, console);
  if (IsDirectory(options.name)) {
    if (!options.revision.empty()) console.Notice("--revision has no effect on a model folder");
    if (options.refuses_decision_head) RETURN_IF_ERROR(CheckNoHeadFile(options.name));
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
                       return ReadModelConfig(snapshot, options.config_overrides).status();
                     }};
  if (options.refuses_decision_head) {
    request.check_file = [&](std::string_view file) {
      return IsDecisionHeadFile(file) ? RefuseDecisionHead(name, file) : absl::OkStatus();
    };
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
  ASSIGN_OR_RETURN(const std::vector<std::string> notices,
                   CompareWithSettings(config.decoder, folder.megatron->settings));
  config.notices.insert(config.notices.end(), notices.begin(), notices.end());
  return config;
}

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenWeights(const ModelFolder& folder,
                                                        const ModelConfig& config) {
  if (!folder.megatron) return OpenHfWeights(folder.path, config);
  return OpenMegatron(folder.megatron->save.folder, folder.megatron->settings, config.decoder);
}

absl::Status CheckNoDecisionHead(const ModelFolder& folder, const ModelConfig& config) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Checkpoint> weights, OpenWeights(folder, config));
  for (const std::string& name : weights->Names()) {
    if (IsDecisionHeadTensor(name)) return RefuseDecisionHead(folder.name, name);
  }
  return absl::OkStatus();
}

}  // namespace chorus
