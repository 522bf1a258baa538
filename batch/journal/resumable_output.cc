#include "batch/journal/resumable_output.h"

#include <fcntl.h>
#include <unistd.h>

#include "absl/strings/str_join.h"
#include "batch/journal/carrier.h"
#include "batch/journal/read_back.h"
#include "data/output/columns.h"
#include "util/display.h"
#include "util/file_access.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::journal {

absl::StatusOr<std::unique_ptr<ResumableOutput>> ResumableOutput::Open(
    const OutputOptions& options, const std::string& input_path, Console& console) {
  std::unique_ptr<ResumableOutput> output(new ResumableOutput(options, console));
  RETURN_IF_ERROR(output->files_.Prepare(input_path));
  absl::StatusOr<std::unique_ptr<Lock>> lock = Lock::Acquire(output->files_.lock, console);
  if (!lock.ok()) {
    // A finished job has nothing to write, so its folder may be read-only.
    const bool finished = !options.overwrite && !PathExists(output->files_.lock) &&
                          output->ReadEarlierJob().ok() && output->finished() != nullptr;
    if (!finished) return lock.status();
    output->lock_failure_ = lock.status();
    return output;
  }
  output->lock_ = *std::move(lock);
  if (options.overwrite) {
    output->WarnOfDroppedRows();
  } else {
    RETURN_IF_ERROR(output->ReadEarlierJob());
  }
  return output;
}

void ResumableOutput::WarnOfDroppedRows() const {
  const absl::StatusOr<Reader> journal = Reader::Open(files_.journal);
  if (!journal.ok() || journal->contents().totals.rows == 0) return;
  console_.Notice(absl::StrCat(
      "--overwrite drops the ", Counted(journal->contents().totals.rows, "finished row"), " in ",
      files_.journal.string(), " once the model is loaded; without it, the job goes on"));
}

absl::Status ResumableOutput::ReadEarlierJob() {
  if (PathExists(files_.journal)) {
    absl::StatusOr<Reader> journal = Reader::Open(files_.journal);
    if (!journal.ok())
      return Invalid(journal.status().message(), "; give --overwrite to start again");
    journal_ = *std::move(journal);
    RETURN_IF_ERROR(CheckReplaceable(journal_->contents()));
  } else {
    absl::StatusOr<RunRecord> record = ReadRunRecord(files_.record);
    if (!files_.HasOutput() || !record.ok()) return files_.CheckVacant();
    ASSIGN_OR_RETURN(const std::string digest, DigestOutput(files_.output));
    if (digest != record->output_digest) {
      return Invalid(
          files_.name,
          " exists, and has changed since a job wrote it; give --overwrite to replace it");
    }
    record_ = *std::move(record);
  }
  const Totals& totals = journal_ ? journal_->contents().totals : record_->totals;
  retry_ = options_.retry_errors && totals.count(FinishReason::kError) > 0;
  return absl::OkStatus();
}

absl::Status ResumableOutput::CheckReplaceable(const Contents& contents) const {
  if (options_.overwrite || !files_.HasOutput()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string digest, DigestOutput(files_.output));
  if (contents.replaceable_outputs.contains(digest)) return absl::OkStatus();
  return Invalid(files_.name, " exists, and the job in ", files_.journal.string(),
                 " didn't write it; move it away to go on, or give --overwrite to start again");
}

InputMark ResumableOutput::known_input() const {
  if (journal_) return journal_->contents().furthest;
  return record_ ? record_->identity.input : InputMark();
}

absl::Status ResumableOutput::VisitEarlierRows(
    absl::FunctionRef<absl::Status(FinishedRow)> visit) const {
  if (journal_) return journal_->VisitRows([&](const FinishedRow& row) { return visit(row); });
  return ReadBackRows(files_, record_->identity, console_, visit);
}

absl::Status ResumableOutput::CarryOver(const JobIdentity& identity, RowReader& input,
                                        const TaskOptions& tasks, int64_t unchanged_rows) {
  RETURN_IF_ERROR(lock_failure_);
  carried_ = true;
  ASSIGN_OR_RETURN(
      draft_, Writer::Draft(files_.journal, identity, journal_ ? files_.journal : files_.output));
  const Totals& totals = journal_ ? journal_->contents().totals : record_->totals;
  // An output's rows show only two of their counters. The first kept row gets the job's totals of
  // the others.
  Usage unshown = record_ ? totals.usage : Usage();
  unshown.prompt_tokens = unshown.generated_tokens = 0;
  const auto keep = [&](Record record) {
    if (auto* row = std::get_if<FinishedRow>(&record))
      row->counts.usage += std::exchange(unshown, {});
    kept_.Add(record);
    draft_->Append(std::move(record));
  };
  keep(Tally(totals));
  const Contents none;
  const Contents& contents = journal_ ? journal_->contents() : none;
  if (record_) keep(ReplaceableOutput{record_->output_digest});
  for (const std::string& digest : contents.replaceable_outputs) keep(ReplaceableOutput{digest});

  Carrier carrier(
      input, tasks.sampling,
      {.format = record_ ? files_.format : OutputFormat::kJsonLines,
       .from_output = record_.has_value(),
       .own_columns = OutputColumns(options_, tasks),
       .unchanged_rows = unchanged_rows,
       .retries_errors = retry_,
       .from_first_release = earlier()->fingerprint["settings"].contains("as_first_release")},
      contents.partial, keep, [&](std::string_view text) { return replaced_.Append(text); });
  int64_t seen = 0;
  RETURN_IF_ERROR(VisitEarlierRows([&](FinishedRow row) {
    console_.Progress(1.0 * seen++ / totals.rows,
                      [] { return "finding the rows that still hold"; });
    return carrier.Take(std::move(row));
  }));
  ASSIGN_OR_RETURN(const Carrier::Counts counts, carrier.Finish());
  replaced_rows_ = counts.changed + counts.beyond_input;
  std::vector<std::string> differences;
  if (counts.beyond_input > 0 && counts.changed == 0) {
    differences.push_back(
        absl::StrCat("the input now ends before ", Counted(counts.beyond_input, "finished row")));
  } else if (counts.changed > 0 && counts.kept == 0) {
    differences.emplace_back("the input changed, and has none of the finished rows at its place");
  }
  RETURN_IF_ERROR(RefuseOtherJob(differences));
  return draft_->Flush();
}

