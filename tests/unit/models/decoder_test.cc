#include "models/decoder/decoder.h"

#include <array>
#include <cmath>
#include <map>

#include "absl/strings/str_cat.h"
#include "models/decoder/layout.h"
#include "models/model_config.h"
#include "runtime/cpu/cpu_backend.h"
#include "runtime/engine/engine.h"
#include "tests/support/deaf_rank.h"
#include "tests/support/idle_backend.h"
#include "tests/support/matchers.h"
#include "util/json.h"

namespace chorus {
namespace {

constexpr const char* kLlamaConfig = R"({"model_type": "llama", "vocab_size": 51, "hidden_size": 32,
    "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "rope_theta": 500})";

// Has every tensor of kLlamaConfig, and counts the values that are read.
class RandomCheckpoint final : public Checkpoint {
 public:
  std::vector<std::string> Names() const override { return {}; }
  bool Has(std::string_view) const override { return true; }

  absl::StatusOr<StoredTensor> Describe(std::string_view name) const override {
    const auto has = [&](const char* part) { return name.find(part) != std::string_view::npos; };
    if (has("norm")) return StoredTensor{.shape = {32}};
    if (has("moe.gate")) return StoredTensor{.shape = {6, 32}};
    return StoredTensor{.shape = {has("proj") || has("experts") ? 32 : 51, 32}};
  }

  absl::Status Read(std::string_view name, Range rows, Range columns,
                    std::span<std::byte> values) const override {
    auto* value = reinterpret_cast<float*>(values.data());
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        *value++ = static_cast<float>(
            RandomUniform(MixKey(std::hash<std::string_view>()(name), row), column) - 0.5);
      }
    }
    if (columns.size() > 1) matrix_values_read += rows.size() * columns.size();
    return absl::OkStatus();
  }

  mutable int64_t matrix_values_read = 0;
};

absl::StatusOr<ModelConfig> ReadConfig(const std::string& overrides = "{}") {
  const ScratchFolder folder;
  folder.Write("config.json", kLlamaConfig);
  return ReadModelConfig(folder.path(), *ParseJson(overrides));
}

TEST(Decoder, TheRanksTogetherReadEachMatrixOnce) {
  const auto backend = *MakeCpuBackend({});
  for (const bool deterministic : {true, false}) {
    for (const int ranks : {1, 2, 3, 4}) {
      const RandomCheckpoint checkpoint;
      for (int rank = 0; rank < ranks; ++rank) {
        DeafRank group(rank, ranks, absl::InternalError("a collective was called"));
        ASSERT_OK(LoadDecoder(ReadConfig()->decoder,
                              {.max_batch_tokens = 8, .deterministic = deterministic}, checkpoint,
                              *backend, group));
      }
      EXPECT_EQ(checkpoint.matrix_values_read, 2 * 51 * 32 + 2 * 7 * 32 * 32);
    }
  }
}

TEST(Decoder, ARankReadsOnlyItsShareOfTheExperts) {
  const auto backend = *MakeCpuBackend({});
  const auto group = MakeSoloCommunicator();
  const DecoderConfig config =
      ReadConfig(R"({"model_type": "mixtral", "num_local_experts": 6, "num_key_value_heads": 4})")
          ->decoder;
  const int64_t others = 2 * 51 * 32 + 2 * (4 * 32 + 6) * 32;
  const int64_t experts = 2 * 6 * 3 * 32 * 32;
  for (const bool deterministic : {true, false}) {
    for (const auto [ranks, sharing] : {std::pair{2, 1}, {6, 1}, {2, 2}, {12, 4}}) {
      const absl::Status silence = absl::InternalError("a collective was called");
      DeafRank all(ranks - 1, ranks, silence);
      DeafRank tensor(sharing - 1, sharing, silence);
      const RandomCheckpoint checkpoint;
      ASSERT_OK(LoadDecoder(
          config,
          {.max_batch_tokens = 8, .deterministic = deterministic, .expert_groups = {&all, &tensor}},
          checkpoint, *backend, *group));
      EXPECT_EQ(checkpoint.matrix_values_read, others + experts / ranks);
    }
  }
}

