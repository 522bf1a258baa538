#include "models/locate/megatron_model.h"

#include "hub/hub.h"
#include "models/convert/run_config.h"
#include "models/convert/side_files.h"
#include "models/convert/written_files.h"
#include "models/locate/text_tools.h"
#include "util/file.h"
#include "util/status.h"

namespace chorus {
namespace {

namespace fs = std::filesystem;

bool HasTokenizer(const fs::path& folder) {
  return !folder.empty() && !absl::IsNotFound(FindTokenizer(folder).status());
}

absl::StatusOr<ModelFolder> FindTwin(const std::string& name, const std::string& revision,
                                     const ModelOptions& options, Console& console) {
  return FindModel({.name = name, .revision = revision, .token = options.token},
                   /*with_weights=*/false, console);
}

// A relative path is tried beside the checkpoint too, as training ran in some other folder.
absl::StatusOr<ModelFolder> FindRecordedModel(const MegatronModel& model,
                                              const ModelOptions& options, Console& console) {
  const std::string name = model.settings.RecordedModel();
  for (const fs::path& path : {model.save.root.parent_path() / name, fs::path(name)}) {
    if (IsDirectory(path)) return FindTwin(path, options.revision, options, console);
  }
  if (!LooksLikeHubId(name)) return Invalid("no such folder");
  return FindTwin(name,
                  options.revision.empty() ? model.settings.RecordedRevision() : options.revision,
                  options, console);
}

// Megatron-LM records only the padded vocabulary size, and a padding row must never be sampled.
absl::StatusOr<int> MeasureTokenizer(const ModelOptions& options, const fs::path& folder,
                                     Console& console) {
  ASSIGN_OR_RETURN(const TokenizerSource source, ChooseTokenizer(options, folder, console));
  ASSIGN_OR_RETURN(const std::unique_ptr<Tokenizer> tokenizer, Tokenizer::Load(source.file));
  return tokenizer->vocab_size();
}

}  // namespace

absl::StatusOr<ModelFolder> FindMegatronModel(const ModelOptions& options, bool with_weights,
                                              Console& console) {
  MegatronModel model;
  ASSIGN_OR_RETURN(model.save, FindMegatronSave(options.megatron_path, options.iteration));
  RETURN_IF_ERROR(convert::ReadRecord(model.save.root).status());  // refuses a newer format
  ASSIGN_OR_RETURN(model.settings, ReadMegatronSettings(model.save.folder));
  const std::string name = model.save.folder;

  ModelFolder twin;
  if (!options.name.empty()) {
    ASSIGN_OR_RETURN(twin, FindTwin(options.name, options.revision, options, console));
    model.config_folder = twin.path;
  } else if (PathExists(model.save.root / "config.json")) {
    model.config_folder = model.save.root;
    const fs::path save_name = (model.save.folder / "").parent_path().filename();
    model.settings.converted = convert::AreAsWritten(
        model.save.root, {"config.json", save_name / convert::kRunConfigFile});
  }
  fs::path text_folder;
  for (const fs::path& folder : {twin.path, model.save.root, model.save.folder / "tokenizer"}) {
    if (text_folder.empty() && HasTokenizer(folder)) text_folder = folder;
  }

  const bool lacks_config =
      with_weights && model.config_folder.empty() && !model.settings.DescribesModel();
  const bool lacks_tokenizer = text_folder.empty() && options.tokenizer.empty();
  const std::string recorded = model.settings.RecordedModel();
  if (lacks_config && recorded.empty()) {
    return Invalid(name, " does not record its model's settings; give a folder or Hub id with ",
                   "its config.json as --model");
  }
  if (options.name.empty() && (lacks_config || lacks_tokenizer) && !recorded.empty()) {
    ASSIGN_OR_RETURN(
        twin, Annotate(FindRecordedModel(model, options, console),
                       absl::StrCat(name, " needs ", lacks_config ? "--model" : "--tokenizer",
                                    ", as what it records, ", recorded, ", cannot be had")));
    console.Notice(absl::StrCat("the ", lacks_config ? "config" : "tokenizer", " comes from ",
                                twin.name, ", which the checkpoint records"));
    if (lacks_config) model.config_folder = twin.path;
    if (text_folder.empty()) text_folder = twin.path;
  }
  if (twin.path.empty() && !options.revision.empty()) {
    console.Notice("--revision has no effect on a Megatron checkpoint");
  }
  if (text_folder.empty()) text_folder = twin.path.empty() ? model.save.root : twin.path;

  if (with_weights && model.config_folder.empty() &&
      FindMember(model.settings.values, "vocab_size") == nullptr &&
      FindMember(options.config_overrides, "vocab_size") == nullptr) {
    ASSIGN_OR_RETURN(model.tokenizer_size, MeasureTokenizer(options, text_folder, console));
  }
  return ModelFolder{name, text_folder, twin.commit,
                     std::make_shared<const MegatronModel>(std::move(model))};
}

}  // namespace chorus
