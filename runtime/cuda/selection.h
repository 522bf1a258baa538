// The kernels that a back end has been told to use since its last Reserve.
#pragma once

#include <functional>

#include "runtime/cuda/candidates.h"

namespace chorus::cuda {

struct Selection {
  void NoteUse(Kernel kernel) const {
    if (on_use) on_use(kernel);
  }

  KernelChoices choices;
  std::function<void(Kernel)> on_use;  // see CudaOptions
  // Ops run one after another, so all candidates and the expansion of latents share this memory.
  std::span<std::byte> scratch;
};

}  // namespace chorus::cuda
