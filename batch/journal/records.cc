#include "batch/journal/records.h"

#include <algorithm>
#include <climits>
#include <utility>

namespace chorus::journal {
namespace {

// Far above any real count, and small enough that sums don't overflow int64_t.
constexpr int64_t kLargestCount = int64_t{1} << 48;

bool IsCount(int64_t value) { return value >= 0 && value < kLargestCount; }

void PackKey(const RowKey& key, proto::RowKey& out) {
  out.set_place(key.place);
  out.set_index(key.index);
  out.set_sample(key.sample);
  out.set_input_digest(key.input_digest);
}

void Pack(Job& job, proto::Record& record) { record.set_job(std::move(job.identity)); }

void Pack(Run& run, proto::Record& record) { *record.mutable_run() = std::move(run); }

void Pack(FinishedRow& row, proto::Record& record) {
  proto::FinishedRow& out = *record.mutable_row();
  PackKey(row.key, *out.mutable_key());
  out.set_text(std::move(row.text));
  out.set_reason(static_cast<uint32_t>(row.counts.reason));
  out.set_cut_by_default_length(row.counts.cut_by_default_length);
  const Usage& usage = row.counts.usage;
  out.set_prompt_tokens(usage.prompt_tokens);
  out.set_cached_prompt_tokens(usage.cached_prompt_tokens);
  out.set_generated_tokens(usage.generated_tokens);
  PackCounters(usage, *out.mutable_more_usage(), /*first=*/3);
}

void Pack(RowProgress& progress, proto::Record& record) {
  proto::RowProgress& out = *record.mutable_progress();
  PackKey(progress.key, *out.mutable_key());
  out.set_first_token(progress.first_token);
  out.set_end_token(progress.end_token);
  out.set_bytes(std::move(progress.bytes));
}

void Pack(const Tally& tally, proto::Record& record) {
  proto::Tally& out = *record.mutable_tally();
  out.set_preemptions(tally.counts.preemptions);
  out.set_computed_tokens(tally.counts.computed_tokens);
  out.set_drafted_tokens(tally.counts.drafted_tokens);
  out.set_accepted_tokens(tally.counts.accepted_tokens);
  PackCounters(tally.counts, *out.mutable_more_work(), /*first=*/4);
  out.set_load_seconds(tally.load_seconds);
  out.set_run_seconds(tally.run_seconds);
}

void Pack(const ReplaceableOutput& output, proto::Record& record) {
  record.set_replaceable_output(output.digest);
}

Tally Unpack(const proto::Tally& in) {
  std::vector values = {in.preemptions(), in.computed_tokens(), in.drafted_tokens(),
                        in.accepted_tokens()};
  values.insert(values.end(), in.more_work().begin(), in.more_work().end());
  return {UnpackCounters<WorkCounts>(values), in.load_seconds(), in.run_seconds()};
}

std::optional<RowKey> UnpackKey(const proto::RowKey& in) {
  if (!IsCount(in.place()) || !IsCount(in.index()) || in.sample() < 0 || in.sample() == INT32_MAX) {
    return std::nullopt;
  }
  return RowKey{in.place(), in.index(), in.sample(), in.input_digest()};
}

std::optional<Record> Unpack(proto::FinishedRow& in) {
  const std::optional<RowKey> key = UnpackKey(in.key());
  std::vector usage = {in.prompt_tokens(), in.cached_prompt_tokens(), in.generated_tokens()};
  usage.insert(usage.end(), in.more_usage().begin(), in.more_usage().end());
  if (!key || in.reason() >= kFinishReasonNames.size() || !std::ranges::all_of(usage, IsCount))
    return std::nullopt;
  return FinishedRow{*key,
                     {static_cast<FinishReason>(in.reason()), in.cut_by_default_length(),
                      UnpackCounters<Usage>(usage)},
                     std::move(*in.mutable_text())};
}

std::optional<Record> Unpack(proto::RowProgress& in) {
  const std::optional<RowKey> key = UnpackKey(in.key());
  if (!key || in.first_token() < 0 || in.end_token() <= in.first_token()) return std::nullopt;
  return RowProgress{*key, in.first_token(), in.end_token(), std::move(*in.mutable_bytes())};
}

}  // namespace

std::string Encode(Record record) {
  proto::Record packed;
  std::visit([&](auto& kind) { Pack(kind, packed); }, record);
  return packed.SerializeAsString();
}

std::optional<Record> Decode(std::string_view bytes) {
  proto::Record record;
  if (bytes.size() > INT_MAX || !record.ParseFromString(bytes)) return std::nullopt;
  switch (record.kind_case()) {
    case proto::Record::kJob:
      return Job{record.job()};
    case proto::Record::kRun:
      return record.run();
    case proto::Record::kRow:
      return Unpack(*record.mutable_row());
    case proto::Record::kProgress:
      return Unpack(*record.mutable_progress());
    case proto::Record::kTally:
      return Unpack(record.tally());
    case proto::Record::kReplaceableOutput:
      return ReplaceableOutput{record.replaceable_output()};
    case proto::Record::KIND_NOT_SET:
      break;
  }
  return std::nullopt;
}

}  // namespace chorus::journal
