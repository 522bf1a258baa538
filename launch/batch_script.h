// Finds the Slurm script that came with this program.
#pragma once

#include <filesystem>
#include <optional>

namespace chorus::plan {

// Looks in the installation, package or checkout. None if the program was copied elsewhere.
std::optional<std::filesystem::path> FindBatchScript();

}  // namespace chorus::plan
