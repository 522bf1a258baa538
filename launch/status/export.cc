#include "launch/status/export.h"

#include "launch/generate/result_format.h"
#include "launch/input/earlier_job.h"
#include "launch/input/openai_request.h"
#include "launch/journal/fingerprints.h"
#include "launch/journal/generation.h"
#include "launch/journal/task_source.h"
#include "launch/scoring/scoring_row.h"
#include "launch/scoring/settings.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// The flags that decide which rows the job has, and which keys.
absl::StatusOr<Options> OptionsOf(const journal::Reader& journal) {
  const Json& settings = journal.identity().fingerprint["settings"];
  const journal::Run run = journal.contents().last_run.value_or(journal::Run{.input_path = "-"});
  try {
    Options options{
        .command = journal.identity().command(),
        .input = {.prompts = run.prompts,
                  .path = run.input_path,
                  .subset = run.subset,
                  .split = run.split,
                  .format = run.input_format,
                  .encoding = run.encoding,
                  .wanted_columns = run.wanted_columns,
                  .commit = journal.identity().pins.dataset_commit,
                  .may_be_openai_batch = journal.identity().is_openai_batch(),
                  .openai_batch = journal.identity().is_openai_batch()},
        .output = {.column = settings.at("output_column"),
                   .token_ids = settings.at("return_token_ids"),
                   .timings = settings.at("return_timings"),
                   .keep_special_tokens = settings.at("keep_special_tokens"),
                   .trim = settings.value("trim", false),
                   .split_reasoning = FindMember(settings, "split_reasoning") != nullptr}};
    if (IsScoring(options.command)) {
      ApplyScoringSettings(settings, options);
    } else {
      options.sampling = {.n = settings.at("n").get<int>(),
                          .return_log_probs = settings.at("return_log_probs").get<bool>(),
                          .skip_prompt_log_probs = settings.at("skip_prompt_log_probs").get<bool>(),
                          .top_n_logprobs = settings.at("top_n_logprobs").get<int>(),
                          .column = settings.value("sampling_column", "")};
    }

    return options;
  } catch (const Json::exception& error) {
    return Invalid("the journal's settings are damaged: ", error.what());
  }
}

absl::StatusOr<RowReader> ReopenInput(const journal::Reader& journal, const Options& options,
                                      Console& console) {
  if (options.input.path == "-") return Invalid("the input was a pipe");
  if (!RowReader::CanReopen(options.input)) return Invalid(options.input.path, " is a pipe");
  const InputMark& whole = journal.identity().input;
  const InputMark& known = whole.rows > 0 ? whole : journal.contents().furthest;
  ASSIGN_OR_RETURN(RowReader reader, RowReader::Open(options.input, console));
  ASSIGN_OR_RETURN(
      const journal::InputSurvey survey,
      journal::SurveyInput(reader, options.sampling, {known.rows, known.rows}, console));
  if (survey.checkpoint != known) return Invalid(options.input.path, " has changed");
  reader.Rewind(/*again=*/false);
  return reader;
}

absl::StatusOr<std::unique_ptr<Tokenizer>> ReloadTokenizer(const journal::Reader& journal) {
  const std::string file = journal.contents().last_run.value_or(journal::Run()).tokenizer_file;
  ASSIGN_OR_RETURN(const std::string digest, journal::DigestTokenizer(IdentifyTokenizer(file)));
  if (journal.identity().fingerprint.value("tokenizer", Json()) != digest)
    return Invalid(file, " has changed");
  return Tokenizer::Load(file);
}

// Gives the unfinished rows in order of place.
class UnfinishedRows {
 public:
  UnfinishedRows(const journal::Reader& journal, const Options& options, Console& console)
      : options_(options), partial_(journal.contents().partial), next_partial_(partial_.begin()) {
    if (absl::StatusOr<RowReader> reader = ReopenInput(journal, options, console); reader.ok()) {
      reader_ = *std::move(reader);
      tasks_.emplace(*reader_, options.sampling, journal.contents(), journal.identity().input.rows);
    } else {
      console.Notice(absl::StrCat(
          "rows that never started are left out, and interrupted ones lack their input, as ",
          reader.status().message()));
    }
    if (partial_.empty()) return;
    if (auto tokenizer = ReloadTokenizer(journal); tokenizer.ok()) {
      tokenizer_ = *std::move(tokenizer);
    } else {
      console.Notice(absl::StrCat("interrupted rows are left empty, for want of the tokenizer: ",
                                  tokenizer.status().message()));
    }
  }

