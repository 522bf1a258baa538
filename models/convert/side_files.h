// The small files that let a converted folder stand alone: settings, tokenizer and our record.
#pragma once

#include <filesystem>

#include "models/convert/hf_layout.h"
#include "text/tokenizer/locate.h"

namespace chorus::convert {

inline constexpr const char* kRecordFile = "chorus_checkpoint.json";
inline constexpr const char* kMoreTemplates = "additional_chat_templates";

// Copies what `from` holds, also if it is a link, and syncs it.
absl::Status CopyFile(const std::filesystem::path& from, const std::filesystem::path& to);

// Copies a tokenizer under its kind's usual name, with the settings and templates that a job would
// use: its own, or else those of `model_folder`.
absl::Status CopyTokenizer(const TokenizerSource& source, const std::filesystem::path& model_folder,
                           const std::filesystem::path& to);

// The record has the version of our layout, and what to restore on the way back.
absl::Status WriteRecord(const HfLayout& layout, const std::filesystem::path& root);
// Refuses a later version. A checkpoint that we did not write has no record.
absl::StatusOr<HfLayout> ReadRecord(const std::filesystem::path& root);

}  // namespace chorus::convert
