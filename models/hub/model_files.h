// Chooses the files of a repository that chorus reads.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "models/hub/listing.h"

namespace chorus::hub {

inline constexpr char kConfigFile[] = "config.json";
inline constexpr char kTokenizerFile[] = "tokenizer.json";
inline constexpr char kWeightsFile[] = "model.safetensors";
inline constexpr char kWeightsIndexFile[] = "model.safetensors.index.json";

// The configs, tokenizer and chat templates that `listing` has.
std::vector<std::string> SmallFiles(const Listing& listing);

// kWeightsFile or else kWeightsIndexFile, as in transformers; an error if there is neither.
absl::StatusOr<std::string> WeightsEntry(const Listing& listing);

// The distinct shards that the text of an index names. All pass IsSafePath.
absl::StatusOr<std::vector<std::string>> ParseShardNames(std::string_view index);
absl::StatusOr<std::vector<std::string>> ReadShardNames(const std::filesystem::path& snapshot);

}  // namespace chorus::hub
