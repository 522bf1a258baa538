// Turns the standard library's exceptions into the errors that the rest of chorus returns.
#pragma once

#include <exception>

#include "absl/status/status.h"

namespace chorus {

// `work` returns a Status or a StatusOr. It throws only when memory or threads run out.
template <typename Work>
auto Catching(const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::exception& error) {
    return absl::ResourceExhaustedError(error.what());
  }
}

}  // namespace chorus
