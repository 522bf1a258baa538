// The settings of NCCL that chorus changes from NVIDIA's defaults.
#pragma once

namespace chorus::cuda {

// Puts them into the environment, except those that the user has set there or in one of NCCL's
// files. Call it before NCCL first reads its settings.
void SetNcclDefaults();

}  // namespace chorus::cuda
