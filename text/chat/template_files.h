// Finds the text of a model's chat templates.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace chorus {

struct TemplateSource {
  std::string name;  // for error rows, so without its folder
  std::string text;
};

// transformers picks only these two by itself, so a model's other templates are left out.
struct TemplateSources {
  std::optional<TemplateSource> default_template;
  std::optional<TemplateSource> tool_use;
};

absl::StatusOr<TemplateSources> FindTemplateSources(const std::filesystem::path& folder,
                                                    const std::filesystem::path& override_file);

}  // namespace chorus
