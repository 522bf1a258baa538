#include "session/self_check/checks.h"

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
#include "session/self_check/model_problem.h"

namespace chorus::doctor {
namespace {

using check::Layout;

// Between them they have every type of code and of scale, and each way to widen a unit.
constexpr WeightFormat kCheckedFormats[] = {
    {.code = CodeType::kFp8},
    {.code = CodeType::kInt8},
    {.code = CodeType::kInt4, .scale = ScaleType::kInt8, .group_size = 32},
    {.code = CodeType::kInt4, .scale = ScaleType::kF16, .has_zeros = true, .group_size = 48},
    {.code = CodeType::kInt4, .scale = ScaleType::kBF16, .has_zeros = true, .groups = 3},
    {.code = CodeType::kFp8, .group_size = 128},
    {.code = CodeType::kFp4, .scale = ScaleType::kE8M0, .group_size = 32},
    {.code = CodeType::kFp4, .scale = ScaleType::kE4M3, .group_size = 16}};

// Tolerances are several times what rounding gives, as a false alarm would stop a job. A faulty
// kernel is off by far more.
class CheckList {
 public:
  explicit CheckList(DType dtype) : formats_{dtype, dtype} {}

  void AddLinear(const check::LinearShape& shape, Layout layout = Layout::kPadded,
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
    AddLinear({.tokens = 128, .inputs = 64, .outputs = 1024, .fp32_output = true}, Layout::kPadded,
              code == CodeType::kNone ? WeightFormat() : format);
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

  void AddExperts(const check::ExpertLinearShape& shape, Layout layout = Layout::kPadded,
                  const WeightFormat& format = {}) {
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

constexpr SamplingParams kEverySetting{.repetition_penalty = 1.25F,
                                       .presence_penalty = 0.5F,
                                       .frequency_penalty = 0.25F,
                                       .temperature = 0.8F,
                                       .top_k = 50,
                                       .top_p = 0.9F,
                                       .min_p = 0.01F};

void AddAllQuantized(int multiprocessors, CheckList& list) {
  for (const WeightFormat& format : kCheckedFormats) {
    list.AddLinear({2, 296, 20, /*gated=*/true, /*biased=*/false, Activation::kSilu},
                   Layout::kPadded, format);
  }
  // These reach each size of tile.
  list.AddLinear({40, 72, 64 * multiprocessors}, Layout::kPadded, kCheckedFormats[0]);
  list.AddLinear({70, 72, 64 * multiprocessors + 8}, Layout::kPadded, kCheckedFormats[2]);
  list.AddExperts({{3, 4, 40}, 75, 19}, Layout::kUnaligned, kCheckedFormats[3]);
  list.AddQuantizedEmbed(kCheckedFormats[2]);

  list.AddCodedAttention({.heads = 2, .heads_per_kv = 2, .head_dim = 64}, 140, CodeType::kInt8);
  list.AddCodedAttention({.heads = 2, .heads_per_kv = 1, .head_dim = 128}, 21, CodeType::kFp8);
  list.AddCodedAttention({.heads = 1, .heads_per_kv = 1, .head_dim = 256}, 21, CodeType::kInt8);
  list.AddCodedAttention({.heads = 1, .heads_per_kv = 1, .head_dim = 80}, 9, CodeType::kFp8);
  list.AddCodedAttention(check::AbsorbedShape(/*heads=*/2, 512, 64), 9, CodeType::kFp8);
}

std::vector<const AttentionConfig*> OneOfEachHeadSize(const DecoderConfig& model) {
  std::vector<const AttentionConfig*> blocks;
  for (const AttentionConfig* block : model.All<AttentionConfig>()) {
    if (std::ranges::count(blocks, block->head_dim, &AttentionConfig::head_dim) == 0)
      blocks.push_back(block);
  }
  return blocks;
}

// A model's limit is one that random sums would never pass.
GateShape WithinReach(GateShape shape) {
  shape.limit = std::min(shape.limit, 2.0F);
  return shape;
}

// Which formats a checkpoint has is known only once it loads.
void AddQuantizedOfJob(const DecoderConfig& model, const QuantizeOptions& quantize,
                       CheckList& list) {
  for (const WeightFormat& format : kCheckedFormats) {
    if (model.quantization == nullptr && format.code != quantize.weights) continue;
    list.AddLinear({2, 136, 20}, Layout::kPadded, format);
    if (model.Has<ExpertsConfig>()) list.AddExperts({{3, 1, 2}, 72, 8}, Layout::kPadded, format);
  }
  if (quantize.cache == CodeType::kNone) return;
  if (const auto* latent = model.Find<LatentConfig>()) {
    list.AddCodedAttention(check::AbsorbedShape(1, latent->latent_rank, latent->rope_dim), 70,
                           quantize.cache);
    list.AddLatentProjections(quantize.cache);
  }
  for (const AttentionConfig* attention : OneOfEachHeadSize(model)) {
    list.AddCodedAttention({.heads = 2, .heads_per_kv = 1, .head_dim = attention->head_dim}, 140,
                           quantize.cache);
  }
}

void AddWarpGroupsOfJob(const DecoderConfig& model, const QuantizeOptions& quantize,
                        CheckList& list) {
  list.AddWarpGroupProduct();
  for (const CodeType code : {CodeType::kInt8, CodeType::kInt4, CodeType::kFp8, CodeType::kFp4}) {
    if (model.quantization != nullptr || code == quantize.weights) list.AddWarpGroupProduct(code);
  }
}

}  // namespace

std::vector<Check> FullChecks(DType dtype, int multiprocessors) {
  CheckList list(dtype);
  list.AddLinear({1, 520, 96, /*gated=*/true, /*biased=*/false, Activation::kSilu});
  list.AddLinear({19, 67, 45, /*gated=*/false, /*biased=*/true, Activation::kGeluTanh},
                 Layout::kUnaligned);
  list.AddLinear({.tokens = 5, .inputs = 128, .outputs = 521, .scale = 0.5F, .fp32_output = true});
  // The portable GEMM picks larger tiles while they still fill the GPU, so these reach each size.
  list.AddLinear(
      {40, 136, 64 * multiprocessors, /*gated=*/false, /*biased=*/true, Activation::kRelu});
  list.AddLinear({70, 136, 128 * multiprocessors + 8});
  list.AddWarpGroupProduct();
  list.AddLinear({3, 72, 24, /*gated=*/true, /*biased=*/false, Activation::kGelu});

  list.AddRouting(72, {.top_k = 10, .normalize = false}, /*biased=*/false);
  list.AddRouting(
      256, {.top_k = 8, .scoring = Scoring::kSigmoid, .groups = 8, .top_groups = 4, .scale = 2.5F},
      /*biased=*/true);
  list.AddRouterTables();
  list.AddLongSort();
  // The tile size grows with the routes per expert, so these reach each size.
  list.AddExperts({{3, 4, 40}, 35, 19}, Layout::kUnaligned);
  list.AddExperts({{40, 2, 4, {1, 4}}, 136, 72, /*first=*/false});
  list.AddExperts({{140, 1, 2}, 136, 72});
  list.AddExperts({.routing = {9, 2, 4},
                   .inputs = 72,
                   .outputs = 24,
                   .biased = true,
                   .gate_shape = {.limit = 2, .sharpness = 1.7F, .up_shift = 1}});
  list.AddExperts({{9, 2, 4}, 72, 24, /*first=*/true, /*gated=*/false, Activation::kSquaredRelu});
  list.AddHeadLinear({19, 3, 128, 72, 192, 80});

  list.AddRowOps(/*columns=*/1024, /*head_dim=*/128, /*centered=*/false);
  list.AddRowOps(/*columns=*/41, /*head_dim=*/6, /*centered=*/true);

  list.AddAttention({.heads = 2, .heads_per_kv = 2, .head_dim = 64, .rotated = true}, 260);
  list.AddAttention({.heads = 6,
                     .heads_per_kv = 4,
                     .head_dim = 128,
                     .head_offset = 2,
                     .normed = true,
                     .rotated = true},
                    37);
  list.AddAttention({.heads = 2, .heads_per_kv = 1, .head_dim = 256, .window = 20}, 37);
  list.AddAttention({.heads = 3, .heads_per_kv = 3, .head_dim = 80, .window = 9, .rotated = true},
                    21);
  list.AddAttention({.heads = 2, .heads_per_kv = 1, .head_dim = 96, .sinks = true}, 21);
  list.AddAttention({.heads = 2,
                     .heads_per_kv = 2,
                     .head_dim = 512,
                     .normed = true,
                     .weightless = true,
                     .queries_only = true},
                    21);

  list.AddAbsorbedAttention(512, 64);
  list.AddLatentProjections();
  list.AddAttention(check::ExpandedShape(/*heads=*/2, 128, 64, 128), 37);

  AddAllQuantized(multiprocessors, list);

  list.AddHeadOps(128);
  list.AddRecurrence({RecurrenceRule::kGatedDelta, 2, 1, 128, 16, 4});
  list.AddRecurrence({RecurrenceRule::kMamba2, 3, 1, 24, 10, 4});
  list.AddRecurrence({RecurrenceRule::kMamba2, 1, 1, kMaxStateKeyDim, 8, 2});

  list.AddSample(5003, {{},
                        {.temperature = 1.5F},
                        kEverySetting,
                        {.repetition_penalty = 2},
                        {.temperature = 1, .top_k = 7},
                        {.temperature = 1, .top_p = 0.6F}});
  list.AddModel();
  return list.Take();
}

std::vector<Check> ShortChecks(const DecoderConfig& model, DType dtype, bool deterministic,
                               const QuantizeOptions& quantize) {
  CheckList list(dtype);
  const ExpertsConfig* experts = model.Find<ExpertsConfig>();
  const MlpConfig* mlp = experts != nullptr ? &experts->expert : model.Find<MlpConfig>();
  if (mlp != nullptr) {
    list.AddLinear({.tokens = 19,
                    .inputs = 72,
                    .outputs = 24,
                    .gated = mlp->gated(),
                    .biased = mlp->biases,
                    .activation = mlp->activation,
                    .gate_shape = WithinReach(mlp->gate_shape)});
  }
  list.AddLinear({.tokens = 2, .inputs = 72, .outputs = 40, .fp32_output = true});
  if (deterministic && dtype == DType::kBF16) AddWarpGroupsOfJob(model, quantize, list);
  const size_t pairs = model.ropes.empty() ? 1 : model.ropes[0].frequencies.size();
  list.AddRowOps(/*columns=*/72, static_cast<int>(2 * pairs), model.final_norm.layer_norm);
  const LatentConfig* latent = model.Find<LatentConfig>();
  if (latent != nullptr) {
    list.AddAbsorbedAttention(latent->latent_rank, latent->rope_dim);
    list.AddAttention(check::ExpandedShape(1, latent->head_dim - latent->rope_dim, latent->rope_dim,
                                           latent->value_dim),
                      37);
    list.AddHeadLinear({3, 2, 72, 24, 80, 32});
    list.AddLatentProjections();
  }
  const bool shares_keys =
      std::ranges::any_of(model.All<AttentionConfig>(), &AttentionConfig::lends_keys);
  bool has_head_ops = latent != nullptr;
  for (const AttentionConfig* attention : OneOfEachHeadSize(model)) {
    const int group = attention->heads / attention->kv_heads;
    const bool sinks = !attention->names.sinks.empty();
    list.AddAttention({.heads = group,
                       .heads_per_kv = group,
                       .head_dim = attention->head_dim,
                       .normed = attention->query_norm && !attention->norms_span_heads,
                       .rotated = attention->rope.has_value(),
                       .sinks = sinks,
                       .queries_only = shares_keys},
                      21);
    // Several tiles and spans of keys, which a short context never reaches.
    list.AddAttention(
        {.heads = 1, .heads_per_kv = 1, .head_dim = attention->head_dim, .sinks = sinks}, 260);
    has_head_ops |= attention->gated || attention->normalizes_values || attention->norms_span_heads;
  }
  if (const auto* recurrent = model.Find<RecurrentConfig>()) {
    const RecurrentShape& shape = recurrent->shape;
    list.AddRecurrence({shape.rule, 2, 1, shape.key_dim, 8, shape.conv_width});
    has_head_ops = true;
  }
  if (has_head_ops) list.AddHeadOps(24);
  if (experts != nullptr) {
    list.AddRouting(experts->count, experts->routing, !experts->names.choice_bias.empty());
    list.AddRouterTables();
    for (const check::RouteShape& routes : {check::RouteShape{9, 2, 4, {1, 4}}, {140, 1, 2}}) {
      list.AddExperts({routes, 72, 24, /*first=*/true, mlp->gated(), mlp->activation, mlp->biases,
                       WithinReach(mlp->gate_shape)});
    }
  }
  AddQuantizedOfJob(model, quantize, list);

  list.AddSample(300, {{}, kEverySetting});
  return list.Take();
}

absl::Status SolveOnReference(std::span<Check> checks, Backend& reference) {
  for (Check& check : checks) {
    ASSIGN_OR_RETURN(check.expected, Annotate(check.problem->Solve(reference),
                                              check.problem->Describe() + " on the CPU"));
  }
  return absl::OkStatus();
}

absl::Status RunCheck(const Check& check, Backend& backend, bool deterministic) {
  const std::string name = check.problem->Describe();
  ASSIGN_OR_RETURN(const check::Values actual, Annotate(check.problem->Solve(backend), name));
  RETURN_IF_ERROR(Annotate(check::Compare(actual, check.expected, check.tolerance), name));
  if (!deterministic || check.recut == nullptr) return absl::OkStatus();
  const absl::StatusOr<check::Values> again = check.recut->Solve(backend);
  return Annotate(again.ok() ? check::Compare(*again, actual, 0) : again.status(),
                  name + " in other batches");
}

}  // namespace chorus::doctor
