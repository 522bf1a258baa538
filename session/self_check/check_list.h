// Builds checks: for each kind of op, a problem, its tolerance, and another way to cut it.
#pragma once

#include <algorithm>
#include <cmath>

#include "runtime/check/attention_problem.h"
#include "runtime/check/grouped_problems.h"
#include "runtime/check/head_problems.h"
#include "runtime/check/latent_problem.h"
#include "runtime/check/linear_problem.h"
#include "runtime/check/random_codes.h"
#include "runtime/check/recurrence_problem.h"
#include "runtime/check/rescale_problem.h"
#include "runtime/check/routing_problems.h"
#include "runtime/check/row_problems.h"
#include "runtime/check/sample_problem.h"
#include "session/self_check/checks.h"
#include "session/self_check/model_problem.h"

namespace chorus::doctor {

// Tolerances are several times what rounding gives, as a false alarm would stop a job. A faulty
// kernel is off by far more.
class CheckList {
 public:
  explicit CheckList(DType dtype) : formats_{dtype, dtype} {}

  void AddLinear(const check::LinearShape& shape, check::Layout layout = check::Layout::kPadded,
                 const WeightFormat& format = {}) {
    check::LinearProblem problem(shape, formats_);
    problem.format = check::WithGroups(format, shape.inputs);
    problem.layout = layout;
    // Gating multiplies two rounded results, which amplifies their errors.
    Add(problem, Roundings(shape.fp32_output ? 0 : shape.gated ? 32 : 8));
    problem.tokens_at_once = CeilDiv(shape.tokens, 3);
    problem.slices = 2;
    checks_.back().recut = std::make_unique<check::LinearProblem>(std::move(problem));
  }

  // With --deterministic, Hopper gives this to the warp-group GEMM, and its pieces to the portable
  // one. Sums in fp32 show any bit by which the two differ.
  void AddWarpGroupProduct(CodeType code = CodeType::kNone) {
    const WeightFormat format{.code = code, .scale = ScaleType::kBF16, .group_size = 32};
    AddLinear({.tokens = 128, .inputs = 64, .outputs = 1024, .fp32_output = true},
              check::Layout::kPadded, code == CodeType::kNone ? WeightFormat() : format);
  }

  // Prefills a sequence and decodes its last four tokens, in a batch with a short sequence.
  void AddAttention(check::AttentionShape shape, int length, CodeType code = CodeType::kNone) {
    shape.scale = 1 / std::sqrt(static_cast<float>(shape.head_dim));
    check::AttentionProblem problem(shape, {{length, length - 4, 1}, {5, 1}}, formats_);
    problem.cache_code = code;
    Add(problem, Roundings(16));
    problem.sequences = {{length, length / 3, length}, {5}};
    problem.block_size = 5;
    checks_.back().recut = std::make_unique<check::AttentionProblem>(std::move(problem));
  }

  // One case with several spans of keys, and one with more heads than a thread block handles.
  void AddAbsorbedAttention(int latent_dim, int rope_dim) {
    AddAttention(check::AbsorbedShape(/*heads=*/1, latent_dim, rope_dim), 260);
    AddAttention(check::AbsorbedShape(/*heads=*/17, latent_dim, rope_dim), 6);
  }

  // With no rope: back ends round its results differently, and so could choose different codes.
  void AddCodedAttention(check::AttentionShape shape, int length, CodeType code) {
    shape.rotated = false;
    AddAttention(shape, length, code);
  }

  void AddQuantizedEmbed(const WeightFormat& format) {
    check::EmbedProblem problem({.tokens = 5, .rows = 3, .columns = 72, .first_row = 1}, formats_);
    problem.format = check::WithGroups(format, problem.shape.columns);
    Add(problem, Roundings(8));
  }

  // Unless it is deterministic, a GPU takes the expanded form for the prompt.
  void AddLatentProjections(CodeType code = CodeType::kNone) {
    check::LatentProblem problem(2, {{3, 1}, {40, 38}}, formats_);
    problem.cache_code = code;
    if (code != CodeType::kNone) {
      // As in AddCodedAttention. These angles are all zero.
      const check::Values still = check::RopeTableFor(1, check::LatentProblem::kRopeDim);
      for (size_t i = 0; i < problem.rope_table.size(); ++i)
        problem.rope_table[i] = still[i % still.size()];
    }
    Add(problem, Roundings(16));
  }

  void AddRouting(int experts, const RoutingRule& rule, bool biased) {
    Add(check::ChooseRoutesProblem({3, experts, rule, biased, /*spare_routes=*/2}), 2e-5);
    const check::RouteShape routes{5, rule.top_k, experts, {experts / 2, experts}};
    Add(check::SortRoutesProblem(routes), 0);
    Add(check::CombineExpertsProblem(routes, 76, check::SharedExpert::kGated, formats_),
        Roundings(8));
  }

  void AddRouterTables() {
    for (const bool by_token : {false, true}) {
      Add(check::ChooseRoutesProblem({.tokens = 3,
                                      .experts = 40,
                                      .rule = {.top_k = 3, .scoring = Scoring::kSqrtSoftplus},
                                      .logits_biased = true,
                                      .scaled = true,
                                      .by_token = by_token}),
          2e-5);
    }
  }

