// Reads Kimi's tiktoken.model, as the Python class that is published with it does.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "text/tokenizer/tokenizer_file.h"

namespace chorus::tokenization {

// The file has only ranks. tokenizer_config.json beside it names the class and the added tokens.
absl::StatusOr<TokenizerFile> ReadTiktoken(const std::filesystem::path& path);

}  // namespace chorus::tokenization
