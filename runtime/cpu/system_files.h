// Reads the kernel's small files under /proc and /sys. A missing file is no error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace chorus::cpu {

// The number after the word `label`, or with no label the file's number at `index`.
std::optional<int64_t> ReadSystemNumber(const std::filesystem::path& path,
                                        std::string_view label = "", int index = 0);

// The folders of this process's control group and its ancestors, any of which may hold a limit.
std::vector<std::filesystem::path> ControlGroupFolders(std::string_view controller);

}  // namespace chorus::cpu
