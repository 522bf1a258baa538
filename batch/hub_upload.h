// --push-to-hub: adds the split of a dataset folder to a repository.
#pragma once

#include "batch/options.h"
#include "data/output/hf_command.h"
#include "util/console.h"
#include "util/exit_code.h"

namespace chorus {

// Call before the job starts: refuses a dataset folder or upload that would fail at the job's end.
absl::Status CheckUpload(const JobOptions& options);

// Uploads a finished job's output, unless OUTPUT.run.json says that this has been done.
ExitCode Upload(const JobOptions& options, Console& console, UploadTick tick);

// The member "push_to_hub" of OUTPUT.run.json. `state` is pending, failed or done.
inline Json UploadRecord(const std::string& repo, std::string_view state) {
  return {{"repo", repo}, {"state", state}};
}

}  // namespace chorus
