// The trial results for one kind of GPU, and the file that caches them between jobs.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "runtime/cuda/gpus.h"
#include "session/tuning/trial.h"
#include "util/json.h"

namespace chorus::tuning {

using KernelTimes = std::map<cuda::Kernel, double>;  // seconds of one call

// The fastest kernel if it beats the portable one by 5%, and else the portable one.
cuda::Kernel Fastest(const KernelTimes& times);

// The results for one op shape.
struct OpResults {
  // A kernel that was rejected at one size wins at none.
  cuda::Kernel WinnerAt(int64_t size) const;
  // "portable at 1 to 8, cublaslt-2 at 16 tokens"
  std::string DescribeWinners() const;

  std::string unit;
  std::map<int64_t, KernelTimes> by_size;
  std::map<cuda::Kernel, std::string> rejections;
};

// By ResultsKey.
using Results = std::map<std::string, OpResults>;

// The shape in words. For attention, it includes the KV cache's block size if that is unusual.
std::string ResultsKey(const cuda::OpShape& shape, int block_size);

// A digest of all that the results depend on besides the shapes: the kind of GPU, the driver, the
// libraries and this build.
absl::StatusOr<std::string> IdentifyMachine(const cuda::Gpu& gpu);

// In the user's cache folder.
absl::StatusOr<std::filesystem::path> ResultsFile(const std::string& identity);
// What is missing or unreadable is left out, and so gets its trial again.
Results ReadResults(const std::filesystem::path& file);
// Merges in the results that another job has saved meanwhile.
absl::Status SaveResults(Results results, const std::filesystem::path& file);

}  // namespace chorus::tuning
