#include "batch/job_record.h"

#include "absl/time/clock.h"
#include "batch/hub_upload.h"
#include "batch/journal/run_record.h"
#include "batch/settings.h"
#include "data/input/row_reader.h"
#include "util/shell_words.h"

namespace chorus {
namespace {

Json SourceRecord(const JobOptions& options, const InputFiles& input, const std::string& column) {
  const std::string& path = options.input.path;
  Json source = {{"name", !input.commit().empty() || path == "-" ? input.name()
                          : path.empty()                         ? "--prompt"
                                                                 : path},
                 {"commit", input.commit()},
                 {"subset", options.input.subset},
                 {"split", options.input.split},
                 {"column", column}};
  if (!options.prompt.prompt_template.empty())
    source["template"] = options.prompt.prompt_template_text;
  if (!options.scoring.wording_path.empty()) source["template"] = options.scoring.wording;
  return source;
}

// The command that reproduces the job, with the commits and --bf16-products setting that it used.
std::string CommandThatRepeats(const JobFacts& job, const InputFiles& input) {
  const JobOptions& options = job.options;
  const std::string path =
      input.commit().empty() ? options.input.path : input.name() + "@" + input.commit();
  std::string command = absl::StrCat("chorus ", CommandOf(options.kind), " ",
                                     path.empty() ? "--output" : QuotePath(path), " ",
                                     QuotePath(options.output.path));
  for (const std::string& word : options.flags.to_repeat)
    absl::StrAppend(&command, " ", QuoteForShell(word));
  const Device& device = job.setup.device;
  if (!options.engine.bf16_products && options.model.dtype == DType::kBF16 && !device.is_gpu)
    absl::StrAppend(&command, " ", Bf16ProductsFlag(device.bf16_products));
  if (!job.setup.folder.commit.empty())
    absl::StrAppend(&command, " --revision ", job.setup.folder.commit);
  return command;
}

Json LayoutRecord(const JobFacts& job, const Totals& totals) {
  const SchedulerOptions& scheduling = job.setup.sizes.scheduling;
  const ParallelSizes& sizes = job.options.engine.parallel;
  return {{"device", job.setup.device.backend->Describe()},
          {"ranks", job.ranks()},
          {"tp", sizes.tensor},
          {"pp", sizes.pipeline},
          {"ep", sizes.expert},
          {"etp", sizes.expert_tensor},
          {"replicas", job.setup.replicas()},
          {"sequence_parallel", job.sequence_parallel()},
          {"rows_by_replica", totals.rows_by_replica},
          {"engine", scheduling.static_batches ? "static" : "dynamic"},
          {"max_batch_size", scheduling.max_batch_size},
          {"max_batch_tokens", scheduling.max_batch_tokens},
          {"block_size_tokens", scheduling.block_size},
          {"cache_tokens", job.setup.sizes.executor.cache_tokens()},
          {"weight_bytes", job.setup.weight_bytes},
          {"loaded_bytes_by_rank", job.setup.loaded_bytes},
          {"final_bytes", MeasureUsedBytes(job.setup.device)},
          {"chunked_prefill", scheduling.chunked_prefill},
          {"prefix_cache", scheduling.prefix_cache},
          {"speculate", job.options.engine.speculate}};
}

}  // namespace

Json MakeRunRecord(const JobFacts& job, const InputFiles& input, const std::string& column,
                   const Totals& totals, ExitCode code) {
  Json record = {{"format_version", journal::kRunRecordVersion},
                 {"version", CHORUS_VERSION},
                 {"date", absl::FormatTime("%Y-%m-%d %H:%M UTC", absl::Now(), absl::UTCTimeZone())},
                 {"command", CommandThatRepeats(job, input)},
                 {"source", SourceRecord(job.options, input, column)},
                 {"model", job.setup.folder.name},
                 {"model_commit", job.setup.folder.commit},
                 {"model_type", job.setup.config.model_type},
                 {"settings", SettingsRecord(job)},
                 {"layout", LayoutRecord(job, totals)},
                 {"exit_code", static_cast<int>(code)},
                 {"input_rows", totals.input_rows},
                 {"rows", totals.rows},
                 {"resumed_rows", totals.resumed_rows},
                 {"resumed_tokens", totals.resumed_tokens},
                 {"finish_reasons", ReasonsAsJson(totals)}};
  WriteCounters(totals.usage, record);
  WriteCounters(totals.counts, record);
  record["load_seconds"] = totals.load_seconds;
  record["run_seconds"] = totals.run_seconds;
  if (!job.setup.kernels.is_null()) record["kernels"] = job.setup.kernels;
  const std::string& repo = job.options.output.push_to_hub;
  if (!repo.empty() && code != kExitFailed) record["push_to_hub"] = UploadRecord(repo, "pending");
  return record;
}

journal::Run DescribeRun(const JobFacts& job, int max_new_tokens) {
  const InputOptions& input = job.options.input;
  const Device& device = job.setup.device;
  const auto absolute = [](const std::filesystem::path& path) {
    std::error_code error;
    return std::filesystem::absolute(path, error).string();
  };
  journal::Run run;
  run.set_version(CHORUS_VERSION);
  run.set_device(device.is_gpu ? device.backend->Describe() : "cpu");  // CPUs give the same bits
  run.set_deterministic(device.deterministic);
  run.set_input_path(!RowReader::CanReopen(input) ? "-"
                     : IsHubDataset(input.path)   ? input.path
                                                  : absolute(input.path));
  run.mutable_prompts()->Add(input.prompts.begin(), input.prompts.end());
  run.set_tokenizer_file(absolute(job.setup.text.source.file));
  run.set_subset(input.subset);
  run.set_split(input.split);
  run.set_input_format(static_cast<uint32_t>(input.format));
  run.mutable_wanted_columns()->Add(input.wanted_columns.begin(), input.wanted_columns.end());
  run.set_encoding(input.encoding);
  run.set_max_new_tokens(max_new_tokens);
  return run;
}

}  // namespace chorus
