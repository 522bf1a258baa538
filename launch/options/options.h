// What the command line asks for.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "launch/file_names.h"
#include "launch/options/sampling_settings.h"
#include "parallel/mesh.h"
#include "runtime/dtype.h"
#include "util/json.h"

namespace chorus {

enum class Command {
  kGenerate,
  kScore,
  kLookahead,
  kDecide,
  kStatus,
  kTokenize,
  kConvert,
  kPlan,
  kDoctor,
  kNone
};

inline constexpr auto kCommandNames =
    std::to_array<std::string_view>({"generate", "score", "lookahead", "decide", "status",
                                     "tokenize", "convert", "plan", "doctor"});

constexpr std::string_view NameOf(Command command) {
  return kCommandNames[static_cast<size_t>(command)];
}

constexpr std::string_view SummaryOf(Command command) {
  constexpr std::array<std::string_view, kCommandNames.size()> kSummaries = {
      "Generate a response for each row",
      "Give the log-probability of each row's text, continuation or choices",
      "Follow the likeliest next tokens of each row",
      "Answer yes-or-no, choice and rating questions with probabilities",
      "Show how far the job of an OUTPUT is, or export its rows so far",
      "Write each row's prompt as the model would get it",
      "Turn a Hugging Face model into a Megatron checkpoint, or back",
      "List the layouts that fit a model on given GPUs, best first",
      "Check this machine's GPUs or CPU, and under mpirun the links between ranks"};
  return kSummaries[static_cast<size_t>(command)];
}

// kNone if there is no such command.
constexpr Command CommandNamed(std::string_view name) {
  return static_cast<Command>(std::ranges::find(kCommandNames, name) - kCommandNames.begin());
}

constexpr bool IsScoring(Command command) {
  return command == Command::kScore || command == Command::kLookahead ||
         command == Command::kDecide;
}

// Whether it is a job, with a coordinator, heartbeats and a journal.
constexpr bool RunsRows(Command command) {
  return command == Command::kGenerate || IsScoring(command);
}

constexpr bool TakesPaths(Command command) {
  return command != Command::kConvert && command != Command::kDoctor;
}

enum class DeviceKind { kAuto, kCpu, kCuda };

struct ModelOptions {
  std::string name;  // a folder or a Hub id
  std::string revision;
  std::string token;  // a secret
  std::string megatron_path;
  std::optional<int64_t> iteration;
  std::string tokenizer;
  std::string tokenizer_revision;  // no flag: a resumed job pins it
  Json config_overrides = Json::object();
  DType dtype = DType::kBF16;
  bool random_weights = false;
  bool generation_config = true;
  bool needs_tokenizer = true;  // no flag: the command says
};

struct InputOptions {
  std::vector<std::string> prompts;
  std::string path;
  std::optional<int64_t> max_rows;
  std::string subset;
  std::string split;
  FileFormat format = FileFormat::kUnknown;  // then each file's name and content tell
  std::string encoding;                      // of text without a byte-order mark; empty is UTF-8

  // These follow from other flags.
  std::vector<std::string> wanted_columns;  // by which a header is known
  std::string token;                        // a secret
  std::string output_path;
  std::string commit;            // of a Hub dataset; a job pins it
  bool may_have_samples = true;  // else each row gives one output row
  bool may_be_openai_batch = false;
  bool openai_batch = false;  // as the first rows have shown
};

struct PromptOptions {
  std::string messages_column;
  std::string prompt_column;
  std::string prompt_template;
  std::string prompt_template_text;
  std::string until_role;
  std::optional<bool> chat;
  std::optional<std::string> system;
  std::string chat_template;
  Json template_arguments = Json::object();
  bool continue_final_message = false;
  // By default a plain prompt gets them. If they are asked for, so does a chat that has none.
  std::optional<bool> add_special_tokens;
  // No flag. A job that release 0.1.0 began goes on with that release's prompts and texts: `input`
  // alone is the prompt, a scored text is wrapped as a chat, and a response loses its first space.
  bool as_first_release = false;
  std::optional<int64_t> template_time;  // no flag: a job pins it
};

// The alternatives and the end tokens are in SamplingSettings, and the column of a state in
// PromptOptions.
struct ScoringOptions {
  std::string continuation_column;
  std::string choices_column;
  bool per_token = false;
  std::string html_path;
  int branches = 5;
  int depth = 2;
  std::string questions_path;
  Json questions;  // for rows that have none
  std::string wording_path;
  std::string wording;

