// All that an offline job is asked to do.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "batch/flags.h"
#include "data/options.h"
#include "session/options.h"
#include "tasks/options.h"

namespace chorus {

struct CoordinatorOptions {
  bool forced = false;  // also with one replica
  std::string host;
  std::optional<int> port;
  double heartbeat_timeout_seconds = 120;
};

struct TraceOptions {
  std::string path;
  std::optional<int64_t> limit;  // of each rank's spans
};

struct JobOptions : SessionOptions, TaskOptions {
  TaskKind kind = wire::kGenerate;  // of the rows that are no OpenAI requests
  InputOptions input;
  OutputOptions output;
  CoordinatorOptions coordinator;
  TraceOptions trace;
  std::string html_path;
  bool warm_up = false;
  std::optional<double> time_limit;       // in seconds
  std::vector<std::string> config_paths;  // which no file of the job may replace
  JobFlags flags;
};

}  // namespace chorus
