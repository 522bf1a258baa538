// Refuses a model whose answers come from a trained head or an adapter, which chorus would not run.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "models/config/config_reader.h"

namespace chorus {

// `model` is for messages, and `file` is a path from its folder. Goes by the name alone, so that it
// can run before a download.
absl::Status RefuseAddOnFile(std::string_view model, std::string_view file);
absl::Status RefuseAddOnFiles(const std::filesystem::path& folder);

absl::Status RefuseHeadTensors(std::string_view model, std::span<const std::string> names);

// Looks at `architectures`. Faults are left in `config`.
void RefuseHeadArchitecture(ConfigReader& config);

}  // namespace chorus
