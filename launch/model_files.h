// Finds a model's folder, downloading it if need be, and loads what turns rows into tokens.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "launch/console.h"
#include "launch/options/options.h"
#include "runtime/text/chat/chat_template.h"
#include "runtime/text/tokenizer/tokenizer.h"

namespace chorus {

inline constexpr std::string_view kDefaultModel = "Qwen/Qwen3-4B-Instruct-2507";

// Refuses a name that is neither a folder nor shaped like a Hub id.
absl::Status CheckModelName(const ModelOptions& options);

struct ModelFolder {
  std::string name;
  std::filesystem::path path;
  std::string commit;  // empty unless it came from the Hub
};

absl::StatusOr<ModelFolder> FindModel(const ModelOptions& options, bool with_weights,
                                      Console& console);

struct TextTools {
  std::unique_ptr<Tokenizer> tokenizer;
  // A template that we cannot read spoils only the rows that need it.
  absl::StatusOr<std::optional<ChatTemplate>> chat_template;
  std::optional<TokenId> end_token;
};

// From --tokenizer if it is given, else from `model_folder`, which may then be empty.
absl::StatusOr<TextTools> LoadTextTools(const Options& options,
                                        const std::filesystem::path& model_folder,
                                        Console& console);

}  // namespace chorus
