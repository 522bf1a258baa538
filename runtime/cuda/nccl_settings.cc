#include "runtime/cuda/nccl_settings.h"

#include <pwd.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace chorus::cuda {
namespace {

std::string_view Variable(const char* name) { return absl::NullSafeStringView(std::getenv(name)); }

// NCCL lets the environment win over its files, so a default put there would hide the user's line.
bool IsInAnNcclFile(std::string_view name) {
  std::string own_file(Variable("NCCL_CONF_FILE"));
  // NCCL asks the user database for the home folder, and ignores HOME.
  if (const passwd* user = own_file.empty() ? getpwuid(getuid()) : nullptr) {
    own_file = absl::StrCat(user->pw_dir, "/.nccl.conf");
  }
  for (const char* path : {own_file.c_str(), "/etc/nccl.conf"}) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with(absl::StrCat(name, "="))) return true;
    }
  }
  return false;
}

void SetDefault(const char* name, const char* value) {
  if (!IsInAnNcclFile(name)) setenv(name, value, /*overwrite=*/0);
}

}  // namespace

void SetNcclDefaults() {
  // NCCL would register the buffers of each collective that a CUDA graph captures. Across nodes, a
  // graph that has both tiny and large all-gathers on such buffers can hang with no error
  // (NVIDIA/nccl#2389), and expert parallelism makes such graphs.
  SetDefault("NCCL_GRAPH_REGISTER", "0");
  // NCCL would allocate an algorithm's buffers at its first use, which may come after the KV cache
  // has taken the free memory.
  SetDefault("NCCL_RUNTIME_CONNECT", "0");

  // NCCL_DEBUG would otherwise write among the results on standard output.
  SetDefault("NCCL_DEBUG_FILE", "/dev/stderr");
  // That file is ignored at this one level. The next prints the version too.
  if (absl::EqualsIgnoreCase(Variable("NCCL_DEBUG"), "VERSION")) {
    setenv("NCCL_DEBUG", "WARN", /*overwrite=*/1);
  }
}

}  // namespace chorus::cuda
