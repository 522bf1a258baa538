// Describes a job for OUTPUT.run.json, and a run of it for the journal.
#pragma once

#include "batch/job_facts.h"
#include "batch/journal/records.h"
#include "data/input/input_files.h"
#include "util/exit_code.h"

namespace chorus {

// `column` is the prompt column of the first valid row.
Json MakeRunRecord(const JobFacts& job, const InputFiles& input, const std::string& column,
                   const Totals& totals, ExitCode code);

journal::Run DescribeRun(const JobFacts& job, int max_new_tokens);

}  // namespace chorus
