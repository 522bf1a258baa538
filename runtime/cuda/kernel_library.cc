#include "runtime/cuda/kernel_library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "runtime/cuda/gpus.h"
#include "runtime/cuda/shared_library.h"
#include "util/file.h"
#include "util/own_files.h"
#include "util/status.h"

namespace chorus::cuda {
namespace {

// What tells the two libraries apart.
struct LibraryNames {
  const char* title;
  const char* variable;
  const char* built_path;
  const char* interface;  // what the function below must return
  const char* interface_function;
  const char* table_function;
};

struct LoadedLibrary {
  std::string path;
  const void* table;
};

// The file that the variable names, else beside the program, else on the loader's path, else in the
// build folder. It is kNotFound if there is none in the last three places.
absl::StatusOr<void*> OpenFile(const LibraryNames& names) {
  const auto open = [](const std::filesystem::path& path,
                       absl::StatusCode code) -> absl::StatusOr<void*> {
    if (void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return handle;
    return absl::Status(code, dlerror());
  };
  constexpr absl::StatusCode kBroken = absl::StatusCode::kFailedPrecondition;
  std::error_code ignored;
  if (const char* named = std::getenv(names.variable); named != nullptr && *named != '\0') {
    return open(std::filesystem::absolute(named, ignored), kBroken);
  }
  const std::filesystem::path name = std::filesystem::path(names.built_path).filename();
  const std::filesystem::path beside = OwnFile().replace_filename(name);
  if (PathExists(beside)) return open(beside, kBroken);
  const absl::StatusOr<void*> found = open(name, absl::StatusCode::kNotFound);
  return found.ok() || !PathExists(names.built_path) ? found : open(names.built_path, kBroken);
}

absl::StatusOr<LoadedLibrary> Load(const LibraryNames& names) {
  const std::string failure = absl::StrCat("cannot load ", names.title);
  ASSIGN_OR_RETURN(void* handle, Annotate(OpenFile(names), failure));
  void* interface = dlsym(handle, names.interface_function);
  void* table = interface != nullptr ? dlsym(handle, names.table_function) : nullptr;
  if (table == nullptr)
    return absl::FailedPreconditionError(absl::StrCat(failure, ": ", dlerror()));
  Dl_info file{};
  dladdr(table, &file);
  const std::string_view theirs = reinterpret_cast<const char* (*)()>(interface)();
  if (theirs != names.interface) {
    return absl::FailedPreconditionError(absl::StrCat(
        names.title, " in ", file.dli_fname, " were built for another chorus (interface ", theirs,
        ", not ", names.interface, "); build both from the same sources"));
  }
  return LoadedLibrary{file.dli_fname, reinterpret_cast<const void* (*)()>(table)()};
}

const absl::StatusOr<LoadedLibrary>& OurLibrary() {
  static const absl::StatusOr<LoadedLibrary> library =
      Load({"the GPU kernels", "CHORUS_KERNELS", kBuiltKernelLibrary, kKernelInterface,
            "ChorusKernelInterface", "ChorusKernelTable"});
  return library;
}

const absl::StatusOr<LoadedLibrary>& VendorLibrary() {
  static const absl::StatusOr<LoadedLibrary> library =
      Load({"the vendor kernels", "CHORUS_VENDOR_KERNELS", kBuiltVendorLibrary, kVendorInterface,
            "ChorusVendorInterface", "ChorusVendorTable"});
  return library;
}

}  // namespace

absl::Status LoadKernels() { return OurLibrary().status(); }

const KernelTable& Kernels() { return *static_cast<const KernelTable*>(OurLibrary()->table); }

const VendorTable& Vendor() { return *static_cast<const VendorTable*>(VendorLibrary()->table); }

absl::StatusOr<std::string> DescribeKernels() {
  RETURN_IF_ERROR(LoadKernels());
  return OurLibrary()->path;
}

absl::StatusOr<std::string> DescribeVendorKernels() {
  RETURN_IF_ERROR(VendorLibrary().status());
  return VendorLibrary()->path;
}

}  // namespace chorus::cuda
