#include "session/self_check/checks.h"

#include <algorithm>

#include "session/self_check/check_list.h"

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
