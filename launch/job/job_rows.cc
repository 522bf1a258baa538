#include "launch/job/job_rows.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "launch/job/row_transfer.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr double kSecondsBetweenTallies = 1;

journal::RowKey KeyOf(const coordinator::Task& task) {
  return {task.place, task.row->index, task.sample, task.row->digest};
}

}  // namespace

JobRows::JobRows(const Options& options, JobFiles& files, int replicas, double load_seconds,
                 int max_new_tokens, const PromptBuilder& prompts, Console& console)
    : files_(files),
      prompts_(prompts),
      console_(console),
      max_new_tokens_(max_new_tokens),
      stash_(options),
      totals_(files.kept().totals) {
  totals_.resumed_rows = totals_.rows;
  totals_.resumed_tokens = files.kept().partial_tokens();
  totals_.load_seconds += load_seconds;
  totals_.rows_by_replica.resize(replicas);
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
  const InputRow& input = *next->row;
  std::shared_ptr<const coordinator::Row>& row = last_read_.task.row;
  if (row == nullptr || row->index != input.index) {
    coordinator::Row packed = PackRow(input);
    packed.origin = files_.PinnedPlace(input);
    ASSIGN_OR_RETURN(row, stash_.Slim(input, std::move(packed)));
    last_read_.prefix_keys.clear();
    if (totals_.rows_by_replica.size() > 1) {
      if (const Json* source = prompts_.FindSource(input))
        last_read_.prefix_keys = PromptPrefixKeys(*source);
    }
  }
  return coordinator::SourceTask{
      {next->key.place, next->key.sample, row, next->progress ? next->progress->bytes : ""},
      last_read_.prefix_keys};
}

void JobRows::Write(int replica, const coordinator::Task& task, coordinator::Result result) {
  stash_failure_.Update(stash_.Restore(result.text));
  if (!stash_failure_.ok()) return;
  if (!result.problem.empty()) console_.RowProblem(result.problem);
  const RowCounts counts{result.reason, result.cut_by_default_length, result.prompt_tokens,
                         result.cached_prompt_tokens, result.generated_tokens};
  totals_.Add(counts);
  ++totals_.rows_by_replica[replica];
  files_.Add({KeyOf(task), counts, std::move(result.text)});
  has_news_ = true;
}

void JobRows::Save(const coordinator::Task& task, coordinator::Progress progress) {
  files_.resumable()->Append(journal::RowProgress{KeyOf(task), progress.first_token,
                                                  progress.end_token, std::move(progress.bytes)});
  has_news_ = true;
}

void JobRows::RecordTally() {
  totals_.run_seconds = files_.kept().totals.run_seconds + stopwatch_.seconds();
  if (files_.resumable() != nullptr) files_.resumable()->Append(Tally(totals_));
  since_tally_ = {};
  has_news_ = false;
}

absl::Status JobRows::Flush() {
  if (has_news_ && since_tally_.seconds() >= kSecondsBetweenTallies) RecordTally();
  RETURN_IF_ERROR(files_.Flush());
  return stash_failure_;
}

// 0 if nothing is known. Rows still to come are taken to have as many samples as those so far.
double JobRows::EstimateOutputRows() const {
  if (files_.identity().output_rows > 0) return files_.identity().output_rows;
  const journal::TaskSource& tasks = files_.tasks();
  return files_.reader().EstimateRows().value_or(0) * tasks.places() /
         std::max<int64_t>(tasks.read().rows, 1);
}

void JobRows::ShowProgress(int64_t finished, int64_t generated_tokens, const WorkCounts& counts) {
  const double seconds = stopwatch_.seconds();
  totals_.counts = files_.kept().totals.counts + counts;
  const double total = EstimateOutputRows();
  const int64_t done = totals_.resumed_rows + finished;
  // Rows of one length all end together, so until then only their tokens show how far the job is.
  const Totals& before = files_.kept().totals;
  const int64_t tokens_under_way = totals_.resumed_tokens + generated_tokens -
                                   (totals_.generated_tokens - before.generated_tokens);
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
