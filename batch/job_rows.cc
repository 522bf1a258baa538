#include "batch/job_rows.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "data/output/columns.h"
#include "tasks/results.h"
#include "util/display.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr double kSecondsBetweenTallies = 1;
// Unused columns this large are spilled to disk. Only about 1,000 rows wait for each replica.
constexpr size_t kLargeUnusedBytes = size_t{16} << 10;

}  // namespace

JobRows::JobRows(const JobFacts& job, const TaskTools& tools, JobFiles& files,
                 const FirstRows& first_rows, double load_seconds)
    : files_(files),
      console_(tools.console),
      packer_(job.options.kind, tools),
      formatter_({job.options, job.options.output, tools.text.tokenizer.get(),
                  ServedModelName(job.options.model), first_rows.have_choices}),
      adds_columns_(job.adds_columns()),
      max_new_tokens_(first_rows.max_new_tokens),
      scratch_(ScratchFolderFor(job.options.output.path)),
      totals_(files.kept().totals) {
  totals_.resumed_rows = totals_.rows;
  totals_.resumed_tokens = files.kept().partial_tokens();
  totals_.load_seconds += load_seconds;
  totals_.rows_by_replica.resize(job.setup.replicas());
}

const Totals& JobRows::Finish() {
  RecordTally();
  totals_.input_rows = files_.tasks().read().rows;
  return totals_;
}

absl::StatusOr<std::optional<coordinator::SourceTask>> JobRows::Read() {
  ASSIGN_OR_RETURN(const std::optional<journal::PendingTask> next,
                   files_.tasks().Next(std::chrono::milliseconds(0)));
  if (!next) return std::nullopt;
  if (last_row_ == nullptr || last_row_->index != next->key.index)
    RETURN_IF_ERROR(TakeRow(*next->row, next->samples));
  coordinator::SourceTask source = last_task_;
  source.task.set_place(next->key.place);
  source.task.set_sample(next->key.sample);
  if (next->progress != nullptr) source.task.set_progress(next->progress->bytes);
  open_tasks_[next->key.place] = {next->key, last_row_};
  if (next->key.sample + 1 == next->samples) last_row_.reset();
  return source;
}

absl::Status JobRows::TakeRow(const InputRow& input, int samples) {
  const TaskKind kind = packer_.KindOf(input);
  wire::Row packed = packer_.Pack(input);
  packed.set_origin(files_.PinnedOrigin(input));
  if (adds_columns_ && input.error.ok()) {
    if (const absl::Status clash = CheckColumnClash(input, formatter_.own_columns()); !clash.ok()) {
      packed.set_error(clash.message());
      packed.clear_columns();
    }
  }
  const auto row = std::make_shared<const std::string>(packed.SerializeAsString());

  last_row_ = std::make_shared<HeldRow>(input.index, formatter_.Echo(input, kind, samples));
  std::string& columns = last_row_->echo.columns;
  if (columns.size() >= row->size() + kLargeUnusedBytes) {
    last_row_->scratch_offset = scratch_.size();
    last_row_->scratch_bytes = columns.size();
    RETURN_IF_ERROR(scratch_.Append(columns));
    std::string().swap(columns);
  }
  last_task_ = {.row = row, .bytes = row->size() + columns.size()};
  last_task_.task.set_kind(kind);
  if (totals_.rows_by_replica.size() > 1) last_task_.prefix_keys = packer_.PrefixKeys(input);
  return absl::OkStatus();
}

absl::StatusOr<RowEcho> JobRows::EchoOf(OpenTask& task) {
  HeldRow& row = *task.row;
  const bool is_last_use = task.row.use_count() == 1;
  RowEcho echo = is_last_use ? std::move(row.echo) : row.echo;
  if (row.scratch_bytes == 0) return echo;
  ASSIGN_OR_RETURN(echo.columns, scratch_.Read(row.scratch_offset, row.scratch_bytes));
  if (is_last_use) scratch_.Release(row.scratch_offset, row.scratch_bytes);
  return echo;
}

void JobRows::Write(int replica, const wire::Result& result) {
  OpenTask task = std::move(open_tasks_.extract(result.place()).mapped());
  absl::StatusOr<RowEcho> echo = EchoOf(task);
  scratch_failure_.Update(echo.status());
  if (!scratch_failure_.ok()) return;
  const RowCounts counts{ReasonOf(result), result.cut_by_default_length(), UsageOf(result)};
  if (!result.error().empty())
    console_.RowProblem(absl::StrCat(NameOf(counts.reason), ": ", result.error()));
  std::string line = formatter_.Format(*std::move(echo), result);
  totals_.Add(counts);
  ++totals_.rows_by_replica[replica];
  files_.Add({task.key, counts, std::move(line)});
  changed_since_tally_ = true;
}

void JobRows::Save(wire::Progress progress) {
  files_.resumable()->Append(journal::RowProgress{open_tasks_.at(progress.place()).key,
                                                  progress.first_token(), progress.end_token(),
                                                  std::move(*progress.mutable_bytes())});
  changed_since_tally_ = true;
}

void JobRows::RecordTally() {
  totals_.run_seconds = files_.kept().totals.run_seconds + stopwatch_.seconds();
  if (files_.resumable() != nullptr) files_.resumable()->Append(Tally(totals_));
  since_tally_ = {};
  changed_since_tally_ = false;
}

absl::Status JobRows::Flush() {
  if (changed_since_tally_ && since_tally_.seconds() >= kSecondsBetweenTallies) RecordTally();
  RETURN_IF_ERROR(files_.Flush());
  return scratch_failure_;
}

// 0 if unknown. Assumes that unread rows have as many samples on average as those read so far.
double JobRows::EstimateOutputRows() const {
  if (files_.identity().output_rows > 0) return files_.identity().output_rows;
  const journal::TaskSource& tasks = files_.tasks();
  return files_.reader().EstimateRows().value_or(0) * tasks.places() /
         std::max<int64_t>(tasks.read().rows, 1);
}

void JobRows::ShowProgress(int64_t finished, int64_t generated_tokens, const WorkCounts& counts) {
  const double seconds = stopwatch_.seconds();
  totals_.counts = files_.kept().totals.counts;
  totals_.counts += counts;
  const double total = EstimateOutputRows();
  const int64_t done = totals_.resumed_rows + finished;
  // Rows of equal length all finish together, so count the tokens of unfinished rows as progress.
  const Totals& before = files_.kept().totals;
  const int64_t tokens_under_way = totals_.resumed_tokens + generated_tokens -
                                   (totals_.usage.generated_tokens - before.usage.generated_tokens);
  const double rows =
      std::max<double>(done, RowsDone(totals_.rows, tokens_under_way, max_new_tokens_, total));
  const double new_rows =
      rows - RowsDone(before.rows, totals_.resumed_tokens, max_new_tokens_, total);
  console_.Progress(total > 0 ? rows / total : -1, [&] {
    std::string text = absl::StrCat(done);
    if (total > 0) absl::StrAppend(&text, "/", std::llround(total));
    text += " rows";
    if (generated_tokens > 0)
      absl::StrAppendFormat(&text, ", %.0f tokens/s", generated_tokens / seconds);
    if (total > 0 && new_rows > 0) {
      absl::StrAppend(&text, ", ", FormatDuration(seconds * std::max(total - rows, 0.0) / new_rows),
                      " left");
    }
    return text;
  });
}

}  // namespace chorus