absl::Status ResumableOutput::SaveReplacedRows() {
  constexpr uint64_t kPieceBytes = 1 << 20;
  if (replaced_rows_ == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(File file, File::Open(files_.replaced, O_WRONLY | O_CREAT | O_APPEND));
  CopyAccess(journal_ ? files_.journal : files_.output, files_.replaced);
  for (uint64_t at = 0; at < replaced_.size(); at += kPieceBytes) {
    ASSIGN_OR_RETURN(const std::string piece,
                     replaced_.Read(at, std::min(kPieceBytes, replaced_.size() - at)));
    RETURN_IF_ERROR(file.Write(piece));
  }
  replaced_ = ScratchFile();
  console_.Notice(absl::StrCat("the input has changed in ", Counted(replaced_rows_, "finished row"),
                               ", to be run again; the earlier results go to ",
                               files_.replaced.string()));
  return file.Sync();
}

const JobIdentity* ResumableOutput::earlier() const {
  if (journal_) return &journal_->identity();
  return record_ ? &record_->identity : nullptr;
}

absl::Status ResumableOutput::RefuseOtherJob(std::span<const std::string> differences) const {
  if (differences.empty()) return absl::OkStatus();
  return Invalid(journal_ ? files_.journal.string() : files_.name,
                 journal_ ? " belongs to" : " exists, and is from",
                 " another job: ", absl::StrJoin(differences, "; "),
                 ". Undo that, or give --overwrite to start again");
}

void ResumableOutput::NoteChanges(const Run& run) const {
  if (!journal_) return;
  const std::string name = files_.journal;
  if (journal_->torn_bytes() > 0) {
    console_.Notice(absl::StrCat("the last ", Counted(journal_->torn_bytes(), "byte"), " of ", name,
                                 " are torn or damaged; what they held is computed again"));
  }
  if (journal_->damaged_bytes() > 0) {
    console_.Notice(absl::StrCat(name, " has ", Counted(journal_->damaged_bytes(), "damaged byte"),
                                 "; what they held is computed again"));
  }
  const std::optional<Run>& last = journal_->contents().last_run;
  if (!last) return;
  const auto note = [&](std::string_view before, std::string_view now) {
    if (before == now) return;
    console_.Notice(absl::StrCat("the job last ran with ", before, " and goes on with ", now,
                                 ", so its rows may differ from those of an undisturbed run"));
  };
  const auto mode = [](const Run& of) {
    return of.deterministic() ? "--deterministic" : "--no-deterministic";
  };
  note("chorus " + last->version(), "chorus " + run.version());
  note("device " + last->device(), "device " + run.device());
  note(mode(*last), mode(run));
}

absl::Status ResumableOutput::Begin(const JobIdentity& identity, Run run) {
  NoteChanges(run);
  std::string given_up;
  if (options_.overwrite && files_.HasOutput()) given_up = DigestOutput(files_.output).value_or("");
  RETURN_IF_ERROR(lock_->Check());
  if (journal_ && !carried_) {
    ASSIGN_OR_RETURN(writer_, Writer::Reopen(files_.journal, journal_->end()));
  } else {
    if (!carried_) {
      ASSIGN_OR_RETURN(draft_, Writer::Draft(files_.journal, identity, files_.output));
    }
    if (!given_up.empty()) draft_->Append(ReplaceableOutput{given_up});
    RETURN_IF_ERROR(SaveReplacedRows());
    RETURN_IF_ERROR(draft_->Commit());
    writer_ = std::move(draft_);
  }
  unlink(files_.partial.c_str());
  Append(std::move(run));
  return Flush();
}

absl::Status ResumableOutput::Flush() {
  RETURN_IF_ERROR(lock_->Check());
  if (since_restore_.seconds() >= 1) RETURN_IF_ERROR(Restore());
  return writer_->Flush();
}

absl::Status ResumableOutput::Restore() {
  since_restore_ = {};
  ASSIGN_OR_RETURN(const bool restored, writer_->Restore());
  if (restored) console_.Notice(files_.journal.string() + " was deleted, and is written again");
  return absl::OkStatus();
}

absl::Status ResumableOutput::Publish(int64_t rows, Json record, const TableFacts& facts) {
  RETURN_IF_ERROR(Flush());
  RETURN_IF_ERROR(Restore());
  ASSIGN_OR_RETURN(const Reader journal, Reader::Open(files_.journal));
  const RowKey* last = journal.contents().finished.EndOfStretch(0);
  if (last == nullptr || last->place + 1 != rows || journal.contents().totals.rows != rows) {
    return absl::DataLossError(files_.journal.string() + " was damaged while the job ran");
  }
  RETURN_IF_ERROR(WriteOutput(journal, record, facts));
  RETURN_IF_ERROR(WriteRunRecord(files_.record, record));
  writer_.reset();
  journal_.reset();
  if (unlink(files_.journal.c_str()) != 0 && errno != ENOENT)
    return ErrnoError("remove", files_.journal.native());
  lock_->Release(std::nullopt);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<RowWriter>> ResumableOutput::OpenPartial(
    const Reader& journal) const {
  ASSIGN_OR_RETURN(auto writer,
                   RowWriter::Open({.path = options_.path, .overwrite = true}, "", console_));
  if (journal.identity().kind() == wire::kOpenAi) writer->JoinChoices();
  return writer;
}

absl::Status ResumableOutput::WriteOutput(const Reader& journal, Json& record,
                                          const TableFacts& facts) {
  const auto replay = [&](VisitRow visit) {
    return journal.VisitRows([&](const FinishedRow& row) {
      console_.Progress(1.0 * row.key.place / journal.contents().totals.rows,
                        [&] { return "writing " + files_.name; });
      return visit(row.text);
    });
  };
  if (!files_.is_plain_lines()) {
    RETURN_IF_ERROR(WriteDraft(
        files_, facts,
        [&](VisitRow visit) {
          return replay([&](std::string_view line) { return visit(StripSpace(line)); });
        },
        console_));
    absl::Status status = ClaimOutput(journal, files_.draft, record);
    if (status.ok()) status = CommitDraft(files_);
    if (!status.ok() && lock_->Check().ok()) RemoveDraft(files_);
    return status;
  }
  ASSIGN_OR_RETURN(const auto output, OpenPartial(journal));
  absl::Status status = replay([&](std::string_view line) { return output->Write(line); });
  if (status.ok()) status = output->Flush();
  if (status.ok()) status = ClaimOutput(journal, files_.partial, record);
  if (status.ok()) status = output->Complete();
  if (!status.ok()) output->Discard();
  return status;
}

// Journals the output's digest before the rename, so that a run resumed after a crash knows it.
absl::Status ResumableOutput::ClaimOutput(const Reader& journal,
                                          const std::filesystem::path& written, Json& record) {
  ASSIGN_OR_RETURN(const std::string digest, DigestOutput(written));
  record["output_digest"] = digest;
  Append(ReplaceableOutput{digest});
  RETURN_IF_ERROR(CheckReplaceable(journal.contents()));
  RETURN_IF_ERROR(lock_->Check());
  return writer_->Sync();
}

void ResumableOutput::KeepFirstRows() {
  if (!Flush().ok()) return;
  const absl::StatusOr<Reader> journal = Reader::Open(files_.journal);
  if (!journal.ok()) return;
  const auto output = OpenPartial(*journal);
  if (!output.ok()) return;
  int64_t written = 0;
  absl::Status status = journal->VisitRows([&](const FinishedRow& row) {
    if (row.key.place != written) return absl::OkStatus();
    ++written;
    return (*output)->Write(row.text);
  });
  if (status.ok()) status = (*output)->Flush();
  if (!status.ok()) return (*output)->Discard();
  if (written > 0)
    console_.Line(absl::StrCat("kept      the first ", Counted(written, "row"), " in ",
                               files_.partial.string()));
}

void ResumableOutput::Leave(const RunEnding& ending) {
  if (lock_ == nullptr) return;
  if (writer_ != nullptr && lock_->Check().ok()) {
    // If the job has failed, its error was reported already, so don't add a second one.
    absl::Status status = Restore();
    status.Update(writer_->Sync());
    if (!status.ok() && ending.code == kExitStopped) console_.Error(status.message());
    if (PathExists(files_.journal))
      console_.Line(absl::StrCat("saved     in ", files_.journal.string(), "; the same command",
                                 options_.overwrite ? " without --overwrite" : "",
                                 " goes on from there"));
  }
  writer_.reset();
  draft_.reset();
  // A job that failed before it had a journal leaves no lock file, unless `chorus status` would
  // then take an earlier job's output for this one's.
  const bool unfinished =
      PathExists(files_.journal) ||
      (finished() == nullptr && (ending.code == kExitStopped || files_.HasOutput()));
  lock_->Release(unfinished ? std::optional(ending) : std::nullopt);
}

}  // namespace chorus::journal
