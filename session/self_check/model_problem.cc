#include "session/self_check/model_problem.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "models/decoder/decoder.h"
#include "models/families/common.h"
#include "runtime/check/seating.h"
#include "runtime/engine/executor.h"

namespace chorus::doctor {
namespace {

constexpr std::array kPromptLengths = {21, 9, 2};
constexpr int kDecodeSteps = 4;  // a GPU runs one, captures one as a graph, and replays the rest
constexpr int kChunkTokens = 8;
constexpr int kStepTokens = std::accumulate(kPromptLengths.begin(), kPromptLengths.end(), 0);
constexpr int kBlockSize = 16;
// So high that the random number alone picks the token, and all back ends decode the same text.
constexpr float kTemperature = 1e20F;

DecoderConfig SmallConfig() {
  LlamaParts parts{
      .decoder = {.vocab_size = 131,
                  .hidden_size = 64,
                  .ropes = {{}},
                  .final_norm = {"norm", 1e-5F}},
      .layers = {{}, {.window = 12}},
      .attention = {.heads = 2, .kv_heads = 1, .head_dim = 64, .scale = 0.125F, .rope = 0},
      .mlp = {.size = 88}};
  for (int i = 0; i < parts.attention.head_dim / 2; ++i)
    parts.decoder.ropes[0].frequencies.push_back(1.0F / (1 + i * i));
  parts.NormalizeQueriesAndKeys();
  parts.mixer_norms.before = parts.Norm("attention_norm");
  parts.mlp_norms.before = parts.Norm("mlp_norm");
  return parts.Stack();
}

class RandomCheckpoint final : public Checkpoint {
 public:
  explicit RandomCheckpoint(const DecoderConfig& config) {
    const OuterWeights outer = config.Declare();
    AddMatrix(outer.embedding.segments[0], config.hidden_size, /*deviation=*/1);
    WeightList list;
    for (size_t i = 0; i < config.layers.size(); ++i) {
      for (const BlockConfig& block : config.layers[i].blocks) block.List(config.ScopeOf(i), list);
    }
    for (const Weight& weight : list.Add(outer.final_norm, outer.head).weights()) {
      for (const Segment& tensor : weight.segments) {
        if (weight.columns == 0) {
          AddNorm(tensor);
        } else {
          AddMatrix(tensor, weight.columns, 1 / std::sqrt(static_cast<float>(weight.columns)));
        }
      }
    }
  }

  std::vector<std::string> Names() const override {
    std::vector<std::string> names;
    names.reserve(weights_.size());
    for (const auto& [name, weight] : weights_) names.push_back(name);
    return names;
  }

  bool Has(std::string_view name) const override { return weights_.contains(name); }

  absl::StatusOr<StoredTensor> Describe(std::string_view name) const override {
    if (!Has(name)) return absl::NotFoundError(absl::StrCat("the built-in model has no ", name));
    return StoredTensor{.shape = weights_.find(name)->second.shape};
  }

  absl::Status Read(std::string_view name, Range rows, Range columns,
                    std::span<std::byte> values) const override {
    const Stored& weight = weights_.find(name)->second;
    const int64_t width = std::ssize(weight.values) / weight.shape[0];
    auto next = values.begin();
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const auto part =
          std::span(weight.values).subspan(row * width + columns.begin, columns.size());
      next = std::ranges::copy(std::as_bytes(part), next).out;
    }
    return absl::OkStatus();
  }

 private:
  struct Stored {
    std::vector<int64_t> shape;
    check::Values values;
  };

  void AddMatrix(const Segment& tensor, int64_t columns, float deviation) {
    weights_[tensor.tensor] = {
        {tensor.rows, columns},
        check::RandomValues(tensor.rows * columns, DType::kF32, random_, deviation)};
  }
  void AddNorm(const Segment& tensor) {
    check::Values values = check::RandomValues(tensor.rows, DType::kF32, random_, 0.2F);
    for (float& value : values) value += 1;
    weights_[tensor.tensor] = {{tensor.rows}, std::move(values)};
  }

  std::mt19937 random_{10};
  std::map<std::string, Stored, std::less<>> weights_;
};

// Plans that score each prompt token, and then feed each sampled token back on the device.
class Planner {
 public:
  Planner(check::Seating& seating, int vocab_size) : seating_(seating), vocab_size_(vocab_size) {}

