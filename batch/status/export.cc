#include "batch/status/export.h"

#include "batch/journal/fingerprints.h"
#include "batch/journal/task_source.h"
#include "batch/settings.h"
#include "data/output/columns.h"
#include "data/output/dataset_card.h"
#include "data/output/result_formatter.h"
#include "tasks/earlier_job.h"
#include "tasks/generate/generation_runner.h"
#include "tasks/generate/saved_tokens.h"
#include "tasks/results.h"
#include "tasks/scoring/settings.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// Rebuilds from the journal the options that decide the job's rows and their keys.
absl::StatusOr<JobOptions> OptionsOf(const journal::Reader& journal) {
  const Json& settings = journal.identity().fingerprint["settings"];
  const std::optional<journal::Run>& last_run = journal.contents().last_run;
  const journal::Run run = last_run.value_or(journal::Run());
  JobOptions options;
  options.kind = journal.identity().kind();
  options.input = {.prompts = {run.prompts().begin(), run.prompts().end()},
                   .path = last_run ? run.input_path() : "-",
                   .subset = run.subset(),
                   .split = run.split(),
                   .format = static_cast<FileFormat>(run.input_format()),
                   .encoding = run.encoding(),
                   .wanted_columns = {run.wanted_columns().begin(), run.wanted_columns().end()},
                   .commit = journal.identity().pins.dataset_commit,
                   .may_have_samples = !IsScoring(options.kind),
                   .may_be_openai_batch = options.kind == wire::kOpenAi};
  try {
    options.output = {.column = settings.at("output_column"),
                      .timings = settings.at("return_timings")};
    options.response = {.token_ids = settings.at("return_token_ids"),
                        .keep_special_tokens = settings.at("keep_special_tokens"),
                        .split_reasoning = FindMember(settings, "split_reasoning") != nullptr,
                        .trim = settings.value("trim", false)};
    if (IsScoring(options.kind)) {
      ApplyScoringSettings(settings, options);
    } else {
      options.sampling = {.n = settings.at("n").get<int>(),
                          .return_log_probs = settings.at("return_log_probs").get<bool>(),
                          .skip_prompt_log_probs = settings.at("skip_prompt_log_probs").get<bool>(),
                          .top_n_logprobs = settings.at("top_n_logprobs").get<int>(),
                          .column = settings.value("sampling_column", "")};
      ApplyReplySettings(settings, options);
    }
    return options;
  } catch (const Json::exception& error) {
    return Invalid("the journal's settings are damaged: ", error.what());
  }
}

Json DeclaredColumnsOf(const Json& record) {
  const Json* settings = FindMember(record, "settings");
  const Json* column = settings != nullptr ? FindMember(*settings, "output_column") : nullptr;
  if (column == nullptr || !column->is_string()) return Json::object();
  TaskOptions tasks;
  ApplyReplySettings(*settings, tasks);
  return DeclaredColumns({.column = *column}, tasks);
}

absl::StatusOr<RowReader> ReopenInput(const journal::Reader& journal, const JobOptions& options,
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
  const std::string file = journal.contents().last_run.value_or(journal::Run()).tokenizer_file();
  ASSIGN_OR_RETURN(const std::string digest, journal::DigestTokenizer(IdentifyTokenizer(file)));
  if (journal.identity().fingerprint.value("tokenizer", Json()) != digest)
    return Invalid(file, " has changed");
  return Tokenizer::Load(file);
}

