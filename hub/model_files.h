// Chooses the files of a repository that chorus reads.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "hub/listing.h"

namespace chorus::hub {

inline constexpr char kConfigFile[] = "config.json";
inline constexpr char kTokenizerFile[] = "tokenizer.json";
inline constexpr char kAddedTokensFile[] = "added_tokens.json";
inline constexpr char kAdapterConfigFile[] = "adapter_config.json";
inline constexpr char kWeightsFile[] = "model.safetensors";

// The functions below return only names that are in `listing`.

// Chat templates, and all settings but config.json.
std::vector<std::string> SettingsFiles(const Listing& listing);
// tokenizer.json, or else every file that may hold a vocabulary of another kind.
std::vector<std::string> VocabularyFiles(const Listing& listing);
// Adapters and extra heads stored beside the weights. Without these files, the snapshot would be
// mistaken for a plain language model.
std::vector<std::string> ExtraWeightFiles(const Listing& listing);

// The one file of weights, or the index of their shards, in transformers' order of preference.
absl::StatusOr<std::string> WeightsEntry(const Listing& listing);
inline bool IsWeightsIndex(std::string_view entry) { return entry.ends_with(".index.json"); }

// The distinct shards that the text of an index names. All pass IsSafePath.
absl::StatusOr<std::vector<std::string>> ParseShardNames(
    std::string_view index, std::string_view extension = ".safetensors");
absl::StatusOr<std::vector<std::string>> ReadShardNames(const std::filesystem::path& index_file);

}  // namespace chorus::hub
