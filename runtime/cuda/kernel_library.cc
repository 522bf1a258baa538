#include "runtime/cuda/kernel_library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "runtime/cuda/gpus.h"
#include "runtime/cuda/shared_library.h"
#include "runtime/util/file.h"
#include "runtime/util/status.h"

namespace chorus::cuda {
namespace {

struct KernelLibrary {
  std::string path;
  const KernelTable* table;
};

// CHORUS_KERNELS, else beside the program, else on the loader's path, else in the build folder.
// Null on an error, which dlerror() then describes.
void* OpenKernelFile() {
  constexpr int kFlags = RTLD_NOW | RTLD_LOCAL;
  std::error_code ignored;
  if (const char* named = std::getenv("CHORUS_KERNELS"); named != nullptr && *named != '\0') {
    return dlopen(std::filesystem::absolute(named, ignored).c_str(), kFlags);
  }
  const std::filesystem::path name = std::filesystem::path(kBuiltKernelLibrary).filename();
  const std::filesystem::path beside =
      std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename(name);
  if (PathExists(beside)) return dlopen(beside.c_str(), kFlags);
  void* handle = dlopen(name.c_str(), kFlags);
  if (handle != nullptr || !PathExists(kBuiltKernelLibrary)) return handle;
  return dlopen(kBuiltKernelLibrary, kFlags);
}

absl::StatusOr<KernelLibrary> OpenKernelLibrary() {
  void* handle = OpenKernelFile();
  void* interface = handle != nullptr ? dlsym(handle, "ChorusKernelInterface") : nullptr;
  void* table = interface != nullptr ? dlsym(handle, "ChorusKernelTable") : nullptr;
  if (table == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat("cannot load the GPU kernels: ", dlerror()));
  }
  Dl_info file{};
  dladdr(table, &file);
  const std::string_view theirs = reinterpret_cast<decltype(&ChorusKernelInterface)>(interface)();
  if (theirs != kKernelInterface) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the GPU kernels in ", file.dli_fname, " were built for another chorus (interface ", theirs,
        ", not ", kKernelInterface, "); build both from the same sources"));
  }
  return KernelLibrary{file.dli_fname, reinterpret_cast<decltype(&ChorusKernelTable)>(table)()};
}

const absl::StatusOr<KernelLibrary>& LoadedKernelLibrary() {
  static const absl::StatusOr<KernelLibrary> library = OpenKernelLibrary();
  return library;
}

}  // namespace

absl::Status LoadKernels() { return LoadedKernelLibrary().status(); }

const KernelTable& Kernels() { return *LoadedKernelLibrary()->table; }

absl::StatusOr<std::string> DescribeKernels() {
  RETURN_IF_ERROR(LoadKernels());
  return LoadedKernelLibrary()->path;
}

}  // namespace chorus::cuda