  // These follow from the first rows, and from where the output goes.
  bool first_row_has_choices = false;
  bool for_terminal = false;
};

// What is absent is chosen from the device and the model.
struct EngineOptions {
  DeviceKind device = DeviceKind::kAuto;
  std::optional<int> threads;
  std::string instruction_set = "auto";
  ParallelSizes parallel;
  bool sequence_parallel = false;
  std::optional<bool> nvls_dispatcher;  // else nccl
  std::optional<bool> deterministic;
  std::optional<bool> cuda_graphs;
  std::optional<bool> portable_kernels;
  double timeout_minutes = 60;
  bool static_batches = false;
  std::optional<int> max_sequence_length;
  std::optional<int> max_batch_size;
  std::optional<int> max_batch_tokens;
  std::optional<int> block_size;
  std::optional<double> cache_gb;
  bool chunked_prefill = true;
  bool prefix_cache = true;
  bool speculate = true;
  bool warm_up = false;
  std::optional<bool> cache_latents;
  bool plain_attention = false;
  std::optional<bool> bf16_products;  // by default, as the job began or as is faster
};

struct CoordinatorOptions {
  bool forced = false;  // also with one replica
  std::string host;
  std::optional<int> port;
  double heartbeat_timeout_seconds = 120;
};

enum class CheckpointFormat { kMegatron, kHuggingFace };

// The rest is in ModelOptions, EngineOptions::parallel and OutputOptions.
struct ConvertOptions {
  std::optional<CheckpointFormat> to;
  std::optional<DType> dtype;  // that FP8 weights are widened to
};

// The rest are the options of the job that is planned.
struct PlanOptions {
  std::string gpu;
  int ranks = 1;
  std::optional<int> ranks_per_node;
  std::optional<double> memory_gb;
  std::optional<double> nccl_gb;
  std::optional<double> network_gbps;
  std::optional<int> prompt_tokens;
  ParallelSizes pinned{0, 0, 0, 0};  // 0 is for the plan to choose
  bool all = false;
  bool json = false;
  std::vector<std::string> job_flags;  // of the command line; without paths, sizes and secrets
};

// Of chorus doctor --bench. An empty list stands for its default.
struct BenchOptions {
  bool enabled = false;
  std::vector<std::string> models;
  std::vector<std::string> steps;
  std::vector<std::string> ops;
  std::optional<int> tensor_ranks;  // else each model's own
  std::optional<int> expert_ranks;
  double seconds_per_op = 0.05;
  std::optional<double> peak_tflops;  // else measured
  std::optional<double> peak_gbps;
  bool json = false;
};

struct OutputOptions {
  std::string path;
  std::string column = "response";
  bool overwrite = false;
  bool token_ids = false;
  bool timings = false;
  bool keep_special_tokens = false;
  bool trim = false;
  bool split_reasoning = false;
  int64_t max_errors = 0;
  bool retry_errors = false;
  std::optional<double> time_limit;  // in seconds
  std::string push_to_hub;
  std::optional<bool> private_repo;  // a new one is, unless this says otherwise
};

struct TraceOptions {
  std::string path;
  std::optional<int64_t> limit;  // of each rank's spans
};

// The rest is in OutputOptions.
struct StatusOptions {
  std::string export_path;
  bool json = false;
};

struct ConfigOptions {
  std::vector<std::string> paths;
  std::string flags;  // all that came from them, to compare between ranks; may hold a secret
};

struct Options {
  Command command = Command::kNone;
  ConfigOptions config;
  ModelOptions model;
  InputOptions input;
  PromptOptions prompt;
  bool skip_long_prompts = true;
  SamplingSettings sampling;
  ScoringOptions scoring;
  EngineOptions engine;
  CoordinatorOptions coordinator;
  ConvertOptions convert;
  PlanOptions plan;
  BenchOptions bench;
  OutputOptions output;
  TraceOptions trace;
  StatusOptions status;

  std::vector<std::string> result_flags;  // that give the same rows again; without paths or secrets

  std::vector<std::string> notices;  // about the command line itself
  std::string help;                  // with kNone, the text that was asked for
};

}  // namespace chorus
