#include "models/hf_weights.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "models/add_ons.h"
#include "models/checkpoint/quantized/view.h"
#include "models/checkpoint/safetensors.h"
#include "models/checkpoint/torch_weights.h"
#include "models/config/quantization_scheme.h"
#include "models/decoder/canonical_names.h"
#include "util/status.h"

namespace chorus {
namespace {

// Each spelling of such a table's name has the same last part.
void ShowExpertTables(const DecoderConfig& decoder, TensorFiles& files) {
  const std::vector<const ExpertsConfig*> blocks = decoder.All<ExpertsConfig>();
  const auto found = std::ranges::find_if(
      blocks, [](const ExpertsConfig* block) { return block->vocab_size > 0; });
  if (found == blocks.end()) return;
  const std::string& table = (*found)->names.experts_by_token;
  const std::string ending = table.substr(table.rfind('.'));
  for (const std::string& name : files.Names()) {
    if (name.ends_with(ending)) files.ShowAsIndices(name, (*found)->count);
  }
}

// DeepSeek-V4's head, and the gates before it, have names like those of a classifier's.
bool IsOfOwnHead(const DecoderConfig& decoder, std::string_view name) {
  const std::string_view gates = absl::StripSuffix(decoder.final_gates.name, "_");
  return name == decoder.names.head + ".weight" ||
         (decoder.final_gates && absl::StripPrefix(name, "model.").starts_with(gates));
}

}  // namespace

absl::StatusOr<std::unique_ptr<TensorFiles>> OpenTensorFiles(const std::filesystem::path& folder) {
  if (HasWeightFiles(folder, kSafetensorsFile)) return OpenSafetensors(folder);
  if (HasWeightFiles(folder, kTorchWeightsFile)) return OpenTorchWeights(folder);
  return Invalid(folder.string(), " has no ", kSafetensorsFile, " or ", kTorchWeightsFile,
                 ", nor an index of their shards; chorus reads no other weights, such as GGUF");
}

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenHfWeights(const std::filesystem::path& folder,
                                                          const ModelConfig& config) {
  ASSIGN_OR_RETURN(std::unique_ptr<TensorFiles> files, OpenTensorFiles(folder));
  const DecoderConfig& decoder = config.decoder;
  std::vector<std::string> names = files->Names();
  std::erase_if(names, [&](const std::string& name) { return IsOfOwnHead(decoder, name); });
  RETURN_IF_ERROR(RefuseHeadTensors(folder.native(), names));
  ShowExpertTables(decoder, *files);
  if (!decoder.quantization) return WithCanonicalNames(std::move(files), decoder);
  if (decoder.names.transposed &&
      decoder.quantization->packing != QuantizationConfig::Packing::kByRow) {
    return Unsupported(folder.string(), ": chorus does not read Conv1D layers that AWQ or GPTQ ",
                       "has packed; use --quantize on the model that they were made from");
  }
  return WithCanonicalNames(WithQuantizedMatrices(std::move(files), decoder.quantization), decoder);
}

bool HasOnlyPlainWeights(const std::filesystem::path& folder) {
  const absl::StatusOr<std::unique_ptr<TensorFiles>> files = OpenTensorFiles(folder);
  return files.ok() && std::ranges::none_of((*files)->Names(), [&](const std::string& name) {
           return name.ends_with(".qweight") ||
                  ((*files)->Has(name + "_scale") && !(*files)->Describe(name).ok());
         });
}

}  // namespace chorus
