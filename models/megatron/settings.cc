#include "models/megatron/settings.h"

#include <yaml-cpp/yaml.h>

#include "absl/strings/numbers.h"
#include "models/megatron/legacy.h"
#include "models/megatron/saved_maths.h"
#include "models/megatron/settings_forms.h"
#include "models/megatron/torch_dist.h"
#include "util/status.h"

namespace chorus {
namespace {

// Both formats can share values and form cycles, so these bound the copy and not the file. What is
// cut short, such as a list of data sets, says nothing about the model.
constexpr int kMaxDepth = 4;
constexpr size_t kMaxItems = 4096;
constexpr size_t kMaxTextBytes = 4096;
constexpr int kMaxSettingValues = 100'000;
constexpr size_t kMaxYamlBytes = 16 << 20;

class Copier {
 public:
  Json FromPickle(const PyValue& value, int depth) {
    using Kind = PyValue::Kind;
    if (!Admits(depth) || value.kind == Kind::kNone) return nullptr;
    if (value.kind == Kind::kBool) return value.integer != 0;
    if (value.kind == Kind::kInt) return value.integer;
    if (value.kind == Kind::kFloat) return value.real;
    if (value.kind == Kind::kList) {
      Json list = Json::array();
      for (size_t i = 0; i < std::min(value.items.size(), kMaxItems) && !spent(); ++i) {
        list.push_back(FromPickle(value[i], depth + 1));
      }
      return list;
    }
    if (value.kind != Kind::kDict) return Shortened(value.text);
    Json object = Json::object();
    for (size_t i = 0; i < std::min(value.items.size(), 2 * kMaxItems) && !spent(); i += 2) {
      object[Shortened(value[i].Text())] = FromPickle(value[i + 1], depth + 1);
    }
    return object;
  }

  Json FromYaml(const YAML::Node& node, int depth) {
    if (!Admits(depth) || node.IsNull()) return nullptr;
    if (node.IsScalar()) return FromYamlScalar(node);
    Json copy = node.IsMap() ? Json::object() : Json::array();
    for (const auto& item : node) {
      if (copy.size() == kMaxItems || spent()) break;
      if (node.IsMap()) {
        copy[Shortened(item.first.Scalar())] = FromYaml(item.second, depth + 1);
      } else {
        copy.push_back(FromYaml(item, depth + 1));
      }
    }
    return copy;
  }

  // A layer spec is a function, or a deep tree of classes. Lists those from outside Megatron Core.
  void AddForeignTargets(const YAML::Node& node, int depth, Json& targets) {
    constexpr int kMaxSpecDepth = 32;
    if (++values_ > kMaxSettingValues || depth > kMaxSpecDepth || !node.IsMap()) return;
    for (const auto& item : node) {
      if (item.first.Scalar() != "_target_") {
        AddForeignTargets(item.second, depth + 1, targets);
        continue;
      }
      const std::string target = Shortened(item.second.Scalar());
      if (!target.starts_with("megatron.core.") && !target.starts_with("transformer_engine.") &&
          !target.starts_with("torch.")) {
        targets.push_back(target);
      }
    }
  }

  absl::StatusOr<Json> Finish(Json settings) const {
    if (!settings.is_object()) return Invalid("its settings are damaged");
    if (spent() || settings.size() >= kMaxItems) {
      return Invalid("it has over 4096 settings, or over 100,000 values in them");
    }
    return settings;
  }

 private:
  static std::string Shortened(std::string_view text) {
    return std::string(text.substr(0, kMaxTextBytes));
  }

  static Json FromYamlScalar(const YAML::Node& node) {
    std::string text = Shortened(node.Scalar());
    if (node.Tag() == "!") return text;  // quoted
    if (bool flag = false; YAML::convert<bool>::decode(node, flag)) return flag;
    if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) return integer;
    if (double real = 0; absl::SimpleAtod(text, &real)) return real;
    return text;
  }

  bool Admits(int depth) { return ++values_ <= kMaxSettingValues && depth <= kMaxDepth; }
  bool spent() const { return values_ > kMaxSettingValues; }

