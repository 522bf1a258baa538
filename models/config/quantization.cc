#include "models/config/quantization.h"

#include "util/json.h"

namespace chorus {
namespace {

constexpr const char* kOnlyFp8 = "the only quantised weights that chorus reads are FP8";

Fp8Block ReadBlock(ConfigReader& settings, std::string_view key) {
  const std::vector<int> sizes = settings.CountList(key);
  if (sizes.size() == 2) return {sizes[0], sizes[1]};
  settings.Refuse(key, "expected the rows and columns of a block");
  return {1, 1};
}

Fp8Format ReadPlainFp8(ConfigReader& settings) {
  settings.Require("fmt", "e4m3");
  settings.Require("expert_dtype", "fp8");
  constexpr const char* kKey = "weight_block_size";
  if (settings.Has(kKey)) return {.blocks = {ReadBlock(settings, kKey)}};
  if (settings.IsNull(kKey)) return {.whole_rows = true};
  // Silence means blocks to transformers, and a scale for each matrix to vLLM.
  return {.blocks = {{128, 128}}, .whole_rows = true};
}

void ReadWeightScheme(ConfigReader& weights, Fp8Format& format) {
  if (weights.Text("type", "int") != "float") weights.Refuse("type", kOnlyFp8);
  if (weights.Count("num_bits", 8) != 8) weights.Refuse("num_bits", kOnlyFp8);
  weights.Require("symmetric", true);
  const std::string strategy = weights.Text("strategy", "tensor");
  if (strategy == "block") {
    format.blocks.push_back(ReadBlock(weights, "block_structure"));
  } else if (strategy == "tensor" || strategy == "channel") {
    format.whole_rows = true;
  } else {
    weights.Refuse("strategy", "chorus implements tensor, channel and block");
  }
}

Fp8Format ReadCompressedTensors(ConfigReader& settings, const std::string& prefix) {
  if (const Json* transforms = settings.Find("transform_config");
      transforms != nullptr && !transforms->empty()) {
    settings.Refuse("transform_config");
  }
  if (const Json* sparsity = settings.Find("sparsity_config")) {
    const Json* storage = FindMember(*sparsity, "format");
    if (storage != nullptr && *storage != "dense") settings.Refuse("sparsity_config");
  }
  Fp8Format format;
  const Json* groups = settings.Find("config_groups");
  if (groups == nullptr || !groups->is_object()) {
    settings.Refuse("config_groups", "expected an object");
    return format;
  }
  for (const auto& [name, group] : groups->items()) {
    const Json* scheme = FindMember(group, "weights");
    if (scheme == nullptr) continue;
    ConfigReader weights(*scheme, prefix + name + " weights ");
    ReadWeightScheme(weights, format);
    settings.Merge(weights.status());
  }
  return format;
}

}  // namespace

std::optional<Fp8Format> ReadQuantization(ConfigReader& config) {
  const std::string key =
      config.Has("compression_config") ? "compression_config" : "quantization_config";
  const Json* object = config.Find(key);
  if (object == nullptr) return std::nullopt;
  ConfigReader settings(*object, key + ".");
  const std::string method = settings.Text("quant_method", "");
  Fp8Format format;
  if (method == "fp8") {
    format = ReadPlainFp8(settings);
  } else if (method == "fbgemm_fp8") {
    format.whole_rows = true;
  } else if (method == "compressed-tensors") {
    format = ReadCompressedTensors(settings, key + " (compressed-tensors): ");
  } else if (method.empty()) {
    config.Refuse(key, kOnlyFp8);
  } else {
    settings.Refuse("quant_method", "chorus reads fp8, fbgemm_fp8 and compressed-tensors' FP8");
  }
  config.Merge(settings.status());
  return format;
}

}  // namespace chorus
