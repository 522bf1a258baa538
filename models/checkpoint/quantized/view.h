// Shows each quantised matrix of a checkpoint as one tensor, under its usual name.
#pragma once

#include <memory>

#include "models/checkpoint/tensor_files.h"
#include "models/config/quantization.h"

namespace chorus {

// Names() leaves out the tensors that matrices are made of, and the scales of activations and
// caches, which chorus works out for itself. Other tensors are shown as they are.
std::unique_ptr<Checkpoint> WithQuantizedMatrices(std::unique_ptr<TensorFiles> files,
                                                  std::shared_ptr<const QuantizationConfig> config);

}  // namespace chorus