  // Enough routes to need several thread blocks on a GPU.
  void AddLongSort() { Add(check::SortRoutesProblem({1100, 8, 70, {3, 67}}), 0); }

  void AddExperts(const check::ExpertLinearShape& shape,
                  check::Layout layout = check::Layout::kPadded, const WeightFormat& format = {}) {
    check::ExpertLinearProblem problem(shape, formats_);
    problem.format = check::WithGroups(format, shape.inputs);
    problem.layout = layout;
    Add(problem, Roundings(8));
    problem.tokens_at_once = (shape.routing.tokens + 2) / 3;
    problem.expert_shares = 2;
    checks_.back().recut = std::make_unique<check::ExpertLinearProblem>(std::move(problem));
  }

  void AddHeadLinear(const check::HeadLinearShape& shape) {
    check::HeadLinearProblem problem(shape, formats_);
    Add(problem, Roundings(8));
    problem.tokens_at_once = CeilDiv(shape.tokens, 2);
    checks_.back().recut = std::make_unique<check::HeadLinearProblem>(std::move(problem));
  }

  void AddRecurrence(const RecurrentShape& shape) {
    check::RecurrenceProblem problem(shape, {{9, 6, 1}, {3, 1}}, formats_);
    Add(problem, Roundings(8));
    problem.sequences = {{9, 2}, {3}};
    checks_.back().recut = std::make_unique<check::RecurrenceProblem>(std::move(problem));
  }

  void AddHeadOps(int size) {
    using Gate = check::GatedNormShape::Gate;
    Add(check::GatedNormProblem({3, 2, size, size, Gate::kSilu}, formats_), Roundings(16));
    Add(check::GatedNormProblem({3, 1, size, 0, Gate::kSigmoid}, formats_), Roundings(8));
    Add(check::GatedNormProblem({.tokens = 3, .groups = 2, .group_size = size, .weightless = true},
                                formats_),
        Roundings(8));
    Add(check::CopyHeadsProblem({3, 2, size, size + 8, size + 3}, formats_), 0);
  }

  void AddRowOps(int columns, int head_dim, bool centered) {
    Add(check::EmbedProblem({.tokens = 5,
                             .rows = 3,
                             .columns = columns,
                             .first_row = 1,
                             .by_position = centered,
                             .accumulate = centered,
                             .scale = 1.5F},
                            formats_),
        Roundings(8));
    Add(check::AddNormProblem({3, columns, centered}, formats_), Roundings(16));
    Add(check::RescaleProblem(
            {3, columns, check::RescaleShape::Factors::kEach, /*growth=*/0.1F, /*soft_cap=*/5},
            formats_),
        Roundings(8));
    Add(check::RopeTableProblem(head_dim, {0, 77, 4000}), Roundings(0));
    Add(check::JoinSharesProblem({2, {columns}, 3, /*fp32=*/centered}, formats_), 0);
    Add(check::GatherRowsProblem({1, 4}, columns, formats_), 0);
  }

  // One row for each of `settings`. Token ids are compared as numbers, so `vocab_size` must stay
  // far below 1 / tolerance for a wrong id to show.
  void AddSample(int vocab_size, std::initializer_list<SamplingParams> settings) {
    std::mt19937 random(vocab_size);
    std::vector<check::SampleRow> rows;
    for (const SamplingParams& sampling : settings) {
      check::Values logits = check::RandomValues(vocab_size, DType::kF32, random, 2);
      const auto best = static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin());
      const auto mode = static_cast<LogprobsMode>(rows.size() % kLogprobsModeNames.size());
      rows.push_back({.logits = std::move(logits),
                      .request = {.random_stream = random(),
                                  .prompt_length = 1,
                                  .alternatives = 3,
                                  .logprobs_mode = mode,
                                  .sampling = sampling},
                      .history = {1, best, best, 2}});
      if (sampling.presence_penalty == 0) continue;
      // The row that has every setting also has biases and a mask.
      rows.back().biases = {{best, -0.5F}, {3, 4}};
      rows.back().mask.resize(MaskWordsFor(vocab_size));
      std::ranges::generate(rows.back().mask, [&] { return static_cast<MaskWord>(random()); });
    }
    Add(check::SampleProblem(std::move(rows)), 2e-5);
  }

  void AddModel() {
    Add(ModelProblem(formats_.weights, ModelProblem::Batching::kTogether), Roundings(8));
    checks_.back().recut =
        std::make_unique<ModelProblem>(formats_.weights, ModelProblem::Batching::kAloneInChunks);
  }

  std::vector<Check> Take() { return std::move(checks_); }

 private:
  // A tolerance of `count` roundings to the dtype, plus what the order of fp32 sums may change.
  double Roundings(int count) const {
    return 1e-4 + count * check::RoundingError(formats_.weights);
  }

  template <typename Problem>
  void Add(Problem problem, double tolerance) {
    checks_.push_back({std::make_unique<Problem>(std::move(problem)), tolerance});
  }

  check::Formats formats_;
  std::vector<Check> checks_;
};

}  // namespace chorus::doctor
