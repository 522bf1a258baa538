#include "launch/journal/records.h"

#include <climits>
#include <utility>

#include "journal.pb.h"

namespace chorus::journal {
namespace {

// Far above any job, and far enough below the limit of the type for sums.
constexpr int64_t kLargestCount = int64_t{1} << 48;

bool IsCount(int64_t value) { return value >= 0 && value < kLargestCount; }

void PackKey(const RowKey& key, proto::RowKey& out) {
  out.set_place(key.place);
  out.set_index(key.index);
  out.set_sample(key.sample);
  out.set_input_digest(key.input_digest);
}

void Pack(Job& job, proto::Record& record) { record.set_job(std::move(job.identity)); }

void Pack(const Run& run, proto::Record& record) {
  proto::Run& out = *record.mutable_run();
  out.set_version(run.version);
  out.set_device(run.device);
  out.set_deterministic(run.deterministic);
  out.set_input_path(run.input_path);
  for (const std::string& prompt : run.prompts) out.add_prompts(prompt);
  out.set_tokenizer_file(run.tokenizer_file);
  out.set_subset(run.subset);
  out.set_split(run.split);
  out.set_input_format(static_cast<uint32_t>(run.input_format));
  out.mutable_wanted_columns()->Add(run.wanted_columns.begin(), run.wanted_columns.end());
  out.mutable_schemas()->Add(run.schemas.begin(), run.schemas.end());
  out.set_encoding(run.encoding);
  out.set_max_new_tokens(run.max_new_tokens);
}

void Pack(FinishedRow& row, proto::Record& record) {
  proto::FinishedRow& out = *record.mutable_row();
  PackKey(row.key, *out.mutable_key());
  out.set_text(std::move(row.text));
  out.set_reason(static_cast<uint32_t>(row.counts.reason));
  out.set_cut_by_default_length(row.counts.cut_by_default_length);
  out.set_prompt_tokens(row.counts.prompt_tokens);
  out.set_cached_prompt_tokens(row.counts.cached_prompt_tokens);
  out.set_generated_tokens(row.counts.generated_tokens);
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
  out.set_load_seconds(tally.load_seconds);
  out.set_run_seconds(tally.run_seconds);
}

void Pack(const ReplaceableOutput& output, proto::Record& record) {
  record.set_replaceable_output(output.digest);
}

Tally Unpack(const proto::Tally& in) {
  return {{in.preemptions(), in.computed_tokens(), in.drafted_tokens(), in.accepted_tokens()},
          in.load_seconds(),
          in.run_seconds()};
}

std::optional<RowKey> UnpackKey(const proto::RowKey& in) {
  if (!IsCount(in.place()) || !IsCount(in.index()) || in.sample() < 0 || in.sample() == INT32_MAX) {
    return std::nullopt;
  }
  return RowKey{in.place(), in.index(), in.sample(), in.input_digest()};
}

std::optional<Record> Unpack(proto::FinishedRow& in) {
  const std::optional<RowKey> key = UnpackKey(in.key());
  if (!key || in.reason() >= kFinishReasonNames.size() || !IsCount(in.prompt_tokens()) ||
      !IsCount(in.cached_prompt_tokens()) || !IsCount(in.generated_tokens())) {
    return std::nullopt;
  }
  return FinishedRow{*key,
                     {static_cast<FinishReason>(in.reason()), in.cut_by_default_length(),
                      in.prompt_tokens(), in.cached_prompt_tokens(), in.generated_tokens()},
                     std::move(*in.mutable_text())};
}

std::optional<Record> Unpack(proto::RowProgress& in) {
  const std::optional<RowKey> key = UnpackKey(in.key());
  if (!key || in.first_token() < 0 || in.end_token() <= in.first_token()) return std::nullopt;
  return RowProgress{*key, in.first_token(), in.end_token(), std::move(*in.mutable_bytes())};
}

Run Unpack(const proto::Run& in) {
  return {.version = in.version(),
          .device = in.device(),
          .deterministic = in.deterministic(),
          .input_path = in.input_path(),
          .prompts = {in.prompts().begin(), in.prompts().end()},
          .tokenizer_file = in.tokenizer_file(),
          .subset = in.subset(),
          .split = in.split(),
          .input_format = static_cast<FileFormat>(in.input_format()),
          .wanted_columns = {in.wanted_columns().begin(), in.wanted_columns().end()},
          .schemas = {in.schemas().begin(), in.schemas().end()},
          .encoding = in.encoding(),
          .max_new_tokens = in.max_new_tokens()};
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
      return Unpack(record.run());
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
