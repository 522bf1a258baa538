#include "runtime/cpu/system_files.h"

#include <algorithm>
#include <fstream>
#include <string>

#include "absl/strings/str_split.h"

namespace chorus::cpu {

std::optional<int64_t> ReadSystemNumber(const std::filesystem::path& path, std::string_view label,
                                        int index) {
  std::ifstream file(path);
  for (std::string word; !label.empty() && word != label && file >> word;) {
  }
  int64_t value = 0;
  for (int i = 0; i <= index; ++i) file >> value;
  return file ? std::optional(value) : std::nullopt;
}

std::vector<std::filesystem::path> ControlGroupFolders(std::string_view controller) {
  std::vector<std::filesystem::path> folders;
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    // "ID:CONTROLLERS:PATH", with no controllers in version 2.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string_view> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && std::ranges::count(controllers, controller) == 0) continue;
    folders.push_back(std::filesystem::path("/sys/fs/cgroup") / fields[1]);
    for (const auto& name : std::filesystem::path(fields[2]).relative_path()) {
      folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

}  // namespace chorus::cpu
