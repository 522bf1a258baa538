#include "launch/batch_script.h"

#include "util/file.h"
#include "util/own_files.h"

namespace chorus::plan {

std::optional<std::filesystem::path> FindBatchScript() {
  // A checkout has the program in build/PRESET/.
  for (const char* folder : {CHORUS_DATA_FROM_PROGRAM, "../.."}) {
    std::filesystem::path script =
        (OwnFile().parent_path() / folder / "slurm/generate-srun.sbatch").lexically_normal();
    if (PathExists(script)) return script;
  }
  return std::nullopt;
}

}  // namespace chorus::plan
