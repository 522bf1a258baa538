#include "models/conversion.h"

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "models/convert/compressed_tensors.h"
#include "models/convert/megatron_writer.h"
#include "models/convert/output_folder.h"
#include "models/convert/run_config.h"
#include "models/convert/safetensors_writer.h"
#include "models/convert/side_files.h"
#include "models/decoder/unused_tensors.h"
#include "models/families/families.h"
#include "models/hf_weights.h"
#include "models/locate/megatron_model.h"
#include "models/locate/text_tools.h"
#include "util/display.h"
#include "util/status.h"
#include "util/stopwatch.h"

namespace chorus {
namespace {

namespace fs = std::filesystem;

const char* TorchName(DType dtype) {
  return dtype == DType::kBF16 ? "bfloat16" : dtype == DType::kF16 ? "float16" : "float32";
}

// `original` is the multimodal config that `text` came from.
void NameTextArchitecture(const Json& original, Json& text) {
  if (FindMember(text, "architectures") != nullptr) return;
  for (const Json& name : original.value("architectures", Json())) {
    if (!name.is_string()) continue;
    const char* mistral = text["model_type"] == "ministral3" ? "Ministral3" : "Mistral";
    text["architectures"] = Json::array(
        {absl::StrReplaceAll(name.get<std::string>(), {{"ForConditionalGeneration", "ForCausalLM"},
                                                       {"Mistral3", mistral}})});
  }
}

class ConvertJob {
 public:
  ConvertJob(const ModelOptions& model, const ConvertOptions& options, Console& console)
      : model_(model), options_(options), console_(console) {}

  ExitCode Run() {
    const Stopwatch clock;
    if (Fails(CheckModelName(model_)) || Fails(CheckOutput()) || Fails(CheckQuantize()))
      return kExitUsage;
    if (Fails(FindInput())) return kExitFailed;
    if (Fails(CheckOutput()) || Fails(CheckDType()) || Fails(CheckQuantize()) ||
        Fails(convert::CheckMegatronSizes(config_.decoder, options_.parallel))) {
      return kExitUsage;
    }
    const absl::StatusOr<int64_t> bytes = Write();
    if (Fails(bytes.status())) return kExitFailed;
    console_.Line(absl::StrFormat("finished  %.1f MB of weights in %s, to %s", *bytes / 1e6,
                                  FormatDuration(clock.seconds()), options_.output));
    return kExitComplete;
  }

 private:
  bool Fails(const absl::Status& status) {
    if (!status.ok()) console_.Error(status.message());
    return !status.ok();
  }

  bool to_megatron() const { return options_.to == CheckpointFormat::kMegatron; }

  // Runs before a download, and again when all the inputs are known.
  absl::Status CheckOutput() const {
    std::vector<fs::path> inputs = {model_.name, model_.megatron_path, model_.tokenizer,
                                    folder_.path, config_folder()};
    std::erase_if(inputs, [](const fs::path& path) { return !PathExists(path); });
    return convert::OutputFolder::Check(options_.output, options_.overwrite, inputs);
  }

  bool widens() const { return config_.decoder.quantization && !folder_.megatron; }
  DType widened_dtype() const { return options_.dtype.value_or(DType::kBF16); }

  absl::Status CheckDType() const {
    if (!options_.dtype || widens()) return absl::OkStatus();
    return Invalid(
        "--dtype is for quantised weights, which this model lacks; others keep their own");
  }

  bool quantizes() const { return model_.quantize.weights != CodeType::kNone; }

  absl::Status CheckQuantize() const {
    if (!quantizes()) return absl::OkStatus();
    if (to_megatron()) return Invalid("--quantize needs --to hf; Megatron's format cannot hold it");
    if (!widens()) return absl::OkStatus();
    return Invalid("--quantize: these weights are quantised already; convert the model that they ",
                   "were made from, or first widen them by converting without --quantize");
  }

