#include "models/config/quantization.h"

#include <algorithm>
#include <array>
#include <functional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "models/config/quantization_scheme.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus {
namespace {

// Reads the settings of one quant_method.
class MethodReader {
 public:
  // `model_scale` is the model's own dtype, in which some methods store their scales.
  MethodReader(ConfigReader& settings, std::string prefix, ScaleType model_scale,
               QuantizationConfig& config)
      : settings_(settings),
        prefix_(std::move(prefix)),
        model_scale_(model_scale),
        config_(config) {}

  // DeepSeek-V4 states `expert_dtype` outside these settings.
  void ReadFp8(ConfigReader& model) {
    if (settings_.Text("fmt", "") != "float8_e4m3fn") settings_.Require("fmt", "e4m3");
    ConfigReader& owner = settings_.Has("expert_dtype") ? settings_ : model;
    const bool fp4_experts = owner.Text("expert_dtype", "") == "fp4";
    if (!fp4_experts) owner.Require("expert_dtype", "fp8");
    const Scheme rows{.quantized_inputs = settings_.Text("activation_scheme", "") != "none"};
    Scheme blocks = rows;
    blocks.block_rows = blocks.group_size = 128;
    if (fp4_experts) blocks.scale = ScaleType::kE8M0;
    constexpr const char* kKey = "weight_block_size";
    if (settings_.Has(kKey)) ReadBlock(settings_, kKey, blocks);
    config_.of_projections = Add(settings_.IsNull(kKey) ? rows : blocks);
    // Silence means blocks to transformers, and a scale for each matrix to vLLM.
    if (!settings_.Has(kKey)) Add(rows);
    SkipParts("modules_to_not_convert");
    SkipParts("ignored_layers");
    if (fp4_experts) AddMxfp4Experts();
  }

  void ReadMxfp4() {
    config_.packing = QuantizationConfig::Packing::kBlocks;
    SkipParts("modules_to_not_convert");
    AddMxfp4Experts();
  }

  void ReadFbgemm() {
    config_.of_projections = Add({.quantized_inputs = true});
    SkipParts("modules_to_not_convert");
  }

  void ReadCompressedTensors() {
    if (const Json* transforms = settings_.Find("transform_config");
        transforms != nullptr && !transforms->empty()) {
      settings_.Refuse("transform_config");
    }
    if (const Json* sparsity = settings_.Find("sparsity_config")) {
      const Json* storage = FindMember(*sparsity, "format");
      if (storage != nullptr && *storage != "dense") settings_.Refuse("sparsity_config");
    }
    CheckStorage(settings_);
    const Json* groups = settings_.Find("config_groups");
    if (groups == nullptr) return;  // only the cache has a scheme, or the weights are only sparse
    if (!groups->is_object() ||
        !std::all_of(groups->begin(), groups->end(), std::mem_fn(&Json::is_object))) {
      return settings_.Refuse("config_groups", "expected an object for each group");
    }
    std::vector<std::pair<std::string, int>> targets;
    for (const auto& [name, object] : groups->items()) {
      ConfigReader group(object, absl::StrCat(prefix_, name, " "));
      const Json* weights = group.Find("weights");
      if (weights == nullptr) continue;
      CheckStorage(group);
      ConfigReader arguments(*weights, absl::StrCat(prefix_, name, " weights "));
      Scheme scheme = ReadWeightArguments(arguments);
      scheme.quantized_inputs = group.Has("input_activations");
      const int place = Add(scheme);
      for (const std::string& target : group.TextList("targets")) {
        targets.emplace_back(target, place);
        if (target == "Linear") config_.of_projections = config_.of_head = place;
      }
      settings_.Merge(group.status());
      settings_.Merge(arguments.status());
    }
    for (const std::string& target : settings_.TextList("ignore")) AddTarget(target, kSkipped);
    // Whichever groups they are in, names go before expressions, and those go by the alphabet.
    std::ranges::stable_sort(targets, {}, [](const auto& target) {
      return std::pair(target.first.starts_with("re:"), std::string_view(target.first));
    });
    for (const auto& [target, place] : targets) AddTarget(target, place);
  }

