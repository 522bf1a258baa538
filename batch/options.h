// All that an offline job is asked to do.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "batch/flags.h"
#include "coordinator/options.h"
#include "data/options.h"
#include "session/options.h"
#include "tasks/options.h"

namespace chorus {

struct TraceOptions {
  std::string path;
  std::optional<int64_t> limit;  // the most spans that each rank records
};

struct JobOptions : SessionOptions, TaskOptions {
  TaskKind kind = wire::kGenerate;  // rows of an OpenAI batch are kOpenAi instead
  InputOptions input;
  OutputOptions output;
  CoordinatorOptions coordinator;
  TraceOptions trace;
  std::string html_path;
  bool warm_up = false;
  std::optional<double> time_limit;       // in seconds
  std::vector<std::string> config_paths;  // kept so that no output overwrites them
  JobFlags flags;
};

}  // namespace chorus
