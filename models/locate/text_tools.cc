#include "models/locate/text_tools.h"

#include "models/locate/model_files.h"
#include "util/file.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// The special token with which the template ends a reply, if it has one.
std::optional<TokenId> FindTurnEnd(const ChatTemplate& chat_template, const Tokenizer& tokenizer) {
  constexpr std::string_view kReply = "chorusreply";
  const Json arguments = {{"add_generation_prompt", false}};
  const auto message = [](const char* role, std::string_view content) {
    return Json{{"role", role}, {"content", content}};
  };
  Json messages = Json::array({message("user", "Hi"), message("assistant", kReply)});
  // Try with and without a following turn. Some templates end a reply only by starting the next
  // turn. Others end earlier replies with a token that the model also writes within its last reply.
  for (; messages.size() < 4; messages.push_back(message("user", "Bye"))) {
    const std::string text = chat_template.Render({&messages, nullptr, &arguments}).value_or("");
    const size_t at = text.find(kReply);
    if (at == std::string::npos) continue;
    const std::string_view after = StripSpace(std::string_view(text).substr(at + kReply.size()));
    const auto ids = tokenizer.Encode(after, /*add_special_tokens=*/false);
    if (!ids.ok() || ids->empty()) continue;
    return tokenizer.IsSpecial(ids->front()) ? std::optional(ids->front()) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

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

absl::StatusOr<TextTools> LoadTextTools(const ModelOptions& options,
                                        const std::filesystem::path& model_folder,
                                        Console& console) {
  ASSIGN_OR_RETURN(const TokenizerSource source, ChooseTokenizer(options, model_folder, console));
  const std::filesystem::path& file = source.file;
  TextTools tools;
  tools.source = source;
  ASSIGN_OR_RETURN(tools.tokenizer, Tokenizer::Load(file));

  // A tokenizer without a tokenizer_config.json uses the model's template and special tokens.
  const bool alone = !PathExists(file.parent_path() / "tokenizer_config.json");
  const std::filesystem::path settings =
      alone && !model_folder.empty() ? model_folder : file.parent_path();
  ASSIGN_OR_RETURN(SpecialTokens special, LoadSpecialTokens(settings));
  for (const auto& [name, token] : tools.tokenizer->named_tokens()) {
    std::string& chosen = special[name];
    if (!tools.tokenizer->FindToken(chosen)) chosen = token;
  }
  tools.chat_template =
      ChatTemplate::Load(settings, options.chat_template, special, options.template_time);
  if (const auto bos = special.find("bos_token"); bos != special.end()) {
    tools.begin_token = tools.tokenizer->FindToken(bos->second);
  }
  if (const auto eos = special.find("eos_token"); eos != special.end()) {
    tools.end_token = tools.tokenizer->FindToken(eos->second);
  }
  tools.template_was_given = !options.chat_template.empty();
  tools.template_time = options.template_time;
  tools.settings_folder = settings;
  tools.special_tokens = std::move(special);
  return tools;
}

void AddEndTokens(const TextTools& text, ModelConfig& config) {
  std::vector<TokenId>& ends = config.end_tokens;
  if (text.end_token) ends.push_back(*text.end_token);
  std::ranges::sort(ends);
  ends.erase(std::ranges::unique(ends).begin(), ends.end());
  if (!text.chat_template.ok() || !text.chat_template->has_value()) return;
  const std::optional<TokenId> end = FindTurnEnd(**text.chat_template, *text.tokenizer);
  if (end && std::ranges::count(ends, *end) == 0) config.turn_end = end;
}

}  // namespace chorus
