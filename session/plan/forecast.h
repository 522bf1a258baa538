// Foretells a layout's memory and speed, by setting a job's own model, cache and executor up on a
// back end that only counts.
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
  double seconds_per_token;  // of one row among the others
};

struct Forecast {
  ParallelSizes sizes;
  int replicas = 1;
  std::vector<RankMemory> ranks;  // the fullest of each stage
  int64_t cache_tokens = 0;       // of a replica
  int64_t rows = 0;               // that a replica runs at once
  std::optional<Roofline> roofline;
  std::vector<std::string> notices;  // that the job would give

  const RankMemory& fullest() const;
};

// A layout that does not hold one row gives the error that its job would.
absl::StatusOr<Forecast> ForecastLayout(const PlannedSession& options, const ModelConfig& config,
                                        const Hardware& hardware, const Workload& workload,
                                        const ParallelSizes& sizes);

}  // namespace chorus::plan
