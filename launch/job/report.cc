#include "launch/job/report.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "launch/generate/row_settings.h"
#include "launch/input/row_reader.h"
#include "launch/journal/run_record.h"
#include "launch/output/hub_upload.h"
#include "launch/scoring/settings.h"
#include "launch/shell_words.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

constexpr size_t kPromptBytesShown = 400;

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json SettingsRecord(const JobFacts& job) {
  const Options& options = job.options;
  const PromptOptions& prompt = options.prompt;
  const LogprobLists lists(options.sampling);
  const auto sampling = [&](bool chat) {
    return SettingsToJson(*SettleRow(options.sampling, chat, options, job.config));
  };
  Json settings = {{"dtype", NameOf(options.model.dtype)},
                   {"bf16_products", job.replica.device().bf16_products},
                   {"tokenizer", options.model.tokenizer},
                   {"config_overrides", options.model.config_overrides},
                   {"deterministic", job.replica.device().deterministic},
                   {"attention_backend", options.engine.plain_attention ? "unfused" : "flash"},
                   {"cache_mla_latents", options.engine.cache_latents.value_or(true)},
                   {"input", options.input.path},
                   {"max_samples", OrNull(options.input.max_rows)},
                   {"messages_column", prompt.messages_column},
                   {"prompt_column", prompt.prompt_column},
                   {"prompt_template", prompt.prompt_template},
                   {"openai_batch", options.input.openai_batch},
                   {"messages_until_role", prompt.until_role},
                   {"chat", OrNull(prompt.chat)},
                   {"system", OrNull(prompt.system)},
                   {"chat_template", prompt.chat_template},
                   {"chat_template_kwargs", prompt.template_arguments},
                   {"continue_final_message", prompt.continue_final_message},
                   {"add_special_tokens", prompt.add_special_tokens.value_or(true)},
                   {"skip_long_prompts", options.skip_long_prompts},
                   {"max_seq_length", job.replica.max_sequence_length()},
                   {"n", options.sampling.n.value_or(1)},
                   {"plain_sampling", sampling(false)},
                   {"chat_sampling", sampling(true)},
                   {"return_log_probs", lists.generated},
                   {"skip_prompt_log_probs", lists.generated && !lists.prompt},
                   {"top_n_logprobs", lists.alternatives},
                   {"output_column", options.output.column},
                   {"return_token_ids", options.output.token_ids},
                   {"return_timings", options.output.timings},
                   {"keep_special_tokens", options.output.keep_special_tokens},
                   {"trim", options.output.trim},
                   {"split_reasoning", options.output.split_reasoning},
                   {"max_errors", options.output.max_errors}};
  if (options.model.random_weights) settings["random_weights"] = true;
  if (options.prompt.as_first_release) settings["as_first_release"] = true;
  if (!options.sampling.column.empty()) settings["sampling_column"] = options.sampling.column;
  if (!IsScoring(options.command)) return settings;
  for (const char* key : {"openai_batch", "n", "plain_sampling", "chat_sampling",
                          "return_log_probs", "skip_prompt_log_probs", "trim", "split_reasoning"}) {
    settings.erase(key);
  }
  settings.update(ScoringSettings(options, job.config));
  return settings;
}

Json SourceRecord(const Options& options, const InputFiles& input, const std::string& column) {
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

// With the commits and the arithmetic that the job used.
std::string CommandThatRepeats(const JobFacts& job, const InputFiles& input) {
  const Options& options = job.options;
  const std::string path =
      input.commit().empty() ? options.input.path : input.name() + "@" + input.commit();
  std::string command = absl::StrCat("chorus ", NameOf(options.command), " ",
                                     path.empty() ? "--output" : QuotePath(path), " ",
                                     QuotePath(options.output.path));
  for (const std::string& word : options.result_flags)
    absl::StrAppend(&command, " ", QuoteForShell(word));
  const Device& device = job.replica.device();
  if (!options.engine.bf16_products && options.model.dtype == DType::kBF16 && !device.is_gpu)
    absl::StrAppend(&command, " ", Bf16ProductsFlag(device.bf16_products));
  if (!job.folder.commit.empty()) absl::StrAppend(&command, " --revision ", job.folder.commit);
  return command;
}

int CountReplicas(const JobFacts& job) { return job.replica.mesh().Size(Axis::kData); }

int CountRanks(const JobFacts& job) {
  const ParallelSizes& sizes = job.options.engine.parallel;
  return sizes.tensor * sizes.pipeline * CountReplicas(job);
}

bool SequenceParallel(const EngineOptions& engine) {
  return engine.sequence_parallel && engine.parallel.tensor > 1;
}

Json LayoutRecord(const JobFacts& job, const Totals& totals) {
  const SchedulerOptions& scheduling = job.replica.scheduling();
  const ParallelSizes& sizes = job.options.engine.parallel;
  return {{"device", job.replica.device().backend->Describe()},
          {"ranks", CountRanks(job)},
          {"tp", sizes.tensor},
          {"pp", sizes.pipeline},
          {"ep", sizes.expert},
          {"etp", sizes.expert_tensor},
          {"replicas", CountReplicas(job)},
          {"sequence_parallel", SequenceParallel(job.options.engine)},
          {"rows_by_replica", totals.rows_by_replica},
          {"engine", scheduling.static_batches ? "static" : "dynamic"},
          {"max_batch_size", scheduling.max_batch_size},
          {"max_batch_tokens", scheduling.max_batch_tokens},
          {"block_size_tokens", scheduling.block_size},
          {"cache_tokens", scheduling.blocks * scheduling.block_size},
          {"loaded_bytes_by_rank", job.replica.loaded_bytes()},
          {"final_bytes", MeasureUsedBytes(job.replica.device())},
          {"chunked_prefill", scheduling.chunked_prefill},
          {"prefix_cache", scheduling.prefix_cache},
          {"speculate", job.options.engine.speculate}};
}

}  // namespace

