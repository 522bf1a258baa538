// The named special tokens of a model, which chat templates see as variables.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace chorus {

// "bos_token" -> "<s>", as transformers' special_tokens_map.
using SpecialTokens = std::map<std::string, std::string>;

// Reads tokenizer_config.json and special_tokens_map.json. Both are optional.
absl::StatusOr<SpecialTokens> LoadSpecialTokens(const std::filesystem::path& folder);

}  // namespace chorus
