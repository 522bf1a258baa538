#include "launch/generate/opening.h"

#include <set>

#include "launch/generate/row_preparer.h"
#include "launch/input/earlier_job.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr int64_t kRowsExamined = 100;

void PrintSampling(const JobFacts& job, const PreparedRow& row, Console& console) {
  const SamplingSettings& flags = job.options.sampling;
  const bool chat = row.prompt.chat;
  if (job.options.input.openai_batch) {
    return console.Line(absl::StrCat("sampling  as each request says; for number ", row.input.index,
                                     ": ", DescribeSettings(*row.settings)));
  }
  console.Line(absl::StrCat("sampling  ", chat ? "chats: " : "plain prompts: ",
                            DescribeSettings(*SettleRow(flags, chat, job.options, job.config)),
                            flags.n > 1 ? absl::StrCat(", ", *flags.n, " samples a row") : "",
                            !OwnSampling(row.input, flags).is_null()
                                ? "; rows have their own settings too"
                            : FindMember(row.input.columns, "sampling") != nullptr
                                ? "; not used: sampling (see --sampling-column)"
                                : ""));
}

void NoteIdleOutputFlags(const JobFacts& job, Console& console) {
  const Options& options = job.options;
  const OutputOptions& output = options.output;
  const bool adds_keys = output.token_ids || output.timings ||
                         output.column != OutputOptions().column ||
                         LogprobLists(options.sampling).generated;
  if (output.path.empty() && (adds_keys || output.split_reasoning)) {
    console.Notice(
        "ids, log-probabilities, timings and columns are only in JSON rows; give an OUTPUT, or "
        "--output -");
  }
  if (options.input.openai_batch) {
    console.Notice(absl::StrCat("the input is an OpenAI batch; ", job.folder.name,
                                " answers every request, whatever its body.model"));
    if (adds_keys)
      console.Notice(
          "the flags for ids, log-probabilities, timings and columns have no effect on a batch");
  }
}

}  // namespace

absl::StatusOr<FirstRows> OpenGeneration(const JobFacts& job, const RowTools& tools,
                                         const std::deque<InputRow>& preview) {
  const RowPreparer preparer(job.options, job.config, tools.max_sequence_length, tools.prompts);
  RETURN_IF_ERROR(preparer.CheckFlags(preview));
  PrintOpening(job, tools.console);
  // The first good prompt, and the settings of each kind of prompt.
  FirstRows first;
  std::set<bool> kinds_shown;
  for (const InputRow& input : preview) {
    if (!kinds_shown.empty() && input.index >= kRowsExamined) break;
    const absl::StatusOr<PreparedRow> row = preparer.Prepare(input);
    if (!row.ok() || !row->settings) continue;
    first.max_new_tokens = std::max(first.max_new_tokens, row->settings->max_new_tokens);
    if (kinds_shown.empty()) {
      first.column = row->prompt.column;
      PrintPrompt(input, row->prompt, *tools.text.tokenizer, tools.console);
    }
    if (kinds_shown.insert(row->prompt.chat).second) PrintSampling(job, *row, tools.console);
  }
  NoteIdleOutputFlags(job, tools.console);
  return first;
}

std::optional<int> LogprobsAskedByRows(const std::deque<InputRow>& preview,
                                       const SamplingSettings& flags) {
  std::optional<int> most;
  for (const InputRow& row : preview) {
    const Json own = OwnSampling(row, flags);
    SamplingSettings asked;
    if (const Json* count = FindMember(own, "logprobs"))
      ApplyRowSampling({{"logprobs", *count}}, asked).IgnoreError();
    if (asked.return_log_probs == true) most = std::max(most, asked.top_n_logprobs);
  }
  return most;
}

void AllowLogprobs(int alternatives, SamplingSettings& flags) {
  if (!flags.return_log_probs) {
    flags.return_log_probs = true;
    flags.skip_prompt_log_probs = true;
  }
  if (!flags.top_n_logprobs) flags.top_n_logprobs = alternatives;
}

}  // namespace chorus
