// Writes weights as a torch_dist checkpoint, in the chunks that Megatron's ranks would save.
#pragma once

#include <filesystem>

#include "models/convert/source_model.h"
#include "parallel/mesh.h"

namespace chorus::convert {

inline constexpr std::string_view kTrackerFile = "latest_checkpointed_iteration.txt";
inline constexpr std::string_view kIterationFolder = "iter_0000000";
inline constexpr int64_t kVocabularyMultiple = 128;  // for each rank: make_vocab_size_divisible_by

// Megatron numbers the layers of any model whose layers may differ, and stacks those of the others.
bool StacksLayers(const DecoderConfig& config);

// Refuses sizes at which Megatron could not hold this model.
absl::Status CheckMegatronSizes(const DecoderConfig& config, const ParallelSizes& sizes);

// Writes iteration 0 and the tracker file into `root`.
absl::Status WriteMegatron(SourceModel& model, const ParallelSizes& sizes,
                           const std::filesystem::path& root);

}  // namespace chorus::convert