  void ReadAwq() {
    config_.packing = QuantizationConfig::Packing::kAwq;
    const char* layout = FirstSet({"version", "checkpoint_format", "format"});
    if (absl::AsciiStrToLower(settings_.Text(layout, "gemm")) != "gemm")
      settings_.Refuse(layout, "chorus reads AWQ's gemm layout");
    if (settings_.Text("backend", "") == "llm-awq") settings_.Refuse("backend");
    settings_.Require("bits", 4);
    settings_.Require("zero_point", true);
    config_.of_projections = Add({.code = CodeType::kInt4,
                                  .group_size = ReadGroupSize(settings_, 128),
                                  .scale = ScaleType::kF16,
                                  .asymmetric = true});
    for (const std::string& text : settings_.TextList("modules_to_not_convert"))
      config_.rules.AddWildcards(absl::StrCat("*", text, "*"), kSkipped);
  }

  void ReadGptq() {
    const char* layout = FirstSet({"checkpoint_format", "format"});
    const std::string version = absl::AsciiStrToLower(settings_.Text(layout, "gptq"));
    if (version != "gptq" && version != "gptq_v2")
      settings_.Refuse(layout, "chorus reads gptq and gptq_v2");
    config_.packing = version == "gptq" ? QuantizationConfig::Packing::kGptqV1
                                        : QuantizationConfig::Packing::kGptqV2;
    settings_.Require("is_marlin_format", false);
    settings_.Require("pack_dtype", "int32");
    const Scheme usual = ReadGptqScheme(
        settings_, {.code = CodeType::kInt4, .group_size = 128, .scale = ScaleType::kF16});
    config_.of_projections = Add(usual);
    if (settings_.Flag("lm_head", false)) config_.of_head = config_.of_projections;
    ReadGptqExceptions(usual);

    const Json* chosen = settings_.Find("modules_in_block_to_quantize");
    if (chosen == nullptr) return;
    const int place = std::exchange(config_.of_projections, kSkipped);
    for (const Json& batch : *chosen) {
      for (const Json& name : batch) {
        if (!name.is_string())
          return settings_.Refuse("modules_in_block_to_quantize", "expected lists of names");
        config_.rules.AddPart(name.get<std::string>(), place);
      }
    }
  }

  void ReadModelOpt() {
    SkipParts("exclude_modules");
    SkipParts("ignore");
    if (!settings_.Has("quant_algo")) return;  // only the KV cache is quantised
    if (settings_.Text("quant_algo") != "MIXED_PRECISION") {
      config_.of_projections = Add(ReadAlgorithm(settings_));
      return;
    }
    const Json* layers = settings_.Find("quantized_layers");
    if (layers == nullptr || !layers->is_object())
      return settings_.Refuse("quantized_layers", "expected an object");
    for (const auto& [name, object] : layers->items()) {
      ConfigReader layer(object, absl::StrCat(prefix_, name, " "));
      config_.rules.AddPart(name, Add(ReadAlgorithm(layer)));
      settings_.Merge(layer.status());
    }
  }

 private:
  using Scheme = QuantizationScheme;
  static constexpr int kSkipped = QuantizationConfig::kNotQuantized;

  int Add(const Scheme& scheme) {
    const auto place = std::ranges::find(config_.schemes, scheme) - config_.schemes.begin();
    if (place == std::ssize(config_.schemes)) config_.schemes.push_back(scheme);
    return static_cast<int>(place);
  }

  void AddMxfp4Experts() {
    config_.rules.AddWildcards(
        "*.experts.*", Add({.code = CodeType::kFp4, .group_size = 32, .scale = ScaleType::kE8M0}));
  }

  const char* FirstSet(std::initializer_list<const char*> keys) {
    for (const char* key : keys) {
      if (settings_.Has(key)) return key;
    }
    return *keys.begin();
  }

  void SkipParts(std::string_view key) {
    for (const std::string& text : settings_.TextList(key)) {
      if (absl::StrContains(text, '*')) {
        config_.rules.AddWildcards(text, kSkipped);
        config_.rules.AddWildcards(text + ".*", kSkipped);
      } else {
        config_.rules.AddPart(text, kSkipped);
      }
    }
  }

  void AddRegex(std::string_view pattern, int place) {
    settings_.Merge(Annotate(config_.rules.AddRegex(pattern, place),
                             absl::StrCat(prefix_, "the pattern ", QuoteJson(pattern))));
  }

