// What a job says about itself on the console, as it starts and when it ends.
#pragma once

#include "batch/job_facts.h"
#include "batch/totals.h"
#include "tasks/prompts/prompt_builder.h"

namespace chorus {

// It runs before the weights load, so that mistakes show at once.
// `read` has only the columns of `row` that its task uses.
void PrintPrompt(const Row& row, const Row& read, const Prompt& prompt, const Tokenizer& tokenizer,
                 Console& console);
void PrintResumed(const Totals& totals, size_t partial_rows, Console& console);
void PrintSummary(const JobOptions& options, const Totals& totals, Console& console);

}  // namespace chorus