  int values_ = 0;
};

std::string TextOf(const Json* object, std::string_view key) {
  const Json* value = object != nullptr ? FindMember(*object, key) : nullptr;
  return value != nullptr && value->is_string() ? value->get<std::string>() : "";
}

absl::Status CheckBackend(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "metadata.json";
  if (!PathExists(path)) {
    return Invalid(path.string(), " is missing: the save did not finish, or its format is not ",
                   "torch_dist or torch");
  }
  ASSIGN_OR_RETURN(const Json metadata, ReadJsonObject(path));
  const std::string backend = TextOf(&metadata, "sharded_backend");
  if (backend == "torch_dist") return absl::OkStatus();
  return Unsupported(path.string(), ": sharded_backend is ", QuoteJson(backend),
                     "; chorus reads torch_dist");
}

}  // namespace

std::optional<bool> MegatronSettings::IsZeroCentred() const {
  std::optional<bool> centred;
  for (const char* key : {"layernorm_zero_centered_gamma", "apply_layernorm_1p"}) {
    if (const Json* value = FindMember(values, key)) {
      centred = centred.value_or(false) || *value == true;
    }
  }
  return centred;
}

std::string MegatronSettings::RecordedModel() const {
  std::string name = TextOf(&values, "hf_model_id");
  if (name.empty() && TextOf(&values, "tokenizer_type") == "HuggingFaceTokenizer") {
    name = TextOf(&values, "tokenizer_model");
  }
  return name;
}

std::string MegatronSettings::RecordedRevision() const {
  return TextOf(&values, "hf_model_revision");
}

absl::StatusOr<MegatronSettings> ReadMegatronSettings(const std::filesystem::path& folder) {
  const bool legacy = !FirstRankFolder(folder).empty();
  if (!legacy) RETURN_IF_ERROR(CheckBackend(folder));
  const std::filesystem::path run_config = folder / "run_config.yaml";
  if (!legacy && PathExists(run_config)) {
    ASSIGN_OR_RETURN(const std::string yaml, ReadTextFile(run_config));
    ASSIGN_OR_RETURN(Json values, Annotate(SettingsFromRunConfig(yaml), run_config.string()));
    if (IsMegatronLmConfig(values) && values.value("position_embedding_type", Json()) == "yarn") {
      ASSIGN_OR_RETURN(const Json arguments, ReadTorchDistArguments(folder));
      TakeYarnFromArguments(arguments, values);
    }
    PairHybridLayers(values);
    RestateGemma(values);
    return MegatronSettings{run_config, false, std::move(values)};
  }
  ASSIGN_OR_RETURN(Json values,
                   legacy ? ReadLegacyArguments(folder) : ReadTorchDistArguments(folder));
  TakeYarnFromArguments(Json(values), values);
  PairHybridLayers(values);
  return MegatronSettings{"the arguments saved in " + folder.string(), true, std::move(values)};
}

absl::StatusOr<Json> SettingsFromArguments(const PyValue& arguments) {
  if (arguments.kind == PyValue::Kind::kNone) return Json::object();
  Copier copier;
  return copier.Finish(
      copier.FromPickle(arguments.state != nullptr ? *arguments.state : arguments, 0));
}

absl::StatusOr<Json> SettingsFromRunConfig(const std::string& yaml) {
  if (yaml.size() > kMaxYamlBytes) return Invalid("it is over the limit of 16 MiB");
  Copier copier;
  Json model;
  Json tokenizer;
  try {
    const YAML::Node root = YAML::Load(yaml);
    if (!root.IsMap() || !root["model"]) return Invalid("it has no section \"model\"");
    const YAML::Node section = root["model"];
    ASSIGN_OR_RETURN(model, copier.Finish(copier.FromYaml(section, 0)));
    for (const char* key : kLayerSpecKeys) {
      if (!section[key]) continue;
      model[key] = Json::array();
      copier.AddForeignTargets(section[key], 0, model[key]);
    }
    if (root["peft"]) model["peft"] = copier.FromYaml(root["peft"], 0);
    if (root["tokenizer"]) tokenizer = copier.FromYaml(root["tokenizer"], 0);
  } catch (const YAML::Exception& error) {
    return Invalid(error.what());
  }
  return copier.Finish(FlattenRunConfig(std::move(model), tokenizer));
}

}  // namespace chorus
