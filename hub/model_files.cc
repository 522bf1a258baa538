#include "hub/model_files.h"

#include <algorithm>
#include <initializer_list>
#include <set>

#include "absl/strings/match.h"
#include "util/file.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus::hub {
namespace {

template <typename Wanted>
std::vector<std::string> NamesInFolder(const Listing& listing, std::string_view folder,
                                       Wanted wanted) {
  std::vector<std::string> names;
  for (const auto& [name, file] : listing) {
    if (std::filesystem::path(name).parent_path() == folder && wanted(name)) names.push_back(name);
  }
  return names;
}

bool EndsWithAny(std::string_view name, std::initializer_list<std::string_view> endings) {
  return std::ranges::any_of(endings, [&](std::string_view end) { return name.ends_with(end); });
}

}  // namespace

std::vector<std::string> SettingsFiles(const Listing& listing) {
  std::vector<std::string> names =
      NamesInFolder(listing, "additional_chat_templates", [](std::string_view) { return true; });
  for (const char* name :
       {"generation_config.json", "tokenizer_config.json", "special_tokens_map.json",
        kAddedTokensFile, "chat_template.jinja", "chat_template.json", "hf_quant_config.json",
        "quantize_config.json", kAdapterConfigFile, "decision_config.json", "judge_config.json",
        "encoding/encoding_dsv32.py", "encoding/encoding_dsv4.py"}) {
    if (listing.contains(name)) names.emplace_back(name);
  }
  return names;
}

std::vector<std::string> VocabularyFiles(const Listing& listing) {
  if (listing.contains(kTokenizerFile)) return {kTokenizerFile};
  return NamesInFolder(listing, "", [](std::string_view name) {
    return EndsWithAny(
        name, {".model", "tekken.json", "vocab.json", "merges.txt", "encoder.json", "vocab.bpe"});
  });
}

std::vector<std::string> ExtraWeightFiles(const Listing& listing) {
  return NamesInFolder(listing, "", [](std::string_view name) {
    const std::string_view stem = name.substr(0, name.find('.'));
    const bool head = stem == "readout" || stem == "head" || stem == "heads" ||
                      EndsWithAny(stem, {"_head", "_heads"});
    return stem == "adapter_model" ||
           (head && EndsWithAny(name, {".safetensors", ".bin", ".pt", ".pth"}));
  });
}

absl::StatusOr<std::string> WeightsEntry(const Listing& listing) {
  for (const char* name : {kWeightsFile, "model.safetensors.index.json", "pytorch_model.bin",
                           "pytorch_model.bin.index.json"}) {
    if (listing.contains(name)) return name;
  }
  if (listing.contains(kAdapterConfigFile)) {
    return Unsupported("it holds only an adapter (", kAdapterConfigFile,
                       "); merge that into its base model, as PEFT's merge_and_unload does");
  }
  return Unsupported("it has neither ", kWeightsFile,
                     " nor pytorch_model.bin, nor an index of either; choose a repository with "
                     "weights in transformers' format");
}

absl::StatusOr<std::vector<std::string>> ParseShardNames(std::string_view index,
                                                         std::string_view extension) {
  ASSIGN_OR_RETURN(const Json json, ParseJson(index));
  const Json* map = FindMember(json, "weight_map");
  if (map == nullptr || !map->is_object() || map->empty()) return Invalid("it has no weight_map");
  std::set<std::string> names;
  for (const Json& shard : *map) {
    const std::string* name = shard.get_ptr<const std::string*>();
    if (name == nullptr || !IsSafePath(*name) || !name->ends_with(extension)) {
      return Invalid(PreviewJson(shard), " is not a ", extension.substr(1),
                     " file inside the repository");
    }
    names.insert(*name);
  }
  return std::vector(names.begin(), names.end());
}

absl::StatusOr<std::vector<std::string>> ReadShardNames(const std::filesystem::path& index_file) {
  ASSIGN_OR_RETURN(const std::string index, ReadTextFile(index_file));
  const std::string name = index_file.filename();
  return Annotate(
      ParseShardNames(index, absl::StrContains(name, ".bin.") ? ".bin" : ".safetensors"), name);
}

}  // namespace chorus::hub