  void AddTarget(std::string_view target, int place) {
    if (absl::ConsumePrefix(&target, "re:")) return AddRegex(target, place);
    config_.rules.AddName(target, place);
  }

  // -1 stands for whole rows, for which this gives 0.
  static int ReadGroupSize(ConfigReader& settings, int fallback) {
    const Json* size = settings.Find("group_size");
    return size != nullptr && *size == -1 ? 0 : settings.Count("group_size", fallback);
  }

  static void ReadBlock(ConfigReader& settings, std::string_view key, Scheme& scheme) {
    const std::vector<int> sizes = settings.CountList(key);
    if (sizes.size() != 2) return settings.Refuse(key, "expected the rows and columns of a block");
    scheme.block_rows = sizes[0];
    scheme.group_size = sizes[1];
  }

  static void CheckStorage(ConfigReader& settings) {
    constexpr auto kKnown = std::to_array<std::string_view>(
        {"dense", "naive-quantized", "int-quantized", "float-quantized", "pack-quantized",
         "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized", "mixed-precision"});
    if (std::ranges::count(kKnown, settings.Text("format", "dense")) == 0)
      settings.Refuse("format", "chorus reads " + absl::StrJoin(kKnown, ", "));
  }

  Scheme ReadWeightArguments(ConfigReader& weights) const {
    const std::string type = absl::AsciiStrToLower(weights.Text("type", "int"));
    const int bits = weights.Count("num_bits", 8);
    if (type != "int" && type != "float") weights.Refuse("type", "chorus reads int and float");
    if (bits != 4 && bits != 8) weights.Refuse("num_bits", "chorus reads 4 and 8");
    Scheme scheme{.scale = model_scale_};
    if (type == "int") {
      scheme.code = bits == 4 ? CodeType::kInt4 : CodeType::kInt8;
      scheme.asymmetric = !weights.Flag("symmetric", true);
    } else {
      scheme.code = bits == 4 ? CodeType::kFp4 : CodeType::kFp8;
      weights.Require("symmetric", true);
    }
    const std::string strategy = absl::AsciiStrToLower(
        weights.Has("strategy") ? weights.Text("strategy")
                                : (ReadGroupSize(weights, 0) > 0 ? "group" : "channel"));
    if (strategy == "block") {
      ReadBlock(weights, "block_structure", scheme);
    } else if (strategy == "group" || strategy == "tensor_group") {
      scheme.group_size = weights.Count("group_size");
    } else if (strategy != "tensor" && strategy != "channel") {
      weights.Refuse("strategy", "chorus reads tensor, channel, group, tensor_group and block");
    }
    if (strategy == "tensor_group") {
      scheme.global = Scheme::Global::kDivides;
      if (scheme.code == CodeType::kFp4) scheme.scale = ScaleType::kE4M3;
    } else if (type == "float" && strategy == "group" &&
               (bits == 4 || weights.Text("scale_dtype", "").ends_with("uint8"))) {
      scheme.scale = ScaleType::kE8M0;
    }
    const Json* order = weights.Find("actorder");
    scheme.reordered =
        order != nullptr && (*order == "group" || *order == "dynamic" || *order == true);
    return scheme;
  }

  static Scheme ReadGptqScheme(ConfigReader& settings, Scheme scheme) {
    const int bits = settings.Count("bits", BitsOf(scheme.code));
    if (bits != 4 && bits != 8) settings.Refuse("bits", "chorus reads 4 and 8");
    for (const char* key : {"adapter", "rotation"}) {
      if (settings.Has(key)) settings.Refuse(key);
    }
    scheme.code = bits == 4 ? CodeType::kInt4 : CodeType::kInt8;
    scheme.group_size = ReadGroupSize(settings, scheme.group_size);
    scheme.asymmetric = !settings.Flag("sym", !scheme.asymmetric);
    // Static groups are made before the columns are reordered, and so stay in order.
    scheme.reordered =
        settings.Flag("desc_act", scheme.reordered) && !settings.Flag("static_groups", false);
    return scheme;
  }

