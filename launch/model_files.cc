#include "launch/model_files.h"

#include "absl/strings/str_format.h"
#include "models/hub/hub.h"
#include "models/model_config.h"
#include "runtime/util/file.h"
#include "runtime/util/status.h"

namespace chorus {

absl::Status CheckModelName(const ModelOptions& options) {
  const std::string& name = options.name;
  if (!options.tokenizer.empty() && !PathExists(options.tokenizer) &&
      !LooksLikeHubId(options.tokenizer)) {
    return Invalid("--tokenizer ", options.tokenizer, ": no such file or folder");
  }
  if (name.empty() || IsDirectory(name)) return absl::OkStatus();
  if (PathExists(name))
    return Invalid("--model ", name, " is a file; give the folder that holds config.json");
  return LooksLikeHubId(name) ? absl::OkStatus() : Invalid("--model ", name, ": no such folder");
}

absl::StatusOr<ModelFolder> FindModel(const ModelOptions& options, bool with_weights,
                                      Console& console) {
  if (IsDirectory(options.name)) {
    if (!options.revision.empty()) console.Notice("--revision has no effect on a model folder");
    return ModelFolder{options.name, options.name};
  }
  const std::string name = options.name.empty() ? std::string(kDefaultModel) : options.name;
  if (options.name.empty()) {
    console.Notice(absl::StrCat("no --model was given, so this uses ", name,
                                ", whose weights are a download of 8 GB"));
  }
  const HubRequest request{
      .repo_id = name,
      .revision = options.revision,
      .token = options.token,
      .weights = with_weights,
      .on_progress =
          [&](std::string_view file, uint64_t done, uint64_t total) {
            console.Progress(total > 0 ? 1.0 * done / total : -1, [&] {
              return absl::StrFormat("%.0f of %.0f MB, downloading %s", done / 1e6, total / 1e6,
                                     file);
            });
          },
      .on_notice = [&](std::string_view text) { console.Notice(text); },
      .before_weights =
          [&](const std::filesystem::path& snapshot) {
            return ReadModelConfig(snapshot, options.config_overrides).status();
          }};
  ASSIGN_OR_RETURN(const std::filesystem::path snapshot, FetchModel(request));
  console.ClearProgress();
  return ModelFolder{name, snapshot, snapshot.filename()};
}

absl::StatusOr<TextTools> LoadTextTools(const Options& options,
                                        const std::filesystem::path& model_folder,
                                        Console& console) {
  const std::string& other = options.model.tokenizer;
  std::filesystem::path file = model_folder / "tokenizer.json";
  if (PathExists(other) && !IsDirectory(other)) {
    file = std::filesystem::absolute(other);
  } else if (!other.empty()) {
    ASSIGN_OR_RETURN(
        const ModelFolder folder,
        FindModel({.name = other, .token = options.model.token}, /*with_weights=*/false, console));
    file = folder.path / "tokenizer.json";
  }
  if (!PathExists(file)) {
    return Invalid(file.string(), " does not exist; give a tokenizer.json with --tokenizer");
  }
  TextTools tools;
  ASSIGN_OR_RETURN(tools.tokenizer, Tokenizer::Load(file));

  // A tokenizer.json on its own keeps the model's template and the names of its special tokens.
  const bool alone = !PathExists(file.parent_path() / "tokenizer_config.json");
  const std::filesystem::path settings =
      alone && !model_folder.empty() ? model_folder : file.parent_path();
  ASSIGN_OR_RETURN(const SpecialTokens special, LoadSpecialTokens(settings));
  tools.chat_template = ChatTemplate::Load(settings, options.prompt.chat_template, special);
  if (const auto eos = special.find("eos_token"); eos != special.end()) {
    tools.end_token = tools.tokenizer->FindToken(eos->second);
  }
  return tools;
}

}  // namespace chorus
