#include "batch/journal/fingerprints.h"

#include "models/locate/megatron_model.h"
#include "text/chat/template_files.h"
#include "util/digest.h"
#include "util/file.h"
#include "util/status.h"

namespace chorus::journal {
namespace {

// Ignores the order of the keys, and those that only say where and how the config was saved.
std::string DigestConfig(const Json& config) {
  uint64_t sum = 0;
  for (const auto& [key, value] : config.items()) {
    if (key != "_name_or_path" && key != "transformers_version")
      sum += Digest(DumpJson(value), Digest(key));
  }
  return HexDigest(sum);
}

std::string DigestTemplate(const ModelOptions& options, const TextTools& text) {
  uint64_t digest = Digest(DumpJson(text.special_tokens));
  // An unreadable template is no error here: it fails only the rows that need it.
  const TemplateSources sources =
      FindTemplateSources(text.settings_folder, options.chat_template).value_or(TemplateSources());
  for (const std::optional<TemplateSource>& source : {sources.default_template, sources.tool_use}) {
    digest = Digest(source ? source->text : "", digest);
  }
  return HexDigest(digest);
}

}  // namespace

absl::StatusOr<std::string> DigestTokenizer(const TokenizerSource& source) {
  ASSIGN_OR_RETURN(std::string digest, DigestFile(source.file));
  if (source.kind == TokenizerSource::Kind::kTokenizerJson) return digest;
  // Other tokenizer formats keep their added tokens and settings in separate files.
  const std::filesystem::path folder = source.file.parent_path();
  for (const std::filesystem::path& file :
       {source.merges, folder / "tokenizer_config.json", folder / "added_tokens.json"}) {
    ASSIGN_OR_RETURN(const std::string part, PathExists(file) ? DigestFile(file) : "-");
    absl::StrAppend(&digest, " ", part);
  }
  return digest;
}

absl::StatusOr<Json> FingerprintModel(const JobOptions& options, const ModelFolder& folder,
                                      const TextTools& text) {
  ASSIGN_OR_RETURN(const Json config, ReadConfigObject(folder, options.model));
  ASSIGN_OR_RETURN(const std::string tokenizer, DigestTokenizer(text.source));
  Json fingerprint = {{"model_config", DigestConfig(config)},
                      {"tokenizer", tokenizer},
                      {"tokenizer_settings", HexDigest(Digest(text.tokenizer->settings()))},
                      {"chat_template", DigestTemplate(options.model, text)}};
  if (!options.prompt.prompt_template.empty())
    fingerprint["prompt_template"] = HexDigest(Digest(options.prompt.prompt_template_text));
  if (!options.scoring.wording_path.empty())
    fingerprint["prompt_template"] = HexDigest(Digest(options.scoring.wording));
  return fingerprint;
}

Pins PinsOf(const ModelOptions& model, const ModelFolder& folder, const TextTools& text) {
  Pins pins{.model = model.name,
            .revision = model.revision,
            .commit = folder.commit,
            .template_time = text.template_time.value_or(0)};
  if (folder.megatron) pins.megatron_save = folder.megatron->save.folder.filename();
  if (!model.tokenizer.empty() && !PathExists(model.tokenizer)) {
    pins.tokenizer = model.tokenizer;
    pins.tokenizer_commit = text.source.file.parent_path().filename();
  }
  return pins;
}

void ApplyPins(const Pins& pins, bool with_weights, ModelOptions& model) {
  if (with_weights && !pins.commit.empty() && model.name == pins.model &&
      model.revision == pins.revision) {
    model.revision = pins.commit;
  }
  const std::filesystem::path save =
      std::filesystem::path(model.megatron_path) / pins.megatron_save;
  if (with_weights && !model.megatron_path.empty() && !model.iteration &&
      !pins.megatron_save.empty() && IsDirectory(save)) {
    model.megatron_path = save;
  }
  if (model.tokenizer == pins.tokenizer) model.tokenizer_revision = pins.tokenizer_commit;
  model.template_time = pins.template_time;
}

}  // namespace chorus::journal