TEST(Decoder, StagesReadOnlyTheirOwnLayers) {
  const auto backend = *MakeCpuBackend({});
  const auto group = MakeSoloCommunicator();
  for (const int stage : {0, 1}) {
    const RandomCheckpoint checkpoint;
    const auto model =
        LoadDecoder(ReadConfig()->decoder, {.max_batch_tokens = 8, .stage = stage, .stages = 2},
                    checkpoint, *backend, *group);
    ASSERT_OK(model);
    EXPECT_EQ((*model)->CacheSpecs().size(), 1);
    EXPECT_EQ(checkpoint.matrix_values_read, 51 * 32 + 7 * 32 * 32);
  }
}

TEST(Decoder, StagesCoverTheLayersAndTheLastHasNoMoreThanAnother) {
  DecoderConfig config = ReadConfig()->decoder;
  for (const int vocab_size : {1, 2000, 1000000}) {
    config.vocab_size = vocab_size;
    for (int layers = 1; layers <= 40; ++layers) {
      config.layers.resize(layers, LayerConfig(config.layers[0]));
      for (int stages = 1; stages <= layers; ++stages) {
        int64_t next = 0;
        for (int stage = 0; stage < stages; ++stage) {
          const Range range = StageLayers(config, stage, stages);
          ASSERT_EQ(std::exchange(next, range.end), range.begin);
          ASSERT_GT(range.size(), 0);
        }
        ASSERT_EQ(next, layers);
        ASSERT_LE(StageLayers(config, stages - 1, stages).size(), CeilDiv(layers, stages));
      }
    }
  }
}

class NormCounter final : public IdleBackend {
 public:
  void AddNorm(const AddNormOp& op) override { rows.push_back(op.residual.rows); }

  std::vector<int64_t> rows;
};

TEST(Decoder, WithSequenceParallelismEachRankNormalisesOnlyItsShare) {
  constexpr int kRanks = 3;
  for (const bool deterministic : {true, false}) {
    for (const auto& [tokens, shares] :
         {std::pair{1, std::array{1, 0, 0}}, {7, {3, 3, 1}}, {9, {3, 3, 3}}}) {
      for (int rank = 0; rank < kRanks; ++rank) {
        NormCounter backend;
        DeafRank group(rank, kRanks, absl::OkStatus());
        const auto model = *LoadDecoder(
            ReadConfig()->decoder,
            {.max_batch_tokens = 10, .deterministic = deterministic, .sequence_parallel = true},
            RandomCheckpoint(), backend, group);
        const StepPlan plan{.tokens = std::vector<PlannedToken>(tokens),
                            .logits = std::vector<LogitsRequest>(tokens)};
        ASSERT_OK(model->Forward({backend.BeginStep(plan, {}), std::vector<KvCacheView>(2)}));
        EXPECT_EQ(backend.rows, std::vector<int64_t>(2 * 2 + 1, shares[rank]));
      }
    }
  }
}

TEST(Decoder, TheLastMlpTakesOnlyTokensThatNeedLogits) {
  for (const auto& [requests, rows] :
       {std::pair{2, std::vector<int64_t>{9, 9, 9, 9, 2, 2}}, {0, {9, 9, 9}}}) {
    NormCounter backend;
    const auto group = MakeSoloCommunicator();
    const auto model = *LoadDecoder(ReadConfig()->decoder, {.max_batch_tokens = 10},
                                    RandomCheckpoint(), backend, *group);
    const StepPlan plan{.tokens = std::vector<PlannedToken>(9),
                        .logits = std::vector<LogitsRequest>(requests)};
    ASSERT_OK(model->Forward({backend.BeginStep(plan, {}), std::vector<KvCacheView>(2)}));
    EXPECT_EQ(backend.rows, rows);
  }
}

