// Chat templates for DeepSeek-V3.2 and V4, which are published with a Python encoder instead.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "text/chat/template_files.h"

namespace chorus {

// In a model's folder. The instructions that go with tools are read from these as text, and the
// code is never run. A converted checkpoint has the file at its top level.
inline constexpr auto kDeepSeekEncoders =
    std::to_array<std::string_view>({"encoding/encoding_dsv32.py", "encoding/encoding_dsv4.py"});

// None if neither an encoder nor config.json shows that `folder` has one of these models.
absl::StatusOr<std::optional<TemplateSource>> FindDeepSeekTemplate(
    const std::filesystem::path& folder);

}  // namespace chorus