  void ReadGptqExceptions(const Scheme& usual) {
    const Json* exceptions = settings_.Find("dynamic");
    if (exceptions == nullptr) return;
    if (!exceptions->is_object()) return settings_.Refuse("dynamic", "expected an object");
    for (const auto& [key, object] : exceptions->items()) {
      std::string_view pattern = key;
      if (absl::ConsumePrefix(&pattern, "-:")) {
        AddRegex(pattern, kSkipped);
        continue;
      }
      ConfigReader changes(object, absl::StrCat(prefix_, "dynamic ", key, " "));
      // AutoRound marks the modules that it leaves alone in this way.
      const bool left = changes.Count("bits", 4) >= 16;
      AddRegex(absl::StripPrefix(pattern, "+:"),
               left ? kSkipped : Add(ReadGptqScheme(changes, usual)));
      settings_.Merge(changes.status());
    }
  }

  static Scheme ReadAlgorithm(ConfigReader& settings) {
    const std::string name = absl::AsciiStrToUpper(settings.Text("quant_algo"));
    if (name == "NVFP4" || name == "W4A16_NVFP4") {
      return {.code = CodeType::kFp4,
              .group_size = settings.Count("group_size", 16),
              .scale = ScaleType::kE4M3,
              .global = Scheme::Global::kMultiplies,
              .quantized_inputs = name == "NVFP4"};
    }
    if (name == "FP8_PB_WO") {
      const int size = settings.Count("group_size", 128);
      return {.block_rows = size, .group_size = size};
    }
    if (name != "FP8" && name != "FP8_PER_CHANNEL_PER_TOKEN") {
      settings.Refuse("quant_algo",
                      "of ModelOpt's, chorus reads FP8, FP8_PER_CHANNEL_PER_TOKEN, FP8_PB_WO, "
                      "NVFP4, W4A16_NVFP4 and mixtures of them");
    }
    return {.quantized_inputs = true};
  }

  ConfigReader& settings_;
  std::string prefix_;  // for messages about nested objects
  ScaleType model_scale_;
  QuantizationConfig& config_;
};

ScaleType ScaleTypeOfModel(ConfigReader& config) {
  const Json* dtype = config.Find(config.Has("dtype") ? "dtype" : "torch_dtype");
  if (dtype != nullptr && *dtype == "float32") return ScaleType::kF32;
  return dtype != nullptr && *dtype == "float16" ? ScaleType::kF16 : ScaleType::kBF16;
}

}  // namespace

std::shared_ptr<const QuantizationConfig> ReadQuantization(ConfigReader& config) {
  const std::string key =
      config.Has("compression_config") ? "compression_config" : "quantization_config";
  const Json* object = config.Find(key);
  if (object == nullptr) return nullptr;
  // ModelOpt's own file has its settings one level down, and some configs are copies of that.
  const Json* inner = FindMember(*object, "quantization");
  const bool nested = inner != nullptr && inner->contains("quant_algo");
  ConfigReader settings(nested ? *inner : *object, key + ".");
  const std::string method = absl::AsciiStrToLower(
      settings.Text("quant_method", nested || settings.Has("quant_algo") ? "modelopt" : ""));

  auto quantization = std::make_shared<QuantizationConfig>();
  MethodReader reader(settings, absl::StrCat(key, " (", method, "): "), ScaleTypeOfModel(config),
                      *quantization);
  if (method == "fp8") {
    reader.ReadFp8(config);
  } else if (method == "mxfp4") {
    reader.ReadMxfp4();
  } else if (method == "fbgemm_fp8") {
    reader.ReadFbgemm();
  } else if (method == "compressed-tensors") {
    reader.ReadCompressedTensors();
  } else if (method == "awq") {
    reader.ReadAwq();
  } else if (method == "gptq") {
    reader.ReadGptq();
  } else if (method == "modelopt" || method == "modelopt_fp4" || method == "modelopt_mixed") {
    reader.ReadModelOpt();
  } else {
    constexpr const char* kKnown =
        "chorus reads a quant_method of fp8, fbgemm_fp8, mxfp4, compressed-tensors, awq, gptq or "
        "modelopt";
    method.empty() ? config.Refuse(key, kKnown) : settings.Refuse("quant_method", kKnown);
  }
  config.Merge(settings.status());
  return quantization;
}

}  // namespace chorus