  std::vector<StepPlan> Together() {
    std::vector<StepPlan> plans(1 + kDecodeSteps);
    for (int seat = 0; seat < std::ssize(kPromptLengths); ++seat) {
      const int prompt = kPromptLengths[seat];
      for (int at = 0; at < prompt + kDecodeSteps; ++at) {
        Add(seat, at, plans[std::max(at + 1 - prompt, 0)]);
      }
    }
    return plans;
  }

  std::vector<StepPlan> AloneInChunks() {
    std::vector<StepPlan> plans;
    for (int seat = 0; seat < std::ssize(kPromptLengths); ++seat) {
      const int prompt = kPromptLengths[seat];
      for (int at = 0; at < prompt + kDecodeSteps; ++at) {
        if (at % kChunkTokens == 0 || at >= prompt) plans.emplace_back();
        Add(seat, at, plans.back());
      }
    }
    return plans;
  }

 private:
  void Add(int seat, int position, StepPlan& plan) {
    const int prompt = kPromptLengths[seat];
    const auto prompt_token = [&](int at) {
      return static_cast<TokenId>(MixKey(seat, at) % vocab_size_);
    };
    seating_.AddToken(seat, position, position < prompt ? prompt_token(position) : kLastSampled,
                      plan);
    check::RequestLogits({.random_stream = RandomStream(0, seat, 0),
                          .target = position + 1 < prompt ? prompt_token(position + 1) : kSample,
                          .alternatives = 0,
                          .sampling = {.temperature = kTemperature}},
                         plan);
  }

  check::Seating& seating_;
  int vocab_size_;
};

// Keeps as many plans in flight as the executor allows. Every token has a logits request.
absl::StatusOr<check::Values> RunPlans(std::span<const StepPlan> plans, Executor& executor) {
  std::array<check::Values, kPromptLengths.size()> logprobs;
  size_t submitted = 0;
  for (const StepPlan& plan : plans) {
    while (submitted < plans.size() && !executor.full()) {
      executor.next_plan() = plans[submitted++];
      RETURN_IF_ERROR(executor.Submit().status());
    }
    ASSIGN_OR_RETURN(const StepResults results, executor.Collect());
    for (size_t i = 0; i < plan.tokens.size(); ++i) {
      const ScoredToken token = results.row(i)[0];
      logprobs[plan.tokens[i].seat].push_back(token.id == kNoToken ? NAN : token.logprob);
    }
  }
  check::Values all;
  for (const check::Values& values : logprobs) all.insert(all.end(), values.begin(), values.end());
  return all;
}

}  // namespace

std::string ModelProblem::Describe() const {
  const DecoderConfig config = SmallConfig();
  return absl::StrCat("the built-in model (", config.layers.size(), " layers of ",
                      config.hidden_size, ", ", kPromptLengths.size(), " sequences)");
}

absl::StatusOr<check::Values> ModelProblem::Run(check::Workbench& bench) const {
  Backend& backend = bench.backend();
  const DecoderConfig config = SmallConfig();
  std::array lengths = kPromptLengths;
  for (int& length : lengths) length += kDecodeSteps;
  check::Seating seating(lengths, kBlockSize);
  Planner planner(seating, config.vocab_size);

  const std::unique_ptr<Communicator> alone = MakeSoloCommunicator();
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model,
                   LoadDecoder(config, {.dtype = dtype_, .max_batch_tokens = kStepTokens},
                               RandomCheckpoint(config), backend, *alone));
  ASSIGN_OR_RETURN(const std::unique_ptr<Executor> executor,
                   Executor::Create({.seats = lengths.size(),
                                     .max_batch_tokens = kStepTokens,
                                     .max_sequence_length = std::ranges::max(lengths),
                                     .block_size = kBlockSize,
                                     .blocks = seating.blocks(),
                                     .plans_in_flight = backend.defaults().plans_in_flight},
                                    backend, *model, {*alone, *alone, *alone}));
  return RunPlans(batching_ == Batching::kTogether ? planner.Together() : planner.AloneInChunks(),
                  *executor);
}

}  // namespace chorus::doctor
