// Describes this machine in a few words for each of its parts.
#pragma once

#include <string>

#include "parallel/world.h"
#include "runtime/cuda/gpus.h"

namespace chorus::doctor {

std::string HostName();

// The CPU's model name and instruction sets.
std::string DescribeCpu();

// How many ranks there are. Without a launcher, where the MPI module is.
std::string DescribeMpi(World& world);

std::string DescribeGpu(const cuda::Gpu& gpu);

}  // namespace chorus::doctor
