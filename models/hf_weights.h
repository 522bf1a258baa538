// Opens the weights of a Hugging Face model folder as the decoder and the converter want them.
#pragma once

#include <filesystem>
#include <memory>

#include "models/checkpoint/tensor_files.h"
#include "models/model_config.h"

namespace chorus {

// The tensors as they are stored. As in transformers, safetensors go before pytorch_model.bin.
absl::StatusOr<std::unique_ptr<TensorFiles>> OpenTensorFiles(const std::filesystem::path& folder);

// Tensors have the names that `config.decoder` gives them.
absl::StatusOr<std::unique_ptr<Checkpoint>> OpenHfWeights(const std::filesystem::path& folder,
                                                          const ModelConfig& config);

// Whether the folder has its weights, and neither ModelOpt nor GPTQ has quantised any.
bool HasOnlyPlainWeights(const std::filesystem::path& folder);

}  // namespace chorus