  absl::Status PlanQuantizing(const convert::SourceModel& model) {
    // Of the families whose experts are published in stacks, only Qwen3.5 loads in both ways.
    const ExpertsConfig* experts = config_.decoder.Find<ExpertsConfig>();
    const bool lone_experts = experts == nullptr || experts->names.stacked_down.empty() ||
                              config_.model_type.starts_with("qwen3_5");
    ASSIGN_OR_RETURN(compressed_, convert::CompressedTensors::Plan(model, model_.quantize.weights,
                                                                   lone_experts));
    for (const std::string& notice : compressed_.notices()) console_.Notice(notice);
    if (compressed_.quantizes_experts()) layout_.unstacked_experts = true;
    return absl::OkStatus();
  }

  // Empty if the config is built from a checkpoint's settings.
  fs::path config_folder() const {
    return folder_.megatron ? folder_.megatron->config_folder : folder_.path;
  }

  absl::Status FindInput() {
    ASSIGN_OR_RETURN(folder_, FindModel(model_, /*with_weights=*/true, console_));
    if (folder_.megatron) {
      ASSIGN_OR_RETURN(layout_, convert::ReadRecord(folder_.megatron->save.root));
    }
    ASSIGN_OR_RETURN(config_, ReadConfig(folder_, model_));
    if (config_folder().empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(original_config_, ReadJsonObject(config_folder() / "config.json"));
    return absl::OkStatus();
  }

  bool multimodal() const {
    const Json* type = FindMember(original_config_, "model_type");
    return FindMember(original_config_, "text_config") != nullptr && type != nullptr &&
           type->is_string() && FindWrapper(type->get<std::string>()) != nullptr;
  }

  // Reads the raw tensor names, as OpenWeights hides how experts are stored and what it skips.
  absl::Status InspectStoredNames() {
    ASSIGN_OR_RETURN(const auto files, OpenTensorFiles(folder_.path));
    const ExpertsConfig* block = config_.decoder.Find<ExpertsConfig>();
    const ExpertNames experts = block != nullptr ? block->names : ExpertNames();
    const std::string first_expert = experts.experts + "0.";
    bool predicts_ahead = false;
    for (const std::string& name : files->Names()) {
      if (name.starts_with("mtp.") || absl::StrContains(name, ".eh_proj.")) {
        predicts_ahead = true;
      } else if (!experts.stacked_down.empty() && absl::StrContains(name, first_expert)) {
        layout_.unstacked_experts = true;
      }
    }
    if (predicts_ahead) console_.Notice("the output leaves out multi-token prediction's weights");
    return absl::OkStatus();
  }

  absl::Status WriteTokenizer(const fs::path& to) {
    const auto source = ChooseTokenizer(model_, folder_.path, console_);
    const bool given = !model_.tokenizer.empty();
    if (!given && absl::IsNotFound(source.status())) {
      console_.Notice("the model has no tokenizer, so the output has none; --tokenizer adds one");
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(source.status());
    RETURN_IF_ERROR(convert::CopyTokenizer(*source, folder_.path, to));
    // Check only a --tokenizer. The model's own is copied even if chorus cannot load it.
    return given ? Tokenizer::Load(source->file).status() : absl::OkStatus();
  }

  // Without these ids, transformers uses the family's defaults, which are another tokenizer's.
  void CompleteForTransformers(Json& config) {
    const absl::StatusOr<TextTools> text = LoadTextTools(model_, folder_.path, console_);
    const auto add = [&](const char* key, std::optional<TokenId> id) {
      if (!config.contains(key)) config[key] = id ? Json(*id) : Json();
    };
    add("bos_token_id", text.ok() ? text->begin_token : std::nullopt);
    add("eos_token_id", text.ok() ? text->end_token : std::nullopt);
    add("pad_token_id", std::nullopt);

    // transformers 4 reads only rope_theta and rope_scaling.
    if (FindMember(config, "rope_parameters") == nullptr) return;
    Json scaling = config["rope_parameters"];
    if (scaling.contains("rope_theta")) config["rope_theta"] = scaling["rope_theta"];
    if (scaling.value("rope_type", "default") != "default")
      config["rope_scaling"] = std::move(scaling);
  }

  absl::Status WriteConfig(bool untied, const fs::path& to) {
    const fs::path from = config_folder();
    const fs::path generation = (from.empty() ? folder_.path : from) / "generation_config.json";
    if (PathExists(generation)) {
      RETURN_IF_ERROR(convert::CopyFile(generation, to / generation.filename()));
    }
    if (!from.empty() && !untied && !multimodal() && !config_.decoder.quantization &&
        !quantizes() && !original_config_.contains("transformers_weights") &&
        model_.config_overrides.empty()) {
      return convert::CopyFile(from / "config.json", to / "config.json");
    }
    ASSIGN_OR_RETURN(Json config, ReadConfigObject(folder_, model_));
    if (untied) config["tie_word_embeddings"] = false;
    if (multimodal()) NameTextArchitecture(original_config_, config);
    config.erase("quantization_config");
    config.erase("compression_config");
    config.erase("transformers_weights");
    if (quantizes()) config["quantization_config"] = compressed_.Settings();
    for (const char* key : {"dtype", "torch_dtype"}) {
      if (widens() && config.contains(key)) config[key] = TorchName(widened_dtype());
    }
    if (from.empty()) CompleteForTransformers(config);
    return WriteFileAtomically(to / "config.json", DumpJson(config, 2) + "\n");
  }

  void Announce(bool untied) {
    const ParallelSizes& sizes = options_.parallel;
    console_.Line(absl::StrCat("model     ", folder_.name, " (", config_.model_type, ")"));
    const std::string expert_sizes =
        config_.decoder.Has<ExpertsConfig>()
            ? absl::StrCat(", ep ", sizes.expert, ", etp ", sizes.expert_tensor)
            : "";
    const std::string packing =
        quantizes() ? absl::StrCat(", compressed-tensors ", NameOf(model_.quantize.weights)) : "";
    console_.Line(to_megatron() ? absl::StrCat("format    Megatron torch_dist, tp ", sizes.tensor,
                                               ", pp ", sizes.pipeline, expert_sizes)
                                : "format    Hugging Face safetensors" + packing);
    for (const std::string& notice : config_.notices) console_.Notice(notice);
    if (multimodal()) console_.Notice("the output is the text model, without the vision weights");
    if (widens()) {
      console_.Notice(
          absl::StrCat("the quantised weights are widened to ", NameOf(widened_dtype())));
    }
    if (untied) {
      console_.Notice("the stored head differs from the embedding, so the output's are not tied");
    }
    NoteEpsilons();
  }

  // Warns if the Megatron checkpoint uses norm epsilons that config.json cannot express.
  void NoteEpsilons() {
    const DecoderConfig& decoder = config_.decoder;
    const auto note = [&](const char* norms, float saved, float stated) {
      if (saved == stated) return;
      console_.Notice(absl::StrCat("Megatron gave ", norms, " an epsilon of ", saved,
                                   "; under the output's config.json it is ", stated));
    };
    if (const LatentConfig* latent = decoder.Find<LatentConfig>())
      note("the latents' norms", latent->norm_epsilon, kLatentEpsilon);
    if (const RecurrentConfig* recurrent = decoder.Find<RecurrentConfig>())
      note("Mamba's norm", recurrent->norm_epsilon, decoder.final_norm.epsilon);
    if (const NormConfig& after = decoder.layers.back().blocks.front().norm_after)
      note("the norms after its projections", after.epsilon, decoder.final_norm.epsilon);
  }

  // If no run config fits the model, none is written: Megatron Bridge then refuses the checkpoint
  // instead of building a different model from it.
  absl::Status WriteRunConfig(const convert::SourceModel& model, const fs::path& to) {
    const DecoderConfig& decoder = model.config();
    const DType dtype =
        model.tensors().at(decoder.names.base + decoder.names.embedding + ".weight").dtype;
    convert::HubOrigin origin;
    if (!folder_.megatron && !folder_.commit.empty()) origin = {folder_.name, folder_.commit};
    const absl::StatusOr<convert::RunConfig> run = convert::BuildRunConfig(decoder, dtype, origin);
    if (!run.ok()) {
      console_.Notice(absl::StrCat(run.status().message(), ", so the output has no ",
                                   convert::kRunConfigFile, "; chorus runs it, and Bridge cannot"));
      return absl::OkStatus();
    }
    for (const std::string& difference : run->differences) {
      console_.Notice("unlike transformers, Megatron " + difference);
    }
    return WriteFileAtomically(to / convert::kIterationFolder / convert::kRunConfigFile, run->yaml);
  }

  absl::Status WriteMegatron(convert::SourceModel& model, const fs::path& to) {
    ASSIGN_OR_RETURN(const std::vector<std::string> inexact, model.InexactInMegatron());
    if (!inexact.empty()) {
      console_.Notice(absl::StrCat("Megatron stores ", inexact[0], " less 1, which rounds some ",
                                   "values in ", Counted(std::ssize(inexact), "such tensor"),
                                   " even in fp32"));
    }
    layout_.dtypes = model.MegatronWidens();
    RETURN_IF_ERROR(convert::WriteRecord(layout_, to));
    RETURN_IF_ERROR(convert::WriteMegatron(model, options_.parallel, to));
    return WriteRunConfig(model, to);
  }

  // Returns the size of the weights.
  absl::StatusOr<int64_t> Write() {
    const auto progress = [this](int64_t done, int64_t total) {
      console_.Progress(1.0 * done / total, [&] {
        return absl::StrFormat("%.0f of %.0f MB, converting", done / 1e6, total / 1e6);
      });
    };
    ASSIGN_OR_RETURN(const auto checkpoint, OpenWeights(folder_, config_));
    ASSIGN_OR_RETURN(auto model, convert::SourceModel::Open(*checkpoint, config_.decoder, progress,
                                                            widened_dtype()));
    RETURN_IF_ERROR(RefuseUnusedTensors(*checkpoint, config_.decoder, model.Unused()));
    RETURN_IF_ERROR(model.RestoreDTypes(layout_.dtypes));
    const bool untied = config_.decoder.tied_embeddings && !model.config().tied_embeddings;
    Announce(untied);
    if (!folder_.megatron) {
      layout_.names = model.aliases();
      RETURN_IF_ERROR(InspectStoredNames());
    }
    if (quantizes()) RETURN_IF_ERROR(PlanQuantizing(model));

    ASSIGN_OR_RETURN(const auto output,
                     convert::OutputFolder::Start(options_.output, options_.overwrite));
    const fs::path draft = output->draft();
    RETURN_IF_ERROR(WriteTokenizer(draft));
    int64_t bytes = model.bytes();
    if (to_megatron()) {
      RETURN_IF_ERROR(WriteMegatron(model, draft));
    } else {
      ASSIGN_OR_RETURN(bytes, convert::WriteSafetensors(model, layout_, compressed_, draft));
    }
    RETURN_IF_ERROR(WriteConfig(untied, draft));  // last, so that a killed run leaves no model
    RETURN_IF_ERROR(output->Publish());
    return bytes;
  }

  const ModelOptions& model_;
  const ConvertOptions& options_;
  Console& console_;
  ModelFolder folder_;
  ModelConfig config_;
  Json original_config_;  // null if the config is built from settings
  convert::HfLayout layout_;
  convert::CompressedTensors compressed_;
};

}  // namespace

ExitCode ConvertModel(const ModelOptions& model, const ConvertOptions& options, Console& console) {
  return ConvertJob(model, options, console).Run();
}

}  // namespace chorus
