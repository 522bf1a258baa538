// The flags that say which model runs, and on which devices and ranks.
#include "launch/options/flag_sets.h"

namespace chorus {

using enum Effect;

void DeclareDevice(FlagGroup group, EngineOptions& engine) {
  group.Choice(
      "--device", kMayChange, engine.device,
      {{"auto", DeviceKind::kAuto}, {"cpu", DeviceKind::kCpu}, {"cuda", DeviceKind::kCuda}},
      "auto (default): a GPU if there is one; cpu or cuda");
}

namespace {

void DeclareQuantize(FlagGroup& group, QuantizeOptions& quantize) {
  group.Choice("--quantize", kShapesResults, quantize.weights,
               {{"none", CodeType::kNone},
                {"int8", CodeType::kInt8},
                {"int4", CodeType::kInt4},
                {"fp8", CodeType::kFp8}},
               "Quantise the 16-bit weights as they are read: none (default), int8, int4 or fp8");
}

}  // namespace

void DeclareQuantization(FlagGroup group, QuantizeOptions& quantize) {
  DeclareQuantize(group, quantize);
  group.Bool("--quantize-activations,!--no-quantize-activations", kShapesResults,
             quantize.activations,
             "Round the inputs of quantised products to 8 bits; on if the weights call for it");
  group.Choice("--kv-cache-dtype", kShapesResults, quantize.cache,
               {{"auto", CodeType::kNone},
                {"fp8", CodeType::kFp8},
                {"fp8_e4m3", CodeType::kFp8},
                {"int8", CodeType::kInt8}},
               "auto (default): that of --dtype; fp8 or int8");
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
  if (options.command == Command::kConvert) return DeclareQuantize(group, model.quantize);

  DeclareArithmetic(group, options);
  DeclareQuantization(group, model.quantize);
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

void DeclareKernels(FlagGroup& group, EngineOptions& engine) {
  group.Choice(
      "--kernels", kMayChange, engine.portable_kernels, {{"auto", false}, {"portable", true}},
      "On a GPU. auto (default): the fastest that pass a check; portable: those for any GPU");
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

}  // namespace chorus
