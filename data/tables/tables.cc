#include "data/tables/tables.h"

#include <dlfcn.h>

#include "util/own_files.h"

namespace chorus {

absl::StatusOr<const Tables*> LoadTables() {
  // Never closed: the module stays loaded until the process ends.
  void* module = dlopen(ModulePath(CHORUS_ARROW_MODULE).c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* entry = module != nullptr ? dlsym(module, "ChorusTables") : nullptr;
  if (entry == nullptr) {
    return absl::UnavailableError(absl::StrCat(
        "cannot load the module for Parquet and Arrow, which belongs beside the program: ",
        dlerror()));
  }
  return reinterpret_cast<decltype(&ChorusTables)>(entry)();
}

}  // namespace chorus
