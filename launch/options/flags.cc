#include "launch/options/flags.h"

#include "launch/options/flag_sets.h"
#include "session/plan/hardware.h"

namespace chorus {
namespace {

using enum Effect;

void DeclareConfig(FlagGroup group, Options& options) {
  group.Value("--config", kThisRunOnly, "FILE",
              "Flags from YAML; a later file wins, and the command line most",
              [&](const std::string& path) {
                options.config_paths.push_back(path);
                return path.empty() ? "the value is empty" : "";
              });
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
               "What quantised weights are widened to: bf16 (default), fp16 or fp32");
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

void DeclareServer(FlagGroup group, ServeOptions& serve) {
  constexpr int kMegabyte = 1 << 20;
  group.Name("--host", kThisRunOnly, "HOST", serve.http.host,
             "127.0.0.1 by default; any address but loopback needs --api-key");
  group.Count("--port", kThisRunOnly, serve.http.port, 0, 65535,
              "8000 by default; 0 takes a free one");
  group.Name("--api-key", kThisRunOnly, "KEY", serve.http.api_key,
             "Requests must carry it; else CHORUS_API_KEY, which other users cannot see");
  group.Value("--served-model-name", kThisRunOnly, absl::StrCat("NAME", kListMark),
              "What requests call the model; else as --model does", [&](const std::string& name) {
                serve.model_names.push_back(name);
                return name.empty() ? "the value is empty" : "";
              });
  group.Name("--weights-root", kThisRunOnly, "DIR", serve.weights_root,
             "Lets /update_weights_from_disk load weights from under this folder");
  group.Name("--weight-version", kThisRunOnly, "NAME", serve.weight_version,
             "What responses call the first weights; 0 by default");
  group.Count("--max-queue-length", kThisRunOnly, serve.max_queue_length, 1, 1 << 30,
              "Sequences that may run or wait, beyond which comes a 429; 100000 by default");
  group.Value("--max-body-mb", kThisRunOnly, "N",
              "MiB of a request, beyond which comes a 413; 64 by default",
              [&](const std::string& text) {
                const Json count = NumberOrText(text);
                if (!count.is_number_unsigned() || count < 1 || count > 1024)
                  return "expected a whole number from 1 to 1024";
                serve.http.max_body_bytes = count.get<size_t>() * kMegabyte;
                return "";
              });
  group.Positive("--client-timeout", kThisRunOnly, serve.http.client_timeout_seconds,
                 "Seconds for a client that is slow to send or to read; 60 by default");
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
  DeclareQuantization(group, options.model.quantize);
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
  if (options.command == Command::kServe) DeclareServer(group("Server"), options.serve);
  DeclareModel(group("Model"), options);
  if (options.command == Command::kServe) {
    DeclareChatTemplate(group("Requests"), options);
    DeclareReplies(group("Requests"), options.response);
    DeclareSampling(group("Defaults for requests"), options, sampling);
    DeclareEngine(group("Engine"), options);
    DeclareParallel(group("Parallel"), options);
    return;
  }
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
  DeclareServer(group("Server"), options.serve);
  group("Input").Name("--state-column", kShapesSettings, "NAME", options.prompt.prompt_column, "");
}

}  // namespace chorus