// Writes the unfinished rows in output order.
class UnfinishedRows {
 public:
  UnfinishedRows(const journal::Reader& journal, const JobOptions& options, Console& console)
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
    const auto row = std::make_shared<InputRow>();
    row->index = progress.key.index;
    return journal::PendingTask{progress.key, row, options_.sampling.n.value_or(1), &progress};
  }

  // An `interrupted` result, with any tokens that the journal has saved for the row.
  wire::Result Interrupted(const journal::PendingTask& task) const {
    std::optional<SavedGeneration> saved;
    if (task.progress != nullptr && tokenizer_ != nullptr)
      saved = UnpackGeneration(task.progress->bytes);
    if (!saved) return StartResult(*task.row, FinishReason::kInterrupted, "", {});

    SamplingSettings sampling = options_.sampling;
    if (const Json own = OwnSampling(*task.row, sampling); !own.is_null())
      ApplyRowSampling(own, sampling).IgnoreError();
    const StopRules decoding{.keep_special_tokens = options_.response.keep_special_tokens,
                             .continues_text = saved->ending.continues_text};
    const ReplyFormat format = ReplyFormat::ThinkingOnly(tokenizer_.get());
    const PreparedRow row{
        .prompt = {.ids = std::move(saved->prompt_ids)},
        .reply = {.format = options_.response.split_reasoning ? &format : nullptr,
                  .prefix = std::string(saved->ending.opens_thinking ? kThinkingTags[0].start : ""),
                  .splits_reasoning = true},
        .settings = RowSettings{.logprobs = LogprobLists(sampling), .stop = decoding}};
    Completion& so_far = saved->completion;
    so_far.text =
        tokenizer_->Decode(so_far.tokens, !decoding.keep_special_tokens, decoding.continues_text);
    return MakeGenerationResult(row, std::move(so_far), options_);
  }

  std::string Format(const journal::PendingTask& task) const {
    const ResultFormatter formatter({options_, options_.output, tokenizer_.get()});
    wire::Result result = Interrupted(task);
    result.set_index(task.key.index);
    result.set_sample(task.key.sample);
    return formatter.Format(formatter.Echo(*task.row, options_.kind, task.samples), result);
  }

  const JobOptions& options_;
  const std::map<int64_t, journal::RowProgress>& partial_;
  std::map<int64_t, journal::RowProgress>::const_iterator next_partial_;  // if tasks_ is empty
  std::optional<RowReader> reader_;
  std::optional<journal::TaskSource> tasks_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::optional<journal::PendingTask> next_;
};

}  // namespace

absl::Status ExportJournal(const journal::Reader& journal, RowWriter& writer, Console& console) {
  ASSIGN_OR_RETURN(const JobOptions options, OptionsOf(journal));
  UnfinishedRows unfinished(journal, options, console);
  if (options.kind == wire::kOpenAi) writer.JoinChoices();
  RETURN_IF_ERROR(journal.VisitRows([&](const journal::FinishedRow& row) {
    RETURN_IF_ERROR(unfinished.WriteBefore(row.key.place, writer));
    return writer.Write(row.text);
  }));
  RETURN_IF_ERROR(unfinished.WriteBefore(INT64_MAX, writer));
  console.ClearProgress();
  const journal::Run run = journal.contents().last_run.value_or(journal::Run());
  return writer.Complete({.own_columns = OutputColumns(options.output, options),
                          .schemas = {run.schemas().begin(), run.schemas().end()},
                          .has_prompt_flags = !options.input.prompts.empty(),
                          .part = {options.input.subset, options.input.split},
                          .declared = DeclaredColumns(options.output, options)});
}

absl::Status ExportFinishedOutput(const OutputFiles& files, const Json& record, RowWriter& writer,
                                  Console& console) {
  TableFacts facts{.part = PartOfJob(record), .declared = DeclaredColumnsOf(record)};
  if (files.is_plain_lines()) {
    RETURN_IF_ERROR(VisitLines(files.output, [&](std::string_view line) {
      // The table writer assumes valid JSON objects, and a user may have edited the file.
      if (writer.makes_table() && !ParseJson(line).value_or(Json()).is_object())
        return Invalid(files.name, " has a line that is no JSON object: ", Abbreviate(line, 120));
      return writer.Write(line);
    }));
    return writer.Complete(facts);
  }
  ASSIGN_OR_RETURN(RowReader reader, RowReader::Open(OutputAsInput(files.output), console));
  while (!reader.done()) {
    ASSIGN_OR_RETURN(const std::optional<InputRow> row, reader.Next(std::chrono::milliseconds(0)));
    if (!row) continue;
    RETURN_IF_ERROR(Annotate(row->error, row->origin));
    RETURN_IF_ERROR(writer.Write(row->text + "\n"));
  }
  facts.schemas = reader.schemas();
  return writer.Complete(facts);
}

}  // namespace chorus
