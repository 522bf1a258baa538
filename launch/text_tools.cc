#include "launch/text_tools.h"

#include "launch/model_files.h"
#include "util/file.h"
#include "util/status.h"

namespace chorus {

absl::StatusOr<TokenizerSource> ChooseTokenizer(const ModelOptions& options,
                                                const std::filesystem::path& model_folder,
                                                Console& console) {
  const std::string& other = options.tokenizer;
  if (other.empty()) return FindTokenizer(model_folder);
  if (PathExists(other) && !IsDirectory(other)) {
    return IdentifyTokenizer(std::filesystem::absolute(other));
  }
  if (IsDirectory(other)) return FindTokenizer(other);
  ASSIGN_OR_RETURN(
      const ModelFolder folder,
      FindModel({.name = other, .revision = options.tokenizer_revision, .token = options.token},
                /*with_weights=*/false, console));
  return FindTokenizer(folder.path);
}

absl::StatusOr<TextTools> LoadTextTools(const Options& options,
                                        const std::filesystem::path& model_folder,
                                        Console& console) {
  ASSIGN_OR_RETURN(const TokenizerSource source,
                   ChooseTokenizer(options.model, model_folder, console));
  const std::filesystem::path& file = source.file;
  TextTools tools;
  tools.source = source;
  ASSIGN_OR_RETURN(tools.tokenizer, Tokenizer::Load(file));

  // A tokenizer on its own keeps the model's template and the names of its special tokens.
  const bool alone = !PathExists(file.parent_path() / "tokenizer_config.json");
  const std::filesystem::path settings =
      alone && !model_folder.empty() ? model_folder : file.parent_path();
  ASSIGN_OR_RETURN(SpecialTokens special, LoadSpecialTokens(settings));
  for (const auto& [name, token] : tools.tokenizer->named_tokens()) {
    std::string& chosen = special[name];
    if (!tools.tokenizer->FindToken(chosen)) chosen = token;
  }
  tools.chat_template = ChatTemplate::Load(settings, options.prompt.chat_template, special,
                                           options.prompt.template_time);
  if (const auto bos = special.find("bos_token"); bos != special.end()) {
    tools.begin_token = tools.tokenizer->FindToken(bos->second);
  }
  if (const auto eos = special.find("eos_token"); eos != special.end()) {
    tools.end_token = tools.tokenizer->FindToken(eos->second);
  }
  tools.settings_folder = settings;
  tools.special_tokens = std::move(special);
  return tools;
}

}  // namespace chorus
