// What a job says about itself: the opening lines, the closing summary and OUTPUT.run.json.
#pragma once

#include "launch/exit_code.h"
#include "launch/input/input_files.h"
#include "launch/input/prompt_builder.h"
#include "launch/job/replica.h"
#include "launch/journal/records.h"
#include "launch/totals.h"

namespace chorus {

struct JobFacts {
  const Options& options;
  const ModelFolder& folder;
  const ModelConfig& config;
  const Replica& replica;
};

// These come before the weights are loaded, so that a wrong column or setting shows at once.
void PrintOpening(const JobFacts& job, Console& console);
void PrintPrompt(const InputRow& row, const Prompt& prompt, const Tokenizer& tokenizer,
                 Console& console);
void PrintLoaded(const JobFacts& job, double seconds, Console& console);
void PrintResumed(const Totals& totals, size_t partial_rows, Console& console);
void PrintSummary(const Options& options, const Totals& totals, Console& console);

// `column` is the one that the first good row has its prompt in.
Json MakeRunRecord(const JobFacts& job, const InputFiles& input, const std::string& column,
                   const Totals& totals, ExitCode code);
// The settings that every run of a job must share.
Json SettingsFingerprint(const JobFacts& job);
journal::Run DescribeRun(const JobFacts& job, const TextTools& text, int max_new_tokens);

}  // namespace chorus
