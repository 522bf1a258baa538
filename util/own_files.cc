#include "util/own_files.h"

#include <dlfcn.h>
#include <link.h>

#include "util/file.h"

namespace chorus {
namespace {

// Empty if this code is part of the program.
std::filesystem::path OwnLibrary() {
  Dl_info symbol{};
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&OwnLibrary), &symbol, reinterpret_cast<void**>(&object),
          RTLD_DL_LINKMAP);
  return object != nullptr && *object->l_name != '\0' ? RealPath(object->l_name) : "";
}

// Resolved at load time, since the path may be relative and the working directory may change.
const std::filesystem::path kOwnLibrary = OwnLibrary();

}  // namespace

std::filesystem::path OwnFile() {
  std::error_code ignored;
  return kOwnLibrary.empty() ? std::filesystem::read_symlink("/proc/self/exe", ignored)
                             : kOwnLibrary;
}

std::filesystem::path ModulePath(std::string_view name) {
  const std::filesystem::path beside = OwnFile().replace_filename(name);
  return PathExists(beside) ? beside : name;
}

std::filesystem::path CommandPath() {
  // This link holds even if the file is replaced while the job runs.
  if (kOwnLibrary.empty()) return "/proc/self/exe";
  // The program's location in a build tree, in a package and in an installation.
  std::filesystem::path path;
  for (const char* place : {"chorus", "../libexec/chorus", CHORUS_PROGRAM_FROM_LIBRARY}) {
    path = kOwnLibrary.parent_path() / place;
    if (PathExists(path) && !IsDirectory(path)) break;
  }
  return path;
}

std::filesystem::path HelperPath(std::string_view name) {
  const std::filesystem::path own = OwnFile().parent_path();
  const std::filesystem::path installed =
      own / (kOwnLibrary.empty() ? CHORUS_MODULES_FROM_PROGRAM : "chorus");
  // The last is for the tests, and for a copy of the program outside its build tree.
  for (const std::filesystem::path& folder : {own, installed, {CHORUS_BUILD_FOLDER}}) {
    if (PathExists(folder / name)) return folder / name;
  }
  return installed / name;
}

}  // namespace chorus
