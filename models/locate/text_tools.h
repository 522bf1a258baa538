// Loads what turns rows into tokens: the tokenizer and the chat template.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "models/locate/model_options.h"
#include "models/model_config.h"
#include "text/chat/chat_template.h"
#include "text/tokenizer/locate.h"
#include "text/tokenizer/tokenizer.h"
#include "util/console.h"

namespace chorus {

struct TextTools {
  TokenizerSource source;
  std::filesystem::path settings_folder;  // has the template
  SpecialTokens special_tokens;
  std::unique_ptr<Tokenizer> tokenizer;
  // An unreadable template fails only the rows that need it.
  absl::StatusOr<std::optional<ChatTemplate>> chat_template;
  bool template_was_given = false;       // by --chat-template
  std::optional<int64_t> template_time;  // as in ModelOptions
  std::optional<TokenId> begin_token;
  std::optional<TokenId> end_token;
};

// From --tokenizer if it is given, else from `model_folder`, which may then be empty.
absl::StatusOr<TokenizerSource> ChooseTokenizer(const ModelOptions& options,
                                                const std::filesystem::path& model_folder,
                                                Console& console);

// Loads that tokenizer, with the template that belongs to it.
absl::StatusOr<TextTools> LoadTextTools(const ModelOptions& options,
                                        const std::filesystem::path& model_folder,
                                        Console& console);

// Adds the tokens that end a response according to the tokenizer and the template.
void AddEndTokens(const TextTools& text, ModelConfig& config);

}  // namespace chorus