  absl::Status WriteBefore(int64_t place, RowWriter& writer) {
    for (;; next_.reset()) {
      if (!next_) {
        ASSIGN_OR_RETURN(next_, Read());
      }
      if (!next_ || next_->key.place >= place) return absl::OkStatus();
      RETURN_IF_ERROR(writer.Write(Format(*next_)));
    }
  }

 private:
  absl::StatusOr<std::optional<journal::PendingTask>> Read() {
    if (tasks_) return tasks_->Next(std::chrono::milliseconds(0));
    if (next_partial_ == partial_.end()) return std::nullopt;
    const journal::RowProgress& progress = (next_partial_++)->second;
    return journal::PendingTask{
        progress.key, std::make_shared<const InputRow>(InputRow{.index = progress.key.index}),
        &progress};
  }

  std::string Format(const journal::PendingTask& task) const {
    if (IsScoring(options_.command))
      return FormatScoringRow(*task.row, {.reason = FinishReason::kInterrupted}, options_);
    PreparedRow row{.input = *task.row};
    if (options_.input.openai_batch)
      row.samples = CountOpenAiChoices(row.input.columns).value_or(*options_.sampling.n);
    Completion completion{.reason = FinishReason::kInterrupted};
    std::optional<journal::SavedGeneration> saved;
    if (task.progress != nullptr && tokenizer_ != nullptr)
      saved = journal::UnpackGeneration(task.progress->bytes);
    if (saved) {
      SamplingSettings sampling = options_.sampling;
      if (const Json own = OwnSampling(row.input, sampling); !own.is_null())
        ApplyRowSampling(own, sampling).IgnoreError();
      const StopRules decoding{.keep_special_tokens = options_.output.keep_special_tokens,
                               .continues_text = saved->ending.continues_text};
      row.settings = RowSettings{.logprobs = LogprobLists(sampling), .stop = decoding};
      row.prompt.ids = std::move(saved->prompt_ids);
      row.opens_thinking = saved->ending.opens_thinking;
      row.prompt.ids.resize(std::max(saved->prompt_tokens, 0));
      completion = std::move(saved->completion);
      completion.text = tokenizer_->Decode(completion.tokens, !decoding.keep_special_tokens,
                                           decoding.continues_text);
    }
    return FormatJsonRow(row, task.key.sample, completion, options_, tokenizer_.get());
  }

  const Options& options_;
  const std::map<int64_t, journal::RowProgress>& partial_;
  std::map<int64_t, journal::RowProgress>::const_iterator next_partial_;  // used without the input
  std::optional<RowReader> reader_;
  std::optional<journal::TaskSource> tasks_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::optional<journal::PendingTask> next_;
};

}  // namespace

absl::Status ExportJournal(const journal::Reader& journal, RowWriter& writer, Console& console) {
  ASSIGN_OR_RETURN(const Options options, OptionsOf(journal));
  UnfinishedRows unfinished(journal, options, console);
  if (options.input.openai_batch) writer.JoinChoices();
  RETURN_IF_ERROR(journal.VisitRows([&](const journal::FinishedRow& row) {
    RETURN_IF_ERROR(unfinished.WriteBefore(row.key.place, writer));
    return writer.Write(row.text);
  }));
  RETURN_IF_ERROR(unfinished.WriteBefore(INT64_MAX, writer));
  console.ClearProgress();
  return writer.Complete({OutputColumns(options.output),
                          journal.contents().last_run.value_or(journal::Run()).schemas,
                          !options.input.prompts.empty(),
                          "",
                          {options.input.subset, options.input.split}});
}

absl::Status ExportFinishedOutput(const OutputFiles& files, const DatasetPart& part,
                                  RowWriter& writer, Console& console) {
  if (files.is_plain_lines()) {
    RETURN_IF_ERROR(VisitLines(files.output, [&](std::string_view line) {
      // A table is made on trust, and the file may have been edited.
      if (writer.makes_table() && !ParseJson(line).value_or(Json()).is_object())
        return Invalid(files.name, " has a line that is no JSON object: ", Abbreviate(line, 120));
      return writer.Write(line);
    }));
    return writer.Complete({.part = part});
  }
  ASSIGN_OR_RETURN(RowReader reader, RowReader::Open(OutputAsInput(files.output), console));
  while (!reader.done()) {
    ASSIGN_OR_RETURN(const std::optional<InputRow> row, reader.Next(std::chrono::milliseconds(0)));
    if (!row) continue;
    RETURN_IF_ERROR(Annotate(row->error, row->place));
    RETURN_IF_ERROR(writer.Write(row->text + "\n"));
  }
  return writer.Complete({.schemas = reader.schemas(), .part = part});
}

}  // namespace chorus
