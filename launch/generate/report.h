// What a job says about itself: the opening lines, the closing summary and OUTPUT.run.json.
#pragma once

#include "launch/exit_code.h"
#include "launch/generate/row_loop.h"

namespace chorus {

// The format of OUTPUT.run.json. Keys may be added without a new version, and never changed.
inline constexpr int kRunRecordVersion = 1;

struct JobFacts {
  const Options& options;
  const ModelFolder& folder;
  const ModelConfig& config;
  const Replica& replica;
};

// Before the weights are loaded, so that a wrong column or setting shows at once.
void PrintOpening(const JobFacts& job, const LeadParts& parts, Console& console);
void PrintLoaded(const JobFacts& job, double seconds, Console& console);
void PrintSummary(const Options& options, const Totals& totals, Console& console);

absl::Status WriteRunRecord(const JobFacts& job, const Totals& totals, ExitCode code);

}  // namespace chorus
