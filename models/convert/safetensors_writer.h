// Writes weights as safetensors files under Hugging Face's names.
#pragma once

#include <cstdint>
#include <filesystem>

#include "models/convert/compressed_tensors.h"
#include "models/convert/source_model.h"

namespace chorus::convert {

inline constexpr int64_t kMaxShardBytes = 5'000'000'000;

// One model.safetensors, or shards and their index. A tensor is never cut. Returns the size of the
// tensors.
absl::StatusOr<int64_t> WriteSafetensors(SourceModel& model, const HfLayout& layout,
                                         const CompressedTensors& compressed,
                                         const std::filesystem::path& folder,
                                         int64_t max_shard_bytes = kMaxShardBytes);

}  // namespace chorus::convert
