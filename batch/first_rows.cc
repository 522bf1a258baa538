#include "batch/first_rows.h"

#include <set>

#include "absl/strings/str_join.h"
#include "batch/summary.h"
#include "data/output/columns.h"
#include "session/describe.h"
#include "tasks/earlier_job.h"
#include "tasks/generate/row_preparer.h"
#include "tasks/scoring/score.h"
#include "tasks/scoring/scored_part.h"
#include "tasks/scoring/scoring_preparer.h"
#include "tasks/scoring/settings.h"
#include "util/display.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr int64_t kRowsExamined = 100;

void PrintSampling(const JobFacts& job, const Row& input, const PreparedRow& row,
                   Console& console) {
  const SamplingSettings& flags = job.options.sampling;
  const bool chat = row.prompt.chat;
  if (job.kind == wire::kOpenAi) {
    return console.Line(absl::StrCat("sampling  as each request says; for number ", input.index,
                                     ": ", DescribeSettings(*row.settings)));
  }
  console.Line(
      absl::StrCat("sampling  ", chat ? "chats: " : "plain prompts: ",
                   DescribeSettings(*SettleRow(flags, chat, job.options, job.setup.config)),
                   flags.n > 1 ? absl::StrCat(", ", *flags.n, " samples a row") : "",
                   !OwnSampling(input, flags).is_null() ? "; rows have their own settings too"
                   : FindMember(input.columns, "sampling") != nullptr
                       ? "; not used: sampling (see --sampling-column)"
                       : ""));
}

void NoteIdleOutputFlags(const JobFacts& job, Console& console) {
  const JobOptions& options = job.options;
  const OutputOptions& output = options.output;
  const bool adds_keys = options.response.token_ids || output.timings ||
                         output.column != OutputOptions().column ||
                         LogprobLists(options.sampling).generated;
  if (output.path.empty() && (adds_keys || options.response.split_reasoning ||
                              options.response.messages || options.response.routed_experts)) {
    console.Notice(
        "ids, log-probabilities, timings and columns are only in JSON rows; give an OUTPUT, or "
        "--output -");
  }
  if (job.kind == wire::kOpenAi) {
    console.Notice(absl::StrCat("the input is an OpenAI batch; ", job.setup.folder.name,
                                " answers every request, whatever its body.model"));
    if (adds_keys || options.flags.declared.at("--parse-json").given.is_boolean() ||
        options.flags.declared.at("--parse-tool-calls").given.is_boolean())
      console.Notice(
          "the flags for ids, log-probabilities, timings and columns have no effect on a batch");
  }
}

// `tools` is a column, so these are easily put beside it.
void NoteMisplacedSettings(const RowPreview& preview, Console& console) {
  for (const char* name : {"response_format", "structured_outputs", "json_schema", "tool_choice"}) {
    const auto has_it = [&](const Row& row) { return FindMember(row.columns, name) != nullptr; };
    if (std::ranges::any_of(preview, has_it))
      console.Notice(absl::StrCat("the column ", name,
                                  " has no effect; as a setting, it belongs in a row's sampling"));
  }
}

absl::StatusOr<FirstRows> OpenGeneration(const JobFacts& job, const TaskTools& tools,
                                         const RowPreview& preview) {
  if (job.kind == wire::kOpenAi && (job.options.prompt.user_turn || job.options.response.messages))
    return Invalid("the input is an OpenAI batch, which takes no --user-turn or --return-messages");
  const RowPreparer preparer(tools);
  RETURN_IF_ERROR(preparer.CheckFlags(preview));
  PrintOpening(job.options, job.setup, tools.console);

  // Print the first valid prompt, and the sampling settings once each for chats and plain prompts.
  const RowPacker packer(job.options.kind, tools);
  FirstRows first;
  std::set<bool> kinds_shown;
  for (const Row& input : preview) {
    if (!kinds_shown.empty() && input.index >= kRowsExamined) break;
    const wire::Row packed = packer.Pack(input);
    const absl::StatusOr<PreparedRow> row = preparer.Prepare(job.kind, packed);
    if (!row.ok() || !row->settings) continue;
    first.max_new_tokens = std::max(first.max_new_tokens, row->settings->max_new_tokens);
    if (kinds_shown.empty()) {
      first.column = row->prompt.column;
      PrintPrompt(input, UnpackRow(packed), row->prompt, *tools.text.tokenizer, tools.console);
    }
    if (kinds_shown.insert(row->prompt.chat).second) PrintSampling(job, input, *row, tools.console);
  }
  NoteIdleOutputFlags(job, tools.console);
  NoteMisplacedSettings(preview, tools.console);
  return first;
}

std::string DescribeScoring(const JobFacts& job, const Row& row, bool chat) {
  const ScoringOptions& scoring = job.options.scoring;
  if (job.kind == wire::kDecide) return "scoring   the label of each option, after each question";
  if (job.kind == wire::kScore)
    return "scoring   " + DescribeScored(row, chat, job.options, job.setup.config);
  const std::vector<TokenId> ends = BranchEnds(job.options, job.setup.config);
  return absl::StrCat("branches  ", scoring.branches, ", of up to ",
                      Counted(scoring.depth, "token"), ", ",
                      ends.empty() ? "no end ids" : "end ids " + absl::StrJoin(ends, " "));
}

absl::StatusOr<FirstRows> OpenScoring(const JobFacts& job, const TaskTools& tools,
                                      const RowPreview& preview) {
  ScoringPreparer preparer(tools);
  RETURN_IF_ERROR(preparer.CheckFlags(job.kind, preview));
  PrintOpening(job.options, job.setup, tools.console);
  const JobOptions& options = job.options;
  const bool hides_lists = job.kind == wire::kLookahead && AlternativesShown(job.kind, options) > 0;
  if (job.for_terminal && (options.response.token_ids || options.output.timings || hides_lists)) {
    tools.console.Notice(
        "ids, timings and top_logprobs are only in JSON rows; give an OUTPUT, or --output -");
  }
  FirstRows first{.have_choices = StartsWithChoices(preview, options.scoring)};
  const RowPacker packer(job.kind, tools);
  for (const Row& row : preview) {
    const wire::Row packed = packer.Pack(row);
    const PreparedWork work = preparer.Prepare(job.kind, packed);
    // The template hit a resource limit, and would do so again for each further row.
    if (absl::IsResourceExhausted(work.status())) break;
    if (!work.ok()) continue;
    PrintPrompt(row, UnpackRow(packed), (*work)->prompt, *tools.text.tokenizer, tools.console);
    tools.console.Line(DescribeScoring(job, row, (*work)->prompt.chat));
    first.column = (*work)->prompt.column;
    break;
  }
  return first;
}

}  // namespace

absl::StatusOr<FirstRows> CheckFirstRows(const JobFacts& job, const TaskTools& tools,
                                         const RowPreview& preview) {
  RETURN_IF_ERROR(tools.prompts.CheckFlags(preview));
  if (job.adds_columns()) {
    const std::vector<std::string> own = OutputColumns(job.options.output, job.options);
    for (const Row& row : preview)
      RETURN_IF_ERROR(Annotate(CheckColumnClash(row, own), row.origin));
  }
  return (IsScoring(job.kind) ? OpenScoring : OpenGeneration)(job, tools, preview);
}

std::optional<int> LogprobsAskedByRows(const RowPreview& preview, const SamplingSettings& flags) {
  std::optional<int> most;
  for (const Row& row : preview) {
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
