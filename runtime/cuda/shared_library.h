// Loads NVIDIA's large libraries only when a job needs them, so that chorus starts without them.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace chorus::cuda {

// Where to look, in order, with ':' between the places. The build defines them.
extern const char* const kCublasLtPaths;
extern const char* const kNcclPaths;
// Our kernels' library in the build folder, and what its ChorusKernelInterface must return.
extern const char* const kBuiltKernelLibrary;
extern const char* const kKernelInterface;
// Likewise for the vendor kernels, which need not have been built.
extern const char* const kBuiltVendorLibrary;
extern const char* const kVendorInterface;

// It stays loaded until the process ends.
class SharedLibrary {
 public:
  explicit SharedLibrary(std::string_view paths);

  // Null if the library or the function is missing, which status() then says.
  template <typename Function>
  Function* Find(const char* name) {
    return reinterpret_cast<Function*>(FindSymbol(name));
  }

  const absl::Status& status() const { return status_; }

 private:
  void* FindSymbol(const char* name);

  void* handle_ = nullptr;
  absl::Status status_;
};

}  // namespace chorus::cuda

// In a struct that starts with `SharedLibrary library`: a member with the name and the type that
// the library's header declares.
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration
#define CHORUS_LIBRARY_FUNCTION(name) decltype(::name)* name = library.Find<decltype(::name)>(#name)
