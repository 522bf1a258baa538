// Predicts a layout's memory and speed, by loading a real Session on a back end that only counts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/model_config.h"
#include "session/plan/hardware.h"

namespace chorus::plan {

// The lengths of a typical row.
struct Workload {
  int prompt_tokens;
  int new_tokens;

  int tokens() const { return prompt_tokens + new_tokens; }
};

struct RankMemory {
  int rank = 0;
  int64_t weight_bytes = 0;  // of matrices; the few vectors count as buffers
  int64_t buffer_bytes = 0;
  int64_t cache_bytes = 0;  // recurrent states and block tables too
  int64_t nccl_bytes = 0;

  int64_t total_bytes() const { return weight_bytes + buffer_bytes + cache_bytes + nccl_bytes; }
};

struct Roofline {
  double tokens_per_second;  // generated, by all replicas
  double seconds_per_token;  // the latency of one row in a full batch
};

struct Forecast {
  ParallelSizes sizes;
  int replicas = 1;
  std::vector<RankMemory> ranks;  // for each stage, the rank that uses the most memory
  int64_t cache_tokens = 0;       // of a replica, in rows that are within every window
  int64_t rows = 0;               // how many a replica runs at once
  std::optional<Roofline> roofline;
  std::vector<std::string> notices;  // those that the real job would print

  const RankMemory& fullest() const;
};

// A layout that does not hold one row gives the error that its job would.
absl::StatusOr<Forecast> ForecastLayout(const PlannedSession& options, const ModelConfig& config,
                                        const Hardware& hardware, const Workload& workload,
                                        const ParallelSizes& sizes);

}  // namespace chorus::plan
