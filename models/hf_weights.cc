#include "models/hf_weights.h"

#include "models/add_ons.h"
#include "models/checkpoint/fp8.h"
#include "models/checkpoint/safetensors.h"
#include "models/checkpoint/torch_weights.h"
#include "models/decoder/canonical_names.h"
#include "util/file.h"
#include "util/status.h"

namespace chorus {
namespace {

// ModelOpt may declare its quantisation only in a file of its own. That file alone proves nothing,
// as it stays behind in copies whose weights were widened.
absl::Status RefuseModelOpt(const std::filesystem::path& folder, const TensorFiles& files) {
  const std::filesystem::path declaration = folder / "hf_quant_config.json";
  if (!PathExists(declaration)) return absl::OkStatus();
  for (const std::string& name : files.Names()) {
    if (!files.Has(name + "_scale") || files.Describe(name).ok()) continue;
    return Unsupported(
        declaration.string(), ": chorus does not read weights quantised by ModelOpt (", name,
        " is ", files.DescribeRaw(name).dtype_name, "); use the model that they were made from");
  }
  return absl::OkStatus();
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
  RETURN_IF_ERROR(RefuseHeadTensors(folder.native(), files->Names()));
  if (config.fp8)
    return WithCanonicalNames(WidenFp8(std::move(files), *config.fp8), config.decoder);
  RETURN_IF_ERROR(RefuseModelOpt(folder, *files));
  return WithCanonicalNames(std::move(files), config.decoder);
}

}  // namespace chorus
