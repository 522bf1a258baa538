// What a job has found out by the time that its model's config is read.
#pragma once

#include "batch/options.h"
#include "session/setup.h"

namespace chorus {

struct JobFacts {
  int ranks() const {
    return options.engine.parallel.tensor * options.engine.parallel.pipeline * setup.replicas();
  }
  bool sequence_parallel() const {
    return options.engine.sequence_parallel && options.engine.parallel.tensor > 1;
  }
  // Whether an output row is its input row with our columns added.
  bool adds_columns() const { return kind != wire::kOpenAi && !options.response.transcript; }

  const JobOptions& options;
  const SessionSetup& setup;
  TaskKind kind;              // options.kind, or kOpenAi if the input is an OpenAI batch
  bool for_terminal = false;  // scores are shown to a person, and not as JSON
};

}  // namespace chorus
