// chorus convert: writes a model as a Megatron checkpoint or in Hugging Face's format.
#pragma once

#include <optional>
#include <string>

#include "models/locate/model_options.h"
#include "parallel/mesh.h"
#include "util/console.h"
#include "util/exit_code.h"

namespace chorus {

enum class CheckpointFormat { kMegatron, kHuggingFace };

struct ConvertOptions {
  std::string output;  // a folder
  bool overwrite = false;
  std::optional<CheckpointFormat> to;
  std::optional<DType> dtype;  // that FP8 weights are widened to
  ParallelSizes parallel;      // that a Megatron checkpoint is cut for
};

ExitCode ConvertModel(const ModelOptions& model, const ConvertOptions& options, Console& console);

}  // namespace chorus
