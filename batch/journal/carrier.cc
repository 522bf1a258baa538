#include "batch/journal/carrier.h"

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "batch/journal/task_source.h"
#include "data/output/json_row.h"
#include "data/output/openai_batch.h"
#include "util/json_text.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::journal {
namespace {

// Compares an input value (`given`) with the form in which an output in `format` has `stored` it.
bool IsSameValue(std::string_view given, std::string_view stored, OutputFormat format) {
  if (given == stored) return true;
  if (format == OutputFormat::kCsv || format == OutputFormat::kTsv) {
    const auto cell = [](std::string_view value) {
      return value == "null"          ? ""
             : value.starts_with('"') ? UnquoteJson(value)
                                      : std::string(value);
    };
    if (cell(given) == cell(stored)) return true;
    return (given.starts_with('{') || given.starts_with('[')) &&
           IsSameValue(given, cell(stored), OutputFormat::kJsonLines);
  }
  // A tool that edits one line may reformat all the others, so compare parsed values.
  const absl::StatusOr<Json> one = ParseRowJson(given);
  const absl::StatusOr<Json> other = ParseRowJson(stored);
  if (!one.ok() || !other.ok()) return false;
  if (format == OutputFormat::kJsonLines) return DumpJson(*one) == DumpJson(*other);
  // Parquet may turn 1 into 1.0, and makes decimals of huge integers.
  return *one == *other || ((one->is_number_float() || one->is_binary()) && *other == given);
}

}  // namespace

Carrier::Carrier(RowReader& input, const SamplingSettings& sampling, Rules rules,
                 const std::map<int64_t, RowProgress>& partial, Keep keep, Drop drop)
    : input_(input),
      sampling_(sampling),
      rules_(std::move(rules)),
      partial_(partial),
      next_partial_(partial.begin()),
      keep_(std::move(keep)),
      drop_(std::move(drop)) {}

absl::StatusOr<bool> Carrier::AdvanceTo(int64_t index) {
  while (row_.index < index) {
    if (input_.done()) return false;
    ASSIGN_OR_RETURN(std::optional<InputRow> next, input_.Next(std::chrono::minutes(1)));
    if (!next) continue;
    row_ = *std::move(next);
    first_place_ += std::exchange(samples_, CountSamples(row_, input_, sampling_));
    answered_.reset();
    // An unfinished row's tokens have no columns to compare, only the input's digest up to the row.
    for (; next_partial_ != partial_.end() && next_partial_->second.key.index <= row_.index;
         ++next_partial_) {
      if (next_partial_->second.key.input_digest == row_.digest) keep_(next_partial_->second);
    }
  }
  return row_.index == index;
}

bool Carrier::IsResultOfRow(std::string_view result) const {
  if (row_.is_request)
    return absl::StrContains(result, "\"request_id\":" + QuoteJson(RequestIdOf(row_)));
  absl::flat_hash_map<std::string, std::string_view> stored;
  for (JsonMember& member : SplitJsonObject(result)) stored[std::move(member.key)] = member.value;
  for (const std::string& own : rules_.own_columns) stored.erase(own);
  for (const auto& [key, value, text] : SplitJsonObject(row_.text)) {
    const auto found = stored.extract(key);
    // Release 0.1.0 dropped partition columns and pandas' RangeIndex.
    const bool may_be_index = row_.kind == RowKind::kTable && absl::ascii_isdigit(value.back());
    if (found.empty() && rules_.from_first_release &&
        (may_be_index || input_.files().IsPartitionColumn(key)))
      continue;
    if (!IsSameValue(value, found.empty() ? "null" : found.mapped(), rules_.format)) return false;
  }
  return std::ranges::all_of(
      stored, [&](const auto& left) { return IsSameValue("null", left.second, rules_.format); });
}

std::string Carrier::WithCurrentColumns(std::string_view result) const {
  JsonObjectText object(row_, rules_.own_columns);
  for (const JsonMember& member : SplitJsonObject(result)) {
    if (std::ranges::count(rules_.own_columns, member.key) > 0)
      object.AddRaw(member.key, member.value);
  }
  return std::move(object).Close() + "\n";
}

absl::Status Carrier::CheckComparable() const {
  // A missing flag, such as --encoding, is a likelier cause than an edit, so don't drop the result.
  if (!row_.error.ok())
    return Invalid(row_.origin,
                   " has a finished result, and now cannot be read: ", row_.error.message());
  if (row_.is_request && rules_.from_first_release) {
    return Invalid(
        "the batch has changed, and release 0.1.0 did not record which request a result is for. "
        "Undo that, or give --overwrite to start again");
  }
  return absl::OkStatus();
}

absl::Status Carrier::Take(FinishedRow earlier) {
  const FinishReason reason = earlier.counts.reason;
  const bool is_result = reason != FinishReason::kError && reason != FinishReason::kSkipped;
  ASSIGN_OR_RETURN(const bool in_input, AdvanceTo(earlier.key.index));
  if (!in_input) {
    if (!is_result) return absl::OkStatus();
    ++counts_.beyond_input;
    return drop_(earlier.text);
  }
  const bool unchanged =
      row_.index < rules_.unchanged_rows || earlier.key.input_digest == row_.digest;
  // Rerun a failed row if the input changed: it may lack columns to compare, and its error names a
  // line that may have moved. Also rerun those of release 0.1.0, which gave them scores of zero.
  if (!is_result && (!unchanged || rules_.from_first_release ||
                     (reason == FinishReason::kError && rules_.retries_errors)))
    return absl::OkStatus();
  if (!unchanged) RETURN_IF_ERROR(CheckComparable());
  if (!answered_) answered_ = unchanged || IsResultOfRow(StripSpace(earlier.text));
  if (!*answered_ || earlier.key.sample >= samples_) {
    ++counts_.changed;
    return drop_(earlier.text);
  }
  counts_.kept += is_result ? 1 : 0;

  const bool batch = row_.is_request;
  if (!batch && (!unchanged || rules_.format != OutputFormat::kJsonLines))
    earlier.text = WithCurrentColumns(StripSpace(earlier.text));
  const RowCounts others{.reason = reason,
                         .usage = {.prompt_tokens = earlier.counts.usage.prompt_tokens}};
  const int32_t sample = earlier.key.sample;
  earlier.key = {first_place_ + sample, row_.index, sample, row_.digest};
  keep_(std::move(earlier));
  // A finished OpenAI batch has one line per request, which covers its other samples too.
  for (int32_t other = 1; batch && rules_.from_output && other < samples_; ++other)
    keep_(FinishedRow{{first_place_ + other, row_.index, other, row_.digest}, others});
  return absl::OkStatus();
}

absl::StatusOr<Carrier::Counts> Carrier::Finish() {
  if (!partial_.empty()) RETURN_IF_ERROR(AdvanceTo(partial_.rbegin()->second.key.index).status());
  return counts_;
}

}  // namespace chorus::journal
