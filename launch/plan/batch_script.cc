#include "launch/plan/batch_script.h"

#include "util/file.h"

namespace chorus::plan {

std::optional<std::filesystem::path> FindBatchScript() {
  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return std::nullopt;
  // A checkout has the program in build/PRESET/.
  for (const char* folder : {CHORUS_DATA_FROM_PROGRAM, "../.."}) {
    std::filesystem::path script =
        (program.parent_path() / folder / "slurm/generate-srun.sbatch").lexically_normal();
    if (PathExists(script)) return script;
  }
  return std::nullopt;
}

}  // namespace chorus::plan
