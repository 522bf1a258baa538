// chorus status: shows how far the job of an output is, and exports its rows so far.
#pragma once

#include <string>

#include "util/console.h"
#include "util/exit_code.h"

namespace chorus {

struct StatusOptions {
  std::string output;  // of the job
  std::string export_path;
  bool overwrite = false;
  bool json = false;
};

// Returns the exit code of the job that it inspects.
ExitCode ShowStatus(const StatusOptions& options, Console& console);

}  // namespace chorus
