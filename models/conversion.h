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
  std::optional<DType> dtype;  // the type to which quantised weights are widened
  ParallelSizes parallel;      // the layout for which a Megatron checkpoint is sharded
};

ExitCode ConvertModel(const ModelOptions& model, const ConvertOptions& options, Console& console);

}  // namespace chorus
