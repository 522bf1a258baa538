#include "batch/journal/task_source.h"

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "tasks/earlier_job.h"
#include "tasks/openai_request.h"
#include "util/display.h"
#include "util/status.h"

namespace chorus::journal {
namespace {

constexpr std::chrono::milliseconds kLongWait(60'000);

// A cheap test for an "n" key. Missing one spelt with escapes only skews the progress line.
bool MayCountSamples(std::string_view text) {
  return absl::StrContains(text, R"("n")") || absl::StrContains(text, R"("n\")");
}

}  // namespace

int CountSamples(const InputRow& row, const RowReader& reader, const SamplingSettings& sampling) {
  if (!reader.may_have_samples()) return 1;
  if (row.is_request) return CountOpenAiChoices(row.columns).value_or(sampling.n.value_or(1));
  const Json own = OwnSampling(row, sampling);
  if (own.is_null()) return sampling.n.value_or(1);
  SamplingSettings given = sampling;
  ApplyRowSampling(own, given).IgnoreError();  // a replica reports bad settings as an error row
  return given.n.value_or(1);
}

absl::StatusOr<InputSurvey> SurveyInput(RowReader& reader, const SamplingSettings& sampling,
                                        SurveyPlan plan, Console& console) {
  constexpr int64_t kRowsBetweenLooks = 4096;
  InputSurvey survey;
  absl::flat_hash_set<std::string> columns;
  while (!reader.done() && survey.whole.rows < plan.most_rows) {
    ASSIGN_OR_RETURN(
        const std::optional<InputRow> row,
        plan.for_table ? reader.Next(kLongWait) : reader.Skim(kLongWait, MayCountSamples));
    if (!row) continue;
    if (plan.for_table) {
      for (const auto& [name, value] : row->columns.get_ref<const Json::object_t&>())
        columns.insert(name);
    }
    if (columns.size() > kMaxColumns) {
      return Invalid(row->origin, ": the rows have more than the limit of ", kMaxColumns,
                     " columns for a table; write JSON Lines");
    }
    survey.whole = row->mark();
    survey.output_rows += CountSamples(*row, reader, sampling);
    if (survey.whole.rows == plan.checkpoint_rows) survey.checkpoint = survey.whole;
    if (survey.whole.rows % kRowsBetweenLooks > 0) continue;
    console.Progress(survey.whole.rows / reader.EstimateRows().value_or(-1),
                     [&] { return "reading the input, " + Counted(survey.whole.rows, "row"); });
  }
  return survey;
}

absl::StatusOr<bool> TaskSource::Advance(std::chrono::milliseconds wait) {
  // Jump over a range of finished rows. Its last key says where to go on, so none need parsing.
  if (const RowKey* last = done_.finished.EndOfStretch(next_.place)) {
    if (last->index != next_.index) row_.reset();
    next_ = {last->place + 1, last->index, last->sample + 1};
  }
  if (row_ == nullptr) {
    if (input_ended()) return false;
    const bool wanted = read_.rows >= next_.index;
    ASSIGN_OR_RETURN(std::optional<InputRow> row, wanted ? reader_.Next(wait) : reader_.Skim(wait));
    if (!row) return false;
    read_ = row->mark();
    if (!wanted) return true;
    samples_ = CountSamples(*row, reader_, sampling_);
    row_ = std::make_shared<const InputRow>(*std::move(row));
  }
  if (next_.sample < samples_) {
    const auto progress = done_.partial.find(next_.place);
    ready_ = {{next_.place++, row_->index, next_.sample++, row_->digest},
              row_,
              samples_,
              progress != done_.partial.end() ? &progress->second : nullptr};
  }
  if (next_.sample >= samples_) {
    next_ = {next_.place, next_.index + 1};
    row_.reset();
  }
  return true;
}

absl::StatusOr<std::optional<PendingTask>> TaskSource::Next(std::chrono::milliseconds wait) {
  while (!ready_) {
    ASSIGN_OR_RETURN(const bool advanced, Advance(wait));
    if (!advanced) return std::nullopt;
  }
  return std::exchange(ready_, std::nullopt);
}

}  // namespace chorus::journal
