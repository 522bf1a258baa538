#include "models/hf_weights.h"

#include <algorithm>

#include "models/add_ons.h"
#include "models/checkpoint/quantized/view.h"
#include "models/checkpoint/safetensors.h"
#include "models/checkpoint/torch_weights.h"
#include "models/config/quantization_scheme.h"
#include "models/decoder/canonical_names.h"
#include "util/status.h"

namespace chorus {

absl::StatusOr<std::unique_ptr<TensorFiles>> OpenTensorFiles(const std::filesystem::path& folder) {
  if (HasWeightFiles(folder, kSafetensorsFile)) return OpenSafetensors(folder);
  if (HasWeightFiles(folder, kTorchWeightsFile)) return OpenTorchWeights(folder);
  return Invalid(folder.string(), " has no ", kSafetensorsFile, " or ", kTorchWeightsFile,
                 ", nor an index of their shards; chorus reads no other weights, such as GGUF");
}

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenHfWeights(const std::filesystem::path& folder,
                                                          const ModelConfig& config) {
  ASSIGN_OR_RETURN(std::unique_ptr<TensorFiles> files, OpenTensorFiles(folder));
  RETURN_IF_ERROR(RefuseHeadTensors(folder.native(), files->Names()));
  const DecoderConfig& decoder = config.decoder;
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