std::map<RequestId, std::pair<std::vector<TokenId>, std::vector<float>>> Generate(
    int plans_in_flight, int64_t blocks) {
  const ScratchFolder folder;
  const auto tokenizer = *Tokenizer::Load(folder.Write(
      "tokenizer.json", R"({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}})"));
  const auto backend = *MakeCpuBackend({});
  const auto group = MakeSoloCommunicator();
  const auto model = *LoadDecoder(ReadConfig()->decoder, {.max_batch_tokens = 16},
                                  RandomCheckpoint(), *backend, *group);
  const auto executor = *Executor::Create({.seats = 4,
                                           .max_batch_tokens = 16,
                                           .max_sequence_length = 64,
                                           .block_size = 4,
                                           .blocks = blocks,
                                           .plans_in_flight = plans_in_flight},
                                          *backend, *model, {*group, *group, *group});

  std::map<RequestId, std::pair<std::vector<TokenId>, std::vector<float>>> results;
  Engine engine({4, 16, 4, blocks}, *executor, *tokenizer,
                [&](RequestId id, const Completion& completion) {
                  EXPECT_EQ(completion.error, "");
                  results[id] = {completion.tokens, completion.scores.logprobs};
                });
  for (int id = 0; id < 20; ++id) {
    engine.Add(
        id,
        {.prompt = std::vector<TokenId>(1 + id, id % 3),
         .max_new_tokens = 30,
         .sampling = {.repetition_penalty = 1.5F, .frequency_penalty = 0.5F, .temperature = 1},
         .random_stream = RandomStream(0, id, 0),
         .alternatives = 0},
        {.end_tokens = {5, 6}});
  }
  while (!engine.idle()) EXPECT_OK(engine.Step());
  return results;
}

TEST(Decoder, PlansInFlightChangeNoResult) {
  const auto one_at_a_time = Generate(1, 100);
  ASSERT_EQ(one_at_a_time.size(), 20);
  EXPECT_EQ(Generate(2, 100), one_at_a_time);
  EXPECT_EQ(Generate(3, 14), one_at_a_time);
}

TEST(ModelConfig, EitherRopeSpellingOverridesTheOther) {
  for (const char* overrides : {R"({"rope_scaling": {"type": "linear", "factor": 4}})",
                                R"({"rope_parameters": {"rope_type": "linear", "factor": 4}})"}) {
    EXPECT_FLOAT_EQ(ReadConfig(overrides)->decoder.ropes[0].frequencies[2],
                    1 / std::sqrt(500.0F) / 4);
  }
  EXPECT_EQ(ReadConfig(R"({"rope_scaling": {"type": "yarn", "factor": 4}})")->context_length,
            4 * 2048);
  EXPECT_THAT(ReadConfig(R"({"rope_theta": 9, "rope_tetha": 9})")->notices,
              ::testing::ElementsAre(::testing::HasSubstr("rope_tetha")));
  EXPECT_FLOAT_EQ(ReadConfig(R"({"rope_theta": null})")->decoder.ropes[0].frequencies[2], 0.01F);
}

TEST(ModelConfig, AnyValueUnderAnyKeyGivesAConfigOrNamesTheFile) {
  for (const char* type :
       {"llama", "mistral", "qwen2", "qwen3", "granite", "granitemoehybrid", "gpt2"}) {
    for (const char* key :
         {"vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads",
          "num_key_value_heads", "head_dim", "n_head", "layer_types", "sliding_window",
          "rope_scaling", "rope_theta", "eos_token_id", "hidden_act"}) {
      for (const char* value : {"null", "0", "-1", "1.5", "1e30", "1073741824", "\"x\"", "[]",
                                "[[1]]", "{\"type\": 1}", "true"}) {
        const auto config = ReadConfig(
            absl::StrCat("{\"model_type\": \"", type, "\", \"", key, "\": ", value, "}"));
        if (config.ok()) {
          for (const auto* block : config->decoder.All<AttentionConfig>())
            EXPECT_GT(block->head_dim, 0);
        } else {
          EXPECT_ERROR(config, "config.json");
        }
      }
    }
  }
}

}  // namespace
}  // namespace chorus
