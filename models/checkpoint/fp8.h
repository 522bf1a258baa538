// Shows the FP8 matrices of a checkpoint as fp32 ones, each value multiplied by its scale.
#pragma once

#include <memory>

#include "models/checkpoint/fp8_format.h"
#include "models/checkpoint/tensor_files.h"

namespace chorus {

// Names() leaves out the matrices' scales, and those of activations and caches, which chorus
// doesn't quantise. Other tensors are shown as they are.
std::unique_ptr<Checkpoint> WidenFp8(std::unique_ptr<TensorFiles> files, Fp8Format format);

}  // namespace chorus
