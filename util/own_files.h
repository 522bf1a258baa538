// Finds the files of chorus itself, whether this code is in the command or in libchorus.so.
#pragma once

#include <filesystem>
#include <string_view>

namespace chorus {

// The program or the shared library that holds this code.
std::filesystem::path OwnFile();

// What to give dlopen for one of our modules: the file beside OwnFile if there is one, as in a
// build. Else the bare name, which an installation finds through its run path.
std::filesystem::path ModulePath(std::string_view name);

// The chorus command. For the library, the one that was built or installed with it; the path may
// not exist.
std::filesystem::path CommandPath();

// A program that is built and installed with our modules. If it is nowhere, the path at which an
// installation should have it.
std::filesystem::path HelperPath(std::string_view name);

}  // namespace chorus
