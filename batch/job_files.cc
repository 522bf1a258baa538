#include "batch/job_files.h"

#include <unistd.h>

#include <utility>

#include "absl/strings/match.h"
#include "batch/hub_upload.h"
#include "batch/side_file.h"
#include "data/output/columns.h"
#include "data/output/dataset_card.h"
#include "data/output/result_formatter.h"
#include "data/output/terminal_view.h"
#include "data/tables/tables.h"
#include "hub/hub.h"
#include "util/display.h"
#include "util/status.h"

namespace chorus {
namespace {

// A shell expands an unquoted glob that matches two shards into INPUT and OUTPUT.
absl::Status WarnOfExpandedGlob(absl::Status refusal, const JobOptions& options) {
  const std::filesystem::path input = options.input.path;
  const std::filesystem::path output = options.output.path;
  if (!absl::StrContains(refusal.message(), "exists") ||
      input.parent_path() != output.parent_path() || input.extension() != output.extension()) {
    return refusal;
  }
  return Invalid(refusal.message(), ". To read several files, put their pattern in quotes");
}

}  // namespace

absl::Status JobFiles::Open() {
  RETURN_IF_ERROR(CheckUpload(options_));
  if (!options_.html_path.empty()) {
    ASSIGN_OR_RETURN(std::filesystem::path path,
                     PrepareSideFile({"--html", options_.html_path, "page", kPageStart}, options_));
    page_.emplace(options_.html_path, std::move(path), options_.output);
  }
  // For a Hub dataset the output comes first, as its journal pins the dataset's commit. Otherwise
  // the input does, so that a bad input leaves no files behind.
  if (IsHubDataset(input_.path)) {
    RETURN_IF_ERROR(OpenOutput());
    RETURN_IF_ERROR(OpenInput());
  } else {
    RETURN_IF_ERROR(OpenInput());
    RETURN_IF_ERROR(WarnOfExpandedGlob(OpenOutput(), options_));
  }
  return reader_->openai_batch() ? PrepareForOpenAiBatch() : absl::OkStatus();
}

absl::Status JobFiles::OpenInput() {
  const journal::JobIdentity* earlier = earlier_job();
  if (earlier != nullptr && earlier->pins.dataset == input_.path)
    input_.commit = earlier->pins.dataset_commit;
  ASSIGN_OR_RETURN(reader_, RowReader::Open(input_, console_));
  input_.commit = reader_->files().commit();
  return absl::OkStatus();
}

absl::Status JobFiles::PrepareForOpenAiBatch() {
  if (resumable_ && resumable_->files().format != OutputFormat::kJsonLines)
    return Invalid("the input is an OpenAI batch, whose OUTPUT is a .jsonl file");
  if (stream_ && !options_.output.path.empty()) stream_->JoinChoices();
  return absl::OkStatus();
}

absl::Status JobFiles::OpenOutput() {
  const OutputOptions& output = options_.output;
  RETURN_IF_ERROR(CheckOutputIsNoInput(output.path, options_));
  if (IsFileOutput(output.path)) {
    ASSIGN_OR_RETURN(resumable_,
                     journal::ResumableOutput::Open(output, options_.input.path, console_));
    if (resumable_->files().format == OutputFormat::kDataset && output.push_to_hub.empty() &&
        absl::StrContains(output.path, '/') && LooksLikeHubId(output.path)) {
      console_.Notice(absl::StrCat(
          "OUTPUT is a local folder; to upload it too, give --push-to-hub ", output.path));
    }
  } else {
    ASSIGN_OR_RETURN(stream_, RowWriter::Open(output, options_.input.path, console_));
  }
  if (output.retry_errors && (stream_ != nullptr || output.overwrite)) {
    console_.Notice(absl::StrCat("--retry-errors has no effect ",
                                 stream_ ? "without an OUTPUT file" : "with --overwrite"));
  }
  return absl::OkStatus();
}

absl::Status JobFiles::Identify(journal::JobIdentity identity) {
  identity_ = std::move(identity);
  const journal::JobIdentity* earlier = earlier_job();
  identity_.pins.input = earlier != nullptr && !earlier->pins.input.empty()
                             ? earlier->pins.input
                             : reader_->files().short_name();
  // A local path is cut to its base name, while a Hub id stays whole.
  if (input_.commit.empty()) identity_.pins.input = BaseName(identity_.pins.input);
  if (!input_.commit.empty()) {
    identity_.pins.dataset = input_.path;
    identity_.pins.dataset_commit = input_.commit;
  }
  if (earlier != nullptr) {
    std::vector<std::string> differences =
        journal::Differences(earlier->fingerprint, identity_.fingerprint);
    for (const auto pin : {&journal::Pins::megatron_save, &journal::Pins::commit}) {
      const std::string& first = earlier->pins.*pin;
      if (!differences.empty() && !first.empty() && first != identity_.pins.*pin)
        differences.push_back("the job began on " + first);
    }
    RETURN_IF_ERROR(resumable_->RefuseOtherJob(differences));
  }
  if (resumable_ && (earlier != nullptr || RowReader::CanReopen(input_)))
    RETURN_IF_ERROR(MatchInput());
  // Rows that are appended to the file from now on wait for the next run.
  tasks_.emplace(*reader_, options_.sampling, kept(), identity_.input.rows);
  return absl::OkStatus();
}

absl::Status JobFiles::MatchInput() {
  const journal::JobIdentity* earlier = resumable_->earlier();
  const InputMark known = resumable_->known_input();
  const OutputFormat format = resumable_->files().format;
  // A pipe's producer may be waiting for results, so read only as far as an unfinished job had.
  const bool whole = RowReader::CanReopen(input_) || resumable_->has_output_record();
  reader_->AllowRewinding();
  ASSIGN_OR_RETURN(const journal::InputSurvey survey,
                   journal::SurveyInput(*reader_, options_.sampling,
                                        {known.rows, whole ? INT64_MAX : known.rows,
                                         format != OutputFormat::kJsonLines},
                                        console_));
  if (format == OutputFormat::kParquet || format == OutputFormat::kDataset)
    RETURN_IF_ERROR((*LoadTables())->CheckWritable(reader_->schemas()));
  if (whole) {
    identity_.input = survey.whole;
    identity_.output_rows = survey.output_rows;
  }
  const bool same_start = survey.checkpoint == known;
  if (earlier != nullptr &&
      (!same_start || (whole && earlier->input != survey.whole) || resumable_->retries())) {
    reader_->Rewind(/*again=*/true);
    RETURN_IF_ERROR(
        resumable_->CarryOver(identity_, *reader_, options_, same_start ? known.rows : 0));
  }
  reader_->Rewind(/*again=*/false);
  return absl::OkStatus();
}

bool JobFiles::has_work_left() const {
  const journal::RunRecord* finished = resumable_ ? resumable_->finished() : nullptr;
  if (finished == nullptr) return true;
  const Json* upload = FindMember(finished->json, "push_to_hub");
  const Json* state = upload != nullptr ? FindMember(*upload, "state") : nullptr;
  return !options_.output.push_to_hub.empty() && (state == nullptr || *state != "done");
}

ExitCode JobFiles::ReportAlreadyFinished() {
  const journal::RunRecord& record = *resumable_->finished();
  const Totals& totals = record.totals;
  const int64_t errors = totals.count(FinishReason::kError);
  console_.Line(absl::StrCat("finished  already, with ", Counted(totals.rows, "row"),
                             DescribeReasons(totals)));
  console_.Notice(absl::StrCat(options_.output.push_to_hub.empty()
                                   ? "nothing is left to do; "
                                   : "nothing is left to generate; ",
                               errors > 0 ? "--retry-errors runs the error rows again, and " : "",
                               "--overwrite starts afresh"));
  const ExitCode code = ExitCodeFor(totals.succeeded(), errors, options_.output.max_errors);
  if (code != record.code) {  // --max-errors changed; update what `chorus status` reports
    Json json = record.json;
    json["exit_code"] = static_cast<int>(code);
    json["settings"]["max_errors"] = options_.output.max_errors;
    const absl::Status status = journal::WriteRunRecord(resumable_->files().record, json);
    if (!status.ok()) console_.Error(status.message());
  }
  if (const absl::Status status = WritePage(); !status.ok()) console_.Error(status.message());
  resumable_->Leave({code});
  return code;
}

absl::Status JobFiles::Begin(journal::Run run) {
  for (const std::string& schema : reader_->schemas()) run.add_schemas(schema);
  return resumable_ ? resumable_->Begin(identity_, std::move(run)) : absl::OkStatus();
}

std::string JobFiles::PinnedOrigin(const InputRow& row) const {
  const std::string name = reader_->files().short_name();
  if (name.empty() || !row.origin.starts_with(name)) return row.origin;
  return identity_.pins.input + row.origin.substr(name.size());
}

void JobFiles::Add(journal::FinishedRow row) {
  if (resumable_) return resumable_->Append(std::move(row));
  if (page_) page_->Add(row.text);
  if (for_terminal_)
    return stream_->Add(DescribeForTerminal(row.text, options_.kind, options_.output));
  const bool banner = options_.response.transcript;
  if (banner && !std::exchange(in_banner_, true)) stream_->Add(kBannerStart);
  // A transcript may reach a terminal through a launcher or a pager, so escape control characters.
  // JSON has already escaped all but the rarer ones.
  const bool for_people =
      banner || (IsStandardOutput(options_.output.path) && isatty(STDOUT_FILENO) == 1);
  if (write_failure_.ok())
    write_failure_ = stream_->Write(for_people ? PrintableLines(row.text) : row.text);
}

absl::Status JobFiles::Flush() {
  RETURN_IF_ERROR(write_failure_);
  return resumable_ ? resumable_->Flush() : stream_->Flush();
}

absl::Status JobFiles::CloseStream() {
  if (std::exchange(in_banner_, false)) stream_->Add(kBannerEnd);
  RETURN_IF_ERROR(stream_->Complete());
  return WritePage();
}

// Some rows of a file output may be from earlier runs, so the page is built from the file.
absl::Status JobFiles::WritePage() {
  if (!page_) return absl::OkStatus();
  if (resumable_) RETURN_IF_ERROR(page_->AddFile(resumable_->files().output, console_));
  return page_->Write(console_);
}

// A file that is edited while it is read may give half of one version and half of the other.
absl::Status JobFiles::CheckReadWhole() {
  const InputMark& read = tasks_->read();
  if (identity_.input.rows == 0 || identity_.input == read) return absl::OkStatus();
  if (identity_.input.rows == read.rows && RowReader::CanReopen(input_)) {
    reader_->Rewind(/*again=*/false);
    const auto now = journal::SurveyInput(*reader_, options_.sampling, {}, console_);
    if (now.ok() && now->whole == read) return absl::OkStatus();
  }
  return Invalid(options_.input.path,
                 " changed while the job read it; the same command runs the rows that differ");
}

absl::Status JobFiles::Complete(Json record) {
  if (!resumable_) return CloseStream();
  RETURN_IF_ERROR(CheckReadWhole());
  identity_.input = tasks_->read();
  identity_.output_rows = tasks_->places();
  record["job"] = ToJson(identity_);
  std::string card = MakeDatasetCard(record, options_.flags.path_flags);
  if (const OutputFiles& files = resumable_->files();
      !options_.output.overwrite && files.format == OutputFormat::kDataset) {
    // The card may be another job's, if this job began with --overwrite and was resumed without.
    const Json earlier = ReadJsonObject(files.record).value_or(Json::object());
    const auto job = journal::IdentityFromJson(earlier.value("job", Json()));
    if (job.ok() && job->fingerprint == identity_.fingerprint &&
        PartOfJob(earlier).prefix() == PartOfJob(record).prefix())
      card =
          RenewCard(ReadTextFile(files.output / kCardFile).value_or(""), card, PartOfJob(record));
  }
  const TableFacts facts{.own_columns = OutputColumns(options_.output, options_),
                         .schemas = reader_->schemas(),
                         .has_prompt_flags = !input_.prompts.empty(),
                         .card = std::move(card),
                         .part = PartOfJob(record),
                         .bare_formula_columns = reader_->BareFormulaColumns(),
                         .joins_choices = reader_->openai_batch(),
                         .declared = DeclaredColumns(options_.output, options_)};
  RETURN_IF_ERROR(resumable_->Publish(identity_.output_rows, std::move(record), facts));
  // A failure here doesn't fail the job: running it again writes only the HTML page.
  if (const absl::Status status = WritePage(); !status.ok()) console_.Error(status.message());
  return absl::OkStatus();
}

void JobFiles::Leave(const journal::RunEnding& ending) {
  if (resumable_) return resumable_->Leave(ending);
  if (stream_ == nullptr) return;
  // A failed job gets no closing banner, so that its transcript doesn't look complete.
  if (ending.code == kExitStopped && std::exchange(in_banner_, false)) stream_->Add(kBannerEnd);
  stream_->KeepFinishedRows();
}

}  // namespace chorus
