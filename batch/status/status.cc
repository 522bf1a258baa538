#include "batch/status/status.h"

#include <cstdio>

#include "absl/strings/str_format.h"
#include "batch/journal/lock.h"
#include "batch/journal/run_record.h"
#include "batch/side_file.h"
#include "batch/status/export.h"
#include "batch/status/job_state.h"
#include "data/output_files.h"
#include "util/status.h"

namespace chorus {
namespace {

// It takes no lock and changes nothing, so it can look at a job that is running.
class StatusCommand {
 public:
  StatusCommand(const StatusOptions& options, Console& console)
      : export_path_(options.export_path),
        overwrite_(options.overwrite),
        json_(options.json),
        files_(options.output),
        console_(console),
        stream_(!export_path_.empty() && IsStandardOutput(export_path_) ? stderr : stdout) {}

  ExitCode Run() {
    if (overwrite_ && export_path_.empty())
      console_.Notice("--overwrite has no effect without --export");
    if (Fails(FindJob())) return kExitUsage;
    const JobState job = record_ && !lock_ ? DescribeFinished() : DescribeUnfinished();
    const ExitCode code = job.code;
    absl::FPrintF(stream_, "%s",
                  json_ ? DumpJson(StateAsJson(job)) + "\n" : StateAsText(job, files_.name));
    std::fflush(stream_);
    if (export_path_.empty()) return code;
    const auto writer = OpenExport();
    if (Fails(writer.status())) return kExitUsage;
    if (!Fails(Export(**writer))) return code;
    (*writer)->Discard();
    return kExitFailed;
  }

 private:
  bool Fails(const absl::Status& status) {
    if (!status.ok()) console_.Error(status.message());
    return !status.ok();
  }

  // A finishing job writes run.json, then deletes its journal, then its lock. Looking for the
  // journal, the lock and then run.json therefore always finds one of them.
  absl::Status FindJob() {
    absl::StatusOr<journal::Reader> journal = journal::Reader::Open(files_.journal);
    if (!absl::IsNotFound(journal.status())) {
      ASSIGN_OR_RETURN(journal_, std::move(journal));
    }
    lock_ = journal::Lock::Inspect(files_.lock);
    if (lock_ && !journal_ && files_.HasOutput()) {
      // A job with --overwrite has not begun, so the output is still the earlier job's.
      if (auto earlier = journal::ReadRunRecord(files_.record); earlier.ok())
        record_ = *std::move(earlier);
    }
    if (lock_ || (journal_ && PathExists(files_.journal))) return absl::OkStatus();
    journal_.reset();

    if (!files_.HasOutput()) return Invalid("there is no job with the output ", files_.name);
    if (!PathExists(files_.record))
      return Invalid(files_.name, " has no ", files_.record.string(), ", so it is no job's output");
    ASSIGN_OR_RETURN(record_, journal::ReadRunRecord(files_.record));
    std::error_code error;
    const std::string size = absl::StrCat(std::filesystem::file_size(files_.output, error), ":");
    if (!IsDirectory(files_.output) && !record_->output_digest.starts_with(size)) {
      console_.Notice(files_.name + " has changed since the job wrote it");
    }
    return absl::OkStatus();
  }

  JobState DescribeFinished() const {
    JobState job{.name = "finished",
                 .code = record_->code,
                 .own_code = record_->code,
                 .totals = record_->totals,
                 .all_rows = record_->totals.rows};
    const Json* upload = FindMember(record_->json, "push_to_hub");
    if (upload == nullptr || !upload->is_object()) return job;
    job.upload = *upload;
    const Json state = upload->value("state", Json());
    if (state != "done") job.code = state == "failed" ? kExitFailed : kExitStopped;
    return job;
  }

  JobState DescribeUnfinished() const {
    const std::optional<journal::RunEnding> ending = lock_ ? lock_->ending : journal::RunEnding();
    JobState job{.name = !ending                       ? "running"
                         : ending->code == kExitFailed ? "failed"
                                                       : "stopped",
                 .reason = ending ? ending->reason : lock_->holder,
                 .code = ending ? ending->code : kExitStopped};
    if (record_) job.earlier_rows = record_->totals.rows;
    if (!journal_) return job;
    const journal::Contents& contents = journal_->contents();
    job.totals = contents.totals;
    job.all_rows = journal_->identity().output_rows;
    job.partial_rows = std::ssize(contents.partial);
    job.partial_tokens = contents.partial_tokens();
    job.max_new_tokens = contents.last_run ? contents.last_run->max_new_tokens() : 0;
    return job;
  }

  absl::StatusOr<std::unique_ptr<RowWriter>> OpenExport() {
    if (!journal_ && !record_) return Invalid("the job has no rows to export yet");
    if (std::ranges::any_of(files_.All(),
                            [&](const auto& own) { return IsSameFile(export_path_, own); }))
      return Invalid("--export needs another name than OUTPUT's");
    JobOptions job;
    if (journal_ && journal_->contents().last_run) {
      job.input.path = journal_->contents().last_run->input_path();
    } else if (record_) {
      job.input.path = record_->json.value(Json::json_pointer("/settings/input"), "");
    }
    if (job.input.path == "-") job.input.path.clear();
    RETURN_IF_ERROR(CheckOutputIsNoInput(export_path_, job));
    return RowWriter::Open({.path = export_path_, .overwrite = overwrite_}, job.input.path,
                           console_);
  }

  absl::Status Export(RowWriter& writer) {
    return journal_ ? ExportJournal(*journal_, writer, console_)
                    : ExportFinishedOutput(files_, record_->json, writer, console_);
  }

  const std::string export_path_;
  const bool overwrite_;
  const bool json_;
  const OutputFiles files_;
  Console& console_;
  std::FILE* const stream_;
  std::optional<journal::LockState> lock_;
  std::optional<journal::Reader> journal_;
  std::optional<journal::RunRecord> record_;
};

}  // namespace

ExitCode ShowStatus(const StatusOptions& options, Console& console) {
  return StatusCommand(options, console).Run();
}

}  // namespace chorus