void PrintOpening(const JobFacts& job, Console& console) {
  const Options& options = job.options;
  const SchedulerOptions& scheduling = job.replica.scheduling();
  const ParallelSizes& sizes = options.engine.parallel;
  console.Line(absl::StrCat("model     ", job.folder.name, " (", job.config.model_type, ", ",
                            NameOf(options.model.dtype), ", context ",
                            job.replica.max_sequence_length(), ")"));
  const Device& device = job.replica.device();
  console.Line(absl::StrCat("device    ", device.backend->Describe(),
                            device.why_no_gpu.empty() ? "" : ", as " + device.why_no_gpu));
  console.Line(absl::StrCat("layout    ", Counted(CountRanks(job), "rank"), ", tp ", sizes.tensor,
                            ", pp ", sizes.pipeline,
                            job.config.decoder.experts
                                ? absl::StrCat(", ep ", sizes.expert, ", etp ", sizes.expert_tensor)
                                : "",
                            ", ", Counted(CountReplicas(job), "replica"),
                            SequenceParallel(options.engine) ? ", sequence parallel" : "",
                            device.deterministic ? "" : ", not deterministic", "; ",
                            scheduling.static_batches ? "static" : "dynamic", " engine, up to ",
                            Counted(scheduling.max_batch_size, "row"), " and ",
                            Counted(scheduling.max_batch_tokens, "token"), " a step"));
  for (const std::string& notice : job.config.notices) console.Notice(notice);
}

void PrintPrompt(const InputRow& row, const Prompt& prompt, const Tokenizer& tokenizer,
                 Console& console) {
  const std::vector<std::string> others =
      prompt.column.empty() ? std::vector<std::string>() : OtherPromptColumns(row, prompt.column);
  console.Line(absl::StrCat(
      "column    ", prompt.column.empty() ? "those of --prompt-template" : prompt.column,
      prompt.chat ? ", as a chat" : "",
      others.empty() ? ""
                     : "; not used: " + absl::StrJoin(others, ", ") + " (see --prompt-column)"));
  const std::string text = tokenizer.Decode(prompt.ids, /*skip_special_tokens=*/false);
  console.Line(absl::StrFormat("prompt %-3d%s (%s)", row.index,
                               QuoteJson(Abbreviate(text, kPromptBytesShown)),
                               Counted(std::ssize(prompt.ids), "token")));
}

void PrintLoaded(const JobFacts& job, double seconds, Console& console) {
  const SchedulerOptions& scheduling = job.replica.scheduling();
  console.Line(absl::StrCat("loaded    in ", FormatDuration(seconds), "; the cache can hold ",
                            scheduling.blocks * scheduling.block_size, " tokens"));
}

void PrintResumed(const Totals& totals, size_t partial_rows, Console& console) {
  if (totals.rows == 0 && partial_rows == 0) return;
  console.Line(absl::StrCat(
      "resumed   ", Counted(totals.rows, "finished row"),
      partial_rows > 0 ? absl::StrCat(" and ", Counted(partial_rows, "partial one")) : ""));
}

void PrintSummary(const Options& options, const Totals& totals, Console& console) {
  console.Line(absl::StrCat("finished  ", Counted(totals.rows, "row"), " in ",
                            FormatDuration(totals.run_seconds), DescribeReasons(totals)));
  console.Line("tokens    " + DescribeTokens(totals));
  if (totals.rows_by_replica.size() > 1) {
    const auto [fewest, most] = std::ranges::minmax(totals.rows_by_replica);
    console.Line(absl::StrCat("replicas  ", totals.rows_by_replica.size(), ", with ", fewest,
                              " to ", Counted(most, "row"), " each"));
  }
  if (totals.counts.drafted_tokens > 0) {
    console.Line(absl::StrCat("drafts    ", totals.counts.accepted_tokens, " of ",
                              Counted(totals.counts.drafted_tokens, "token"), " accepted"));
  }
  if (totals.counts.preemptions > 0) {
    console.Notice(absl::StrCat("the cache was full, which caused ",
                                Counted(totals.counts.preemptions, "preemption"),
                                "; a larger --kv-cache-buffer-size-gb is faster"));
  }
  if (10 * totals.cut_by_default_length > totals.rows) {
    console.Line(absl::StrCat("warning: ", totals.cut_by_default_length, " of ",
                              Counted(totals.rows, "row"),
                              " hit the default length limit; raise it with --max-new-tokens"));
  }
  if (totals.count(FinishReason::kError) > options.output.max_errors) {
    console.Line(absl::StrCat("warning: ", Counted(totals.count(FinishReason::kError), "error row"),
                              ", and --max-errors is ", options.output.max_errors));
  }
}

