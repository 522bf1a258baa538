#include "launch/options/flags.h"

#include "absl/strings/str_replace.h"
#include "launch/options/duration.h"
#include "session/plan/hardware.h"
#include "tasks/prompts/chat_messages.h"
#include "tasks/prompts/prompt_template.h"
#include "util/text_decoder.h"

namespace chorus {
namespace {

using enum Effect;

constexpr int kMaxTokens = 1 << 30;
constexpr int kMaxRanks = 1 << 15;

void DeclareDevice(FlagGroup group, EngineOptions& engine) {
  group.Choice(
      "--device", kMayChange, engine.device,
      {{"auto", DeviceKind::kAuto}, {"cpu", DeviceKind::kCpu}, {"cuda", DeviceKind::kCuda}},
      "auto (default): a GPU if there is one; cpu or cuda");
}

void DeclareArithmetic(FlagGroup group, Options& options) {
  group.Choice("--dtype", kShapesResults, options.model.dtype,
               {{"bf16", DType::kBF16},
                {"bfloat16", DType::kBF16},
                {"fp16", DType::kF16},
                {"float16", DType::kF16},
                {"fp32", DType::kF32},
                {"float32", DType::kF32}},
               "Of the weights and the cache: bf16 (default), fp16 or fp32");
  group.Bool("--bf16-products,!--no-bf16-products", kShapesResults, options.engine.bf16_products,
             "With --dtype bf16, round the inputs of products to it; on where that is faster");
}

void DeclareTimeout(FlagGroup group, EngineOptions& engine) {
  group.Positive("--distributed-timeout-minutes", kMayChange, engine.timeout_minutes,
                 "The longest wait for another rank; 60 by default");
}

void DeclareConfig(FlagGroup group, Options& options) {
  group.Value("--config", kThisRunOnly, "FILE",
              "Flags from YAML; a later file wins, and the command line most",
              [&](const std::string& path) {
                options.config_paths.push_back(path);
                return path.empty() ? "the value is empty" : "";
              });
}

void DeclareModel(FlagGroup group, Options& options) {
  ModelOptions& model = options.model;
  group.Name("--model,--hf-model-path,--model-id", kNamesContent, "PATH", model.name,
             "A folder or a Hub id");
  group.Name("--revision", kNamesContent, "NAME", model.revision,
             "A branch, tag or commit on the Hub");
  group.Value("--hf-token", kThisRunOnly, "TOKEN", "Else HF_TOKEN, or the saved login",
              [&](const std::string& token) {
                model.token = token;
                return "";
              });
  group.Name("--megatron-model-path", kNamesContent, "DIR", model.megatron_path,
             "Weights from a Megatron checkpoint");
  group.Count("--iteration", kNamesContent, model.iteration, 0, INT64_MAX,
              "Which of its saves; else the latest");
  group.Name("--tokenizer", kNamesContent, "PATH", model.tokenizer,
             "A tokenizer.json, SentencePiece model or vocab.json; or its folder or Hub id");
  group.Switch("--trust-remote-code", kMayChange, "Accepted; chorus never runs a model's code",
               [&](bool) {
                 options.notices.emplace_back(
                     "--trust-remote-code is not needed: chorus never runs a model's code");
               });
  if (options.command != Command::kConvert) {
    group.Count("--threads", kThisRunOnly, options.engine.threads, 1, 1024,
                "Else this rank's share of the cores");
  }
  if (options.command == Command::kTokenize) return;
  group.Object("--config-overrides", kNamesContent, model.config_overrides,
               "Changes to config.json");
  if (options.command == Command::kConvert) return;

  DeclareArithmetic(group, options);
  DeclareDevice(group, options.engine);
  group.Name("--instruction-set", kMayChange, "NAME", options.engine.instruction_set,
             "auto (default), avx512, avx2, sse2 or neon");
  group.Offer("--instruction-set", std::array{"auto", "avx512", "avx2", "sse2", "neon"});
  group.Bool("--random-weights", kShapesResults, model.random_weights,
             "Make up the weights on the device and read none, to time a model's shape");
}

void DeclareParallel(FlagGroup group, Options& options) {
  EngineOptions& engine = options.engine;
  ParallelSizes& sizes = options.command == Command::kPlan ? options.plan.pinned : engine.parallel;
  group.Count("--tp", kThisRunOnly, sizes.tensor, 1, kMaxRanks,
              "Tensor-parallel ranks, started by mpirun");
  group.Count("--pp", kThisRunOnly, sizes.pipeline, 1, kMaxRanks,
              "Pipeline stages; ranks beyond --tp times --pp become replicas");
  group.Bool("--sequence-parallel", kThisRunOnly, engine.sequence_parallel,
             "Each tensor-parallel rank normalises a share of the tokens");
  group.Count("--ep", kThisRunOnly, sizes.expert, 1, kMaxRanks,
              "Ranks that share out a layer's experts");
  group.Count("--etp", kThisRunOnly, sizes.expert_tensor, 1, kMaxRanks,
              "Ranks that share each expert");
  group.Choice("--inference-moe-token-dispatcher-type", kThisRunOnly, engine.nvls_dispatcher,
               {{"nccl", false}, {"nvls", true}},
               "nccl (default); nvls also registers its buffers, for NVLink multicast");
  group.Bool("--deterministic,!--no-deterministic", kMayChange, engine.deterministic,
             "The same bytes on every layout; the default on the CPU, not on a GPU");
  CoordinatorOptions& coordinator = options.coordinator;
  group.Bool("--use-coordinator", kThisRunOnly, coordinator.forced,
             "Also with one replica; several always have it");
  group.Name("--coordinator-host", kThisRunOnly, "HOST", coordinator.host,
             "Where the other ranks reach rank 0");
  group.Count("--coordinator-port", kThisRunOnly, coordinator.port, 0, 65535, "Else a free port");
  group.Positive("--heartbeat-timeout", kThisRunOnly, coordinator.heartbeat_timeout_seconds,
                 "Seconds of silence after which a rank counts as lost; 120 by default");
  DeclareTimeout(group, engine);
}

void DeclarePromptSource(FlagGroup group, PromptOptions& prompt) {
  group.Name("--messages-column", kShapesResults, "NAME", prompt.messages_column,
             "The column that holds chats");
  group.Name("--prompt-column", kShapesResults, "NAME", prompt.prompt_column,
             "The column that holds text, which a chat model gets as a user message");
  group.Name("--prompt-template", kNamesContent, "FILE", prompt.prompt_template,
             "Jinja over the columns gives that text; or the template itself");
  group.Name("--messages-until-role", kShapesResults, "ROLE", prompt.until_role,
             "Keep a chat up to its last message of this role");
  group.FileOrText(
      "--user-turn", kShapesSettings,
      "Append a user message: Jinja over the columns, or a file that holds it",
      [&](const std::string& text) {
        prompt.user_turn = text;
        return std::string(
            PromptTemplate::Compile(text, /*time=*/std::nullopt, "--user-turn").status().message());
      });
  group.JsonFile("--tools", kShapesSettings,
                 "A JSON list of tools, for chats that have none; or the list itself",
                 [&](Json tools) {
                   const auto is_object = [](const Json& tool) { return tool.is_object(); };
                   if (!tools.is_array() || tools.empty() ||
                       !std::all_of(tools.begin(), tools.end(), is_object))
                     return "expected a list of one or more tools";
                   for (Json& tool : tools) NameParameters(tool);
                   prompt.tools = AsFunctions(std::move(tools));
                   return "";
                 });
  group.Bool("--continue-final-message", kShapesResults, prompt.continue_final_message,
             "Go on with a chat's last message");
  group.Bool("--chat,!--no-chat", kShapesResults, prompt.chat,
             "Wrap plain prompts as a user message");
}

void DeclareInput(FlagGroup group, Options& options) {
  InputOptions& input = options.input;
  PromptOptions& prompt = options.prompt;
  group.Value("--prompt", kNamesContent, "TEXT", "A prompt; may be repeated",
              [&](const std::string& text) {
                input.prompts.push_back(text);
                return "";
              });
  group.Name("--input,--prompt-file", kNamesContent, "FILE", input.path, "Same as INPUT");
  group.Name("--subset", kNamesContent, "NAME", input.subset,
             "Of a dataset folder or a Hub dataset");
  group.Name("--split", kNamesContent, "NAME", input.split, "Of such a dataset; train by default");
  group.Choice("--input-format", kNamesContent, input.format,
               {{"text", FileFormat::kText},
                {"json", FileFormat::kJson},
                {"jsonl", FileFormat::kJson},
                {"csv", FileFormat::kCsv},
                {"tsv", FileFormat::kTsv}},
               "text, json, csv or tsv, where a name doesn't say, as for a pipe");
  group.Value("--encoding", kNamesContent, "NAME",
              "Of text with no byte-order mark, such as cp1252; else UTF-8",
              [&](const std::string& name) {
                input.encoding = name == "latin-1" ? "latin1" : name;  // as Python spells it
                return TextDecoder::Knows(input.encoding)
                           ? ""
                           : "expected one of iconv's names, such as cp1252, shift_jis or utf-16le";
              });
  group.Count("--max-samples,--prompt-file-num-truncate", kMayChange, input.max_rows, 1, INT64_MAX,
              "Read only this many rows");
  if (options.command == Command::kDecide) {
    group.Name("--state-column,--prompt-column,--messages-column", kShapesSettings, "NAME",
               prompt.prompt_column, "The column that the questions are about; state by default");
  } else {
    DeclarePromptSource(group, prompt);
  }
  group.Value("--system", kShapesResults, "TEXT",
              "A system message for chats that have none; implies --chat",
              [&](const std::string& text) {
                prompt.system = text;
                return FindInvalidUtf8(text) == std::string::npos ? "" : "expected UTF-8";
              });
  group.Name("--chat-template", kNamesContent, "FILE", options.model.chat_template,
             "Another Jinja template");
  group.Object("--chat-template-kwargs", kShapesResults, prompt.template_arguments,
               "Variables for the template");

  group.Bool("--add-special-tokens,!--no-add-special-tokens", kShapesResults,
             prompt.add_special_tokens,
             "A plain prompt gets its tokenizer's BOS (default); if given, also any EOS");
  if (options.command == Command::kTokenize) return;
  group.Bool("--skip-long-prompts,!--no-skip-long-prompts", kMayChange, options.skip_long_prompts,
             "Skip a prompt that fills the context (default), or fail the job");
}

bool TakesSamplingKey(Command command, std::string_view key) {
  if (!IsScoring(command)) return true;
  if (key == "top_n_logprobs") return command != Command::kDecide;
  return command == Command::kLookahead && (key == "termination_id" || key == "ignore_eos");
}

void DeclareSampling(FlagGroup group, Options& options, Json& sampling) {
  for (const SamplingKey& key : SamplingKeys()) {
    if (!TakesSamplingKey(options.command, key.name)) continue;
    const std::string flag = "--" + absl::StrReplaceAll(key.name, {{"_", "-"}});
    const auto set = [&options, &sampling, &key](Json value) {
      Json& stored = sampling[key.name] = std::move(value);
      return std::string(key.set(stored, options.sampling).message());
    };
    if (key.kind == SettingKind::kSwitch) {
      const bool on_by_default = key.name == "parallel_tool_calls";
      group.Switch(on_by_default ? absl::StrCat(flag, ",!--no-", flag.substr(2)) : flag,
                   kShapesSettings, key.help, [set, flag](bool on) {
                     if (const std::string problem = set(on); !problem.empty())
                       throw CLI::ValidationError(absl::StrCat(flag, ": ", problem));
                   });
      continue;
    }
    if (key.kind == SettingKind::kObject) {
      group.Value(flag, kShapesSettings, "JSON", key.help, set);
      continue;
    }
    if (key.kind == SettingKind::kFile) {
      group.FileOrText(flag, kShapesSettings, key.help, set);
      continue;
    }
    const bool numeric = key.kind == SettingKind::kNumber || key.kind == SettingKind::kNumbers;
    const bool list = key.kind == SettingKind::kNumbers || key.kind == SettingKind::kWords;
    const std::string type = absl::StrCat(numeric ? "N" : "WORD", list ? kListMark : "");
    group.Value(flag, kShapesSettings, type, key.help,
                [set, numeric, list, &sampling, &key](const std::string& text) {
                  Json value = numeric ? NumberOrText(text) : Json(text);
                  if (!list) return set(std::move(value));
                  Json values = sampling.value(key.name, Json::array());
                  values.push_back(std::move(value));
                  return set(std::move(values));
                });
    if (key.name == "logprobs_mode") group.Offer(flag, kLogprobsModeNames);
  }
  if (IsScoring(options.command)) return;
  group.Name("--sampling-column", kShapesResults, "NAME", options.sampling.column,
             "The column of a row's own settings; sampling, unless the row is a job's output");
  group.Bool("--generation-config,!--no-generation-config", kShapesSettings,
             options.model.generation_config,
             "Chats follow the model's generation_config.json (default)");
}

void DeclareScore(FlagGroup group, Options& options) {
  ScoringOptions& scoring = options.scoring;
  group.Name("--continuation-column", kShapesResults, "NAME", scoring.continuation_column,
             "The text to score after the prompt; continuation by default");
  group.Name("--choices-column", kShapesResults, "NAME", scoring.choices_column,
             "A list of such texts; choices by default");
  group.Bool("--per-token", kShapesResults, scoring.per_token,
             "Write each token's span, loss and alternatives");
  group.Name("--html", kShapesSettings, "FILE", options.html_path,
             "Also write a page that shades each token by its loss");
}

void DeclareLookahead(FlagGroup group, ScoringOptions& scoring) {
  group.Count("--branches", kShapesResults, scoring.branches, 1, kMaxAlternatives,
              "How many of the likeliest next tokens to follow; 5 by default");
  group.Count("--depth", kShapesResults, scoring.depth, 1, kMaxTokens,
              "The tokens in each branch; 2 by default");
}

void DeclareQuestions(FlagGroup group, ScoringOptions& scoring) {
  group.Name("--questions", kShapesResults, "FILE", scoring.questions_path,
             "JSON with the questions for rows that have none");
}

void DeclareScoring(FlagGroup group, Options& options) {
  if (options.command == Command::kScore) return DeclareScore(group, options);
  if (options.command == Command::kLookahead) return DeclareLookahead(group, options.scoring);
  DeclareQuestions(group, options.scoring);
  group.Name("--prompt-template", kNamesContent, "FILE", options.scoring.wording_path,
             "Jinja that words each question");
}

void DeclareKernels(FlagGroup& group, EngineOptions& engine) {
  group.Choice("--kernels", kMayChange, engine.portable_kernels,
               {{"auto", false}, {"portable", true}},
               "On a GPU. auto (default): the fastest that pass a check; portable: only our own");
}

void DeclareEngine(FlagGroup group, Options& options) {
  EngineOptions& engine = options.engine;
  group.Choice("--engine", kMayChange, engine.scheduling.static_batches,
               {{"dynamic", false}, {"static", true}},
               "dynamic (default), or static: fixed batches, each run to its end");
  group.Bool("--use-legacy-generation", kMayChange, engine.scheduling.static_batches,
             "Same as --engine static");
  group.Count("--max-seq-length", kShapesResults, engine.max_sequence_length, 2, kMaxTokens,
              "Of prompt and response together; else the model's context");
  group.Count("--max-batch-size", kMayChange, engine.max_batch_size, 1, 1 << 20,
              "Sequences that run at once");
  group.Count("--max-batch-tokens", kMayChange, engine.max_batch_tokens, 1, 1 << 24,
              "Tokens in one step");
  group.Count("--block-size-tokens", kMayChange, engine.block_size, 1, 1 << 16,
              "Of a cache block; multiples of 16 are fastest");
  group.Positive("--kv-cache-buffer-size-gb", kMayChange, engine.cache_gb,
                 "Each rank's cache in GiB; else what a GPU has free, or half of the host's");
  group.Bool("--enable-chunked-prefill,!--no-enable-chunked-prefill", kMayChange,
             engine.scheduling.chunked_prefill, "Spread a prompt over several steps (default)");
  group.Bool("--prefix-cache,!--no-prefix-cache", kMayChange, engine.scheduling.prefix_cache,
             "Compute a shared prefix once (default)");
  group.Bool("--speculate,!--no-speculate", kMayChange, engine.speculate,
             "Verify tokens drafted from a row's own text when steps are small (default)");
  group.Bool("--cache-mla-latents,!--no-cache-mla-latents", kShapesResults, engine.cache_latents,
             "Latent attention caches its latents (default), not whole keys and values");
  group.Bool("--cuda-graphs,!--no-cuda-graphs", kMayChange, engine.cuda_graphs,
             "Replay small steps as CUDA graphs (default)");
  DeclareKernels(group, engine);
  group.Bool("--warm-up", kThisRunOnly, options.warm_up,
             "Run a step of each size while loading, so that the rows' time is that of a long job");
  group.Choice("--attention-backend,--attn-implementation", kShapesResults, engine.plain_attention,
               {{"auto", false},
                {"flash", false},
                {"fused", false},
                {"paged|sdpa", false},
                {"paged|flash_attention_2", false},
                {"unfused", true},
                {"local", true},
                {"eager", true}},
               "auto or flash: the tiled kernel; unfused: the plain one");
}

void DeclareReplyColumns(FlagGroup& group, ResponseOptions& response) {
  group.Bool("--parse-json,!--no-parse-json", kShapesSettings, response.parse_json,
             "Give a JSON answer's value a column; on with --json-schema or --json-object");
  group.Bool("--parse-tool-calls,!--no-parse-tool-calls", kShapesSettings,
             response.parse_tool_calls,
             "Give tool calls a column; on with --tools or --tool-choice");
  group.JsonFile("--response-template", kShapesSettings,
                 "How to parse a reply, in transformers' format; else the model's own",
                 [&](Json value) {
                   response.response_template = std::move(value);
                   return response.response_template.is_object() ? "" : "expected a JSON object";
                 });
  group.Bool("--return-messages", kShapesResults, response.messages,
             "Write the chat with the reply appended");
}

void DeclareOutput(FlagGroup group, Options& options) {
  OutputOptions& output = options.output;
  group.Name("--output", kThisRunOnly, "FILE", output.path, "Same as OUTPUT");
  group.Bool("--overwrite", kThisRunOnly, output.overwrite,
             "Start again, replacing an existing OUTPUT");
  group.Count("--max-errors", kMayChange, output.max_errors, 0, INT64_MAX,
              "Error rows that still give exit code 0");
  if (options.command == Command::kTokenize) return;
  group.Name("--output-column", kShapesResults, "NAME", output.column,
             output.column + " by default");
  group.Bool("--return-token-ids", kShapesResults, options.response.token_ids,
             "Write the prompt's and the response's ids");
  group.Bool("--return-timings", kShapesResults, output.timings, "Write each row's seconds");
  if (!IsScoring(options.command) || options.command == Command::kLookahead)
    group.Bool("--keep-special-tokens", kShapesResults, options.response.keep_special_tokens,
               "Leave them in the response");
  if (!IsScoring(options.command)) {
    group.Bool("--trim", kShapesResults, output.trim, "Strip the white space around a response");
    group.Bool("--split-reasoning", kShapesResults, options.response.split_reasoning,
               "Give the thinking a column of its own");
    DeclareReplyColumns(group, options.response);
  }
  group.Name("--push-to-hub", kThisRunOnly, "REPO", output.push_to_hub,
             "Upload the finished dataset folder");
  group.Bool("--private,!--public", kThisRunOnly, output.private_repo,
             "Who may see a repository that this makes; private by default");
  group.Bool("--retry-errors", kThisRunOnly, output.retry_errors, "Run the job's error rows again");
  group.Value("--time-limit", kThisRunOnly, "DURATION",
              "Stop after this long, to be resumed: 90s, 1h30m, 3:55:00",
              [&](const std::string& text) {
                options.time_limit = ParseDuration(text);
                return options.time_limit ? "" : "expected a time such as 90s, 1h30m or 3:55:00";
              });
  group.Name("--trace", kThisRunOnly, "FILE", options.trace.path,
             "Write a timeline of each rank's steps, ops and collectives, for Perfetto");
  group.Count("--trace-limit", kThisRunOnly, options.trace.limit, 100, 1 << 30,
              "The spans that each rank keeps; else its share of a million");
}

void DeclareStatus(FlagGroup group, Options& options) {
  group.Name("--export", kThisRunOnly, "FILE", options.status.export_path,
             "Write the rows so far, with unfinished ones as interrupted");
  group.Bool("--overwrite", kThisRunOnly, options.status.overwrite, "Replace an existing FILE");
  group.Bool("--json", kThisRunOnly, options.status.json, "Write the state as one JSON object");
}

void DeclareConvert(FlagGroup group, Options& options) {
  group.Name("--output", kThisRunOnly, "DIR", options.convert.output, "The folder to write");
  group.Bool("--overwrite", kThisRunOnly, options.convert.overwrite,
             "Replace a folder that convert wrote, if nothing in it was added or changed");
  group.Choice("--to", kThisRunOnly, options.convert.to,
               {{"megatron", CheckpointFormat::kMegatron}, {"hf", CheckpointFormat::kHuggingFace}},
               "megatron or hf; else the one that the input is not");
  group.Choice("--dtype", kShapesResults, options.convert.dtype,
               {{"bf16", DType::kBF16}, {"fp16", DType::kF16}, {"fp32", DType::kF32}},
               "What FP8 weights are widened to: bf16 (default), fp16 or fp32");
  ParallelSizes& sizes = options.convert.parallel;
  group.Count("--tp", kThisRunOnly, sizes.tensor, 1, kMaxRanks,
              "Tensor-parallel ranks to cut the weights for");
  group.Count("--pp", kThisRunOnly, sizes.pipeline, 1, kMaxRanks,
              "Pipeline stages to cut them for");
  group.Count("--ep", kThisRunOnly, sizes.expert, 1, kMaxRanks,
              "Expert-parallel ranks; 1 without experts");
  group.Count("--etp", kThisRunOnly, sizes.expert_tensor, 1, kMaxRanks,
              "Ranks that share one expert; 1 without experts");
}

void DeclarePlan(FlagGroup group, PlanFlags& plan) {
  group.Name("--gpu", kThisRunOnly, "NAME", plan.gpu,
             "a100, a100-40gb, h100, h100-pcie, h200, b200, l40s or l4");
  group.Offer("--gpu", plan::GpuNames());
  group.Count("--gpus,--ranks", kThisRunOnly, plan.ranks, 1, kMaxRanks,
              "On all nodes together; 1 by default");
  group.Count("--gpus-per-node,--ranks-per-node", kThisRunOnly, plan.ranks_per_node, 1, kMaxRanks,
              "Else up to 8; with --device cpu, all");
  group.Positive("--gpu-memory-gb,--memory-gb", kThisRunOnly, plan.memory_gb,
                 "GiB that each rank finds free; else the GPU's, or its share of this machine's");
  group.NotNegative("--nccl-memory-gb", kThisRunOnly, plan.nccl_gb,
                    "GiB that NCCL takes on a rank that exchanges data; else an estimate");
  group.Positive("--network-gbps", kThisRunOnly, plan.network_gbps,
                 "Gbit/s between nodes, for each GPU");
  group.Count("--prompt-tokens", kThisRunOnly, plan.prompt_tokens, 1, kMaxTokens,
              "Of a typical row; this and --max-new-tokens are 1024 by default");
  group.Bool("--all", kThisRunOnly, plan.all, "List every layout that fits, not only the best ten");
  group.Bool("--json", kThisRunOnly, plan.json, "Write them all as JSON");
}

void DeclareBench(FlagGroup group, Options& options) {
  BenchOptions& bench = options.bench;
  const auto list = [&](const std::string& flag, std::string_view type,
                        std::vector<std::string>& words, std::string_view help) {
    group.Value(flag, kThisRunOnly, absl::StrCat(type, kListMark), help,
                [&words](const std::string& word) {
                  words.push_back(word);
                  return word.empty() ? "the value is empty" : "";
                });
  };
  group.Bool("--bench", kThisRunOnly, bench.enabled,
             "Time each op alone at real shapes, and check nothing");
  list("--models", "NAME", bench.models, "Built-in shapes or model folders; else all built in");
  list("--steps", "STEP", bench.steps, "Such as 256x1@1024: rows x new tokens @ cached tokens");
  list("--ops", "NAME", bench.ops, "Such as Attention or Linear; else all");
  group.Count("--tp", kThisRunOnly, bench.tensor_ranks, 1, kMaxRanks,
              "Take one rank's share of this many");
  group.Count("--ep", kThisRunOnly, bench.expert_ranks, 1, kMaxRanks,
              "Take one rank's share of the experts, of this many");
  DeclareArithmetic(group, options);
  group.Bool("--deterministic", kMayChange, options.engine.deterministic,
             "On a GPU, time the kernels of that mode");
  DeclareKernels(group, options.engine);
  group.Count("--threads", kThisRunOnly, options.engine.threads, 1, 1024,
              "On the CPU; else all cores");
  group.Positive("--seconds-per-op", kThisRunOnly, bench.seconds_per_op,
                 "How long to time each; 0.05 by default");
  group.Positive("--peak-tflops", kThisRunOnly, bench.peak_tflops,
                 "The roofline's arithmetic; else measured");
  group.Positive("--peak-gbps", kThisRunOnly, bench.peak_gbps,
                 "Its memory bandwidth in GB/s; else measured");
  group.Bool("--json", kThisRunOnly, bench.json,
             "Write a line of JSON for the device, and one for each op");
}

}  // namespace

void DeclareFlags(CLI::App& app, Options& options, Json& sampling) {
  const auto group = [&](const std::string& heading) {
    return FlagGroup(app, options.flags, heading);
  };
  if (options.command == Command::kStatus) return DeclareStatus(group("Export"), options);
  if (options.command == Command::kDoctor) {
    DeclareDevice(group("Checks"), options.engine);
    DeclareTimeout(group("Checks"), options.engine);
    DeclareBench(group(kBenchGroup), options);
    return;
  }
  DeclareConfig(group(app.get_help_ptr()->get_group()), options);
  if (options.command == Command::kPlan) DeclarePlan(group(kPlanGroup), options.plan);
  DeclareModel(group("Model"), options);
  if (options.command == Command::kConvert) {
    DeclareConvert(group("Output"), options);
    return;
  }
  DeclareInput(group("Input"), options);
  if (options.command != Command::kTokenize) {
    if (IsScoring(options.command)) DeclareScoring(group("Scoring"), options);
    DeclareSampling(group(IsScoring(options.command) ? "Scoring" : "Sampling"), options, sampling);
    DeclareEngine(group("Engine"), options);
    DeclareParallel(group("Parallel"), options);
  }
  DeclareOutput(group("Output"), options);
}

void DeclareFlagsOfAllJobs(CLI::App& app, Options& options, Json& sampling) {
  const auto group = [&](const std::string& heading) {
    return FlagGroup(app, options.flags, heading);
  };
  options.command = Command::kPlan;  // plan has all flags of generate and tokenize
  DeclareFlags(app, options, sampling);
  DeclareScore(group("Scoring"), options);
  DeclareLookahead(group("Scoring"), options.scoring);
  DeclareQuestions(group("Scoring"), options.scoring);
  group("Input").Name("--state-column", kShapesSettings, "NAME", options.prompt.prompt_column, "");
}

}  // namespace chorus
