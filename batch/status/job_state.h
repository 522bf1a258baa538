// What chorus status says of a job, for people and for scripts.
#pragma once

#include <optional>
#include <string>

#include "batch/totals.h"
#include "util/exit_code.h"
#include "util/json.h"

namespace chorus {

struct JobState {
  std::string name;    // finished, running, stopped or failed
  std::string reason;  // why it ended, or which process runs it
  ExitCode code = kExitStopped;
  ExitCode own_code = kExitStopped;  // a finished job's exit code, ignoring its upload
  std::optional<Totals> totals;      // none before it has a journal
  int64_t all_rows = 0;              // 0 if unknown
  int64_t partial_rows = 0;
  int64_t partial_tokens = 0;
  int max_new_tokens = 0;
  std::optional<int64_t> earlier_rows;  // rows in an older output that this job will replace
  Json upload;
};

std::string StateAsText(const JobState& job, const std::string& output);
Json StateAsJson(const JobState& job);

}  // namespace chorus