Json MakeRunRecord(const JobFacts& job, const InputFiles& input, const std::string& column,
                   const Totals& totals, ExitCode code) {
  Json reasons = Json::object();
  for (size_t i = 0; i < totals.by_reason.size(); ++i)
    reasons[kFinishReasonNames[i]] = totals.by_reason[i];
  Json record = {{"format_version", journal::kRunRecordVersion},
                 {"version", CHORUS_VERSION},
                 {"date", absl::FormatTime("%Y-%m-%d %H:%M UTC", absl::Now(), absl::UTCTimeZone())},
                 {"command", CommandThatRepeats(job, input)},
                 {"source", SourceRecord(job.options, input, column)},
                 {"model", job.folder.name},
                 {"model_commit", job.folder.commit},
                 {"model_type", job.config.model_type},
                 {"settings", SettingsRecord(job)},
                 {"layout", LayoutRecord(job, totals)},
                 {"exit_code", static_cast<int>(code)},
                 {"input_rows", totals.input_rows},
                 {"rows", totals.rows},
                 {"resumed_rows", totals.resumed_rows},
                 {"resumed_tokens", totals.resumed_tokens},
                 {"finish_reasons", reasons},
                 {"prompt_tokens", totals.prompt_tokens},
                 {"cached_prompt_tokens", totals.cached_prompt_tokens},
                 {"generated_tokens", totals.generated_tokens},
                 {"preemptions", totals.counts.preemptions},
                 {"computed_tokens", totals.counts.computed_tokens},
                 {"drafted_tokens", totals.counts.drafted_tokens},
                 {"accepted_tokens", totals.counts.accepted_tokens},
                 {"load_seconds", totals.load_seconds},
                 {"run_seconds", totals.run_seconds}};
  if (!job.replica.kernels().is_null()) record["kernels"] = job.replica.kernels();
  const std::string& repo = job.options.output.push_to_hub;
  if (!repo.empty() && code != kExitFailed) record["push_to_hub"] = UploadRecord(repo, "pending");
  return record;
}

Json SettingsFingerprint(const JobFacts& job) {
  Json settings = SettingsRecord(job);
  // Files count by their content, and the rest change no row that has finished.
  for (const char* key :
       {"tokenizer", "config_overrides", "input", "chat_template", "prompt_template",
        "deterministic", "skip_long_prompts", "max_errors", "max_samples"}) {
    settings.erase(key);
  }
  settings["add_special_tokens"] = OrNull(job.options.prompt.add_special_tokens);
  if (!job.config.decoder.latent) settings.erase("cache_mla_latents");
  for (const char* key : {"bf16_products", "openai_batch", "split_reasoning"}) {
    if (!settings.value(key, false))
      settings.erase(key);  // journals without these are the same job
  }
  if (IsScoring(job.options.command)) return settings;

  const SamplingSettings& flags = job.options.sampling;
  for (const char* kind : {"plain_sampling", "chat_sampling"}) {
    Json& sampling = settings[kind];
    sampling.erase("from_model");
    sampling["ignore_eos"] = flags.ignore_eos.value_or(false);
    sampling["termination_id"] = flags.termination_id.value_or(job.config.end_tokens);
    if (flags.stop_token_ids) sampling["stop_token_ids"] = *flags.stop_token_ids;
    if (sampling["greedy"] == true) {
      // A row's own settings can bring these into effect.
      sampling.update({{"temperature", OrNull(flags.temperature)},
                       {"top_k", OrNull(flags.top_k)},
                       {"top_p", OrNull(flags.top_p)},
                       {"min_p", OrNull(flags.min_p)}});
    }
    sampling.erase("greedy");
  }
  return *ParseJson(DumpJson(settings));  // as it will be read back
}

journal::Run DescribeRun(const JobFacts& job, const TextTools& text, int max_new_tokens) {
  const InputOptions& input = job.options.input;
  const Device& device = job.replica.device();
  const auto absolute = [](const std::filesystem::path& path) {
    std::error_code error;
    return std::filesystem::absolute(path, error).string();
  };
  return {.version = CHORUS_VERSION,
          .device = device.is_gpu ? device.backend->Describe() : "cpu",  // all CPUs compute alike
          .deterministic = device.deterministic,
          .input_path = !RowReader::CanReopen(input) ? "-"
                        : IsHubDataset(input.path)   ? input.path
                                                     : absolute(input.path),
          .prompts = input.prompts,
          .tokenizer_file = absolute(text.source.file),
          .subset = input.subset,
          .split = input.split,
          .input_format = input.format,
          .wanted_columns = input.wanted_columns,
          .encoding = input.encoding,
          .max_new_tokens = max_new_tokens};
}

}  // namespace chorus
