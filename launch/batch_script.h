// Finds the Slurm script that came with this program.
#pragma once

#include <filesystem>
#include <optional>

namespace chorus::plan {

// That of the installation, package or checkout. None if the program was copied away from it.
std::optional<std::filesystem::path> FindBatchScript();

}  // namespace chorus::plan
