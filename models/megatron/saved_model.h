// The index of a Megatron save: which shards each tensor has, and in which files.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "models/torch/torch_archive.h"

namespace chorus {

struct Shard {
  size_t file = 0;               // in SavedModel::files
  std::vector<int64_t> offsets;  // in the whole tensor; none in a rank-local save
  std::vector<int64_t> sizes;
  // torch_dist gives each shard an archive, which only the ranks that need it open.
  Range archive;
  std::optional<TensorView> view;
};

struct SavedTensor {
  DType dtype = DType::kF32;
  bool integers = false;       // of 32 bits, for which `dtype` gives only the size
  std::vector<int64_t> shape;  // of a shard, in a rank-local save
  std::vector<Shard> shards;
};

struct SavedModel {
  // The legacy format: shard i is what TP (or ETP) rank i held, and only the tensor's role says
  // where it goes.
  bool rank_local = false;
  std::vector<std::filesystem::path> files;
  // Layers and experts have their global numbers, or are stacked.
  std::map<std::string, SavedTensor> tensors;
};

// A weight's key within the language model. Empty for optimizer state, random generators, vision,
// multi-token prediction or a module's extra state. The weights of any other module, such as a
// value head, count, so that they are refused.
inline std::string_view WeightKey(std::string_view key) {
  constexpr size_t kMaxKeyBytes = 1024;
  while (absl::ConsumePrefix(&key, "module.") || absl::ConsumePrefix(&key, "_orig_mod.")) {
  }
  key = absl::StripPrefix(key, "language_model.");
  if (key.size() > kMaxKeyBytes || absl::StrContains(key, "._extra_state")) return "";
  const std::string_view module = key.substr(0, key.find('.'));
  if (module == "embedding" || module == "decoder" || module == "output_layer") return key;
  for (const char* word :
       {"optimizer", "chained_", "mtp", "vision", "visual", "audio", "projector"}) {
    if (absl::StrContains(module, word)) return "";
  }
  return key.ends_with(".weight") && !absl::StrContains(key, "optimizer") ? key : "";
}

}  // namespace chorus
