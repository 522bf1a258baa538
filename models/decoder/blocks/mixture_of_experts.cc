#include "models/decoder/blocks/mixture_of_experts.h"

#include <algorithm>

#include "util/status.h"

namespace chorus {
namespace {

// One vector with the biases of the experts `mine`. The others' are named, so that they are
// checked.
WeightSpec JoinBiases(std::span<const WeightSpec> biases, Range mine) {
  WeightSpec all;
  for (int64_t expert = 0; expert < std::ssize(biases); ++expert) {
    for (Segment segment : biases[expert].segments) {
      if (!mine.contains(expert)) segment.share = {};
      all.segments.push_back(std::move(segment));
    }
  }
  return all;
}

}  // namespace

MixtureOfExperts::MixtureOfExperts(const BlockContext& context, const ExpertsConfig& experts)
    : Block(context),
      experts_(experts),
      ranks_(context.experts),
      axis_{experts.expert.size},
      mine_(ranks_.MyExperts(experts.count)) {
  if (experts.shared.size > 0) shared_.emplace(context, experts.shared);
}

void MixtureOfExperts::Request(const WeightScope& scope, WeightLoader& loader) {
  const ExpertsWeights weights = experts_.Declare(scope);
  const ExpertNorms& norms = experts_.norms;
  RequestRouter(weights, loader);
  RequestExperts(scope, loader);
  if (experts_.latent_size > 0) {
    to_latent_.RequestWhole(weights.to_latent, loader);
    from_latent_.RequestWhole(weights.from_latent, loader);
  }
  if (shared_) shared_->Request(scope, loader);
  before_router_.Request(weights.before_router, norms.before_router.epsilon, loader);
  before_experts_.Request(weights.before_experts, norms.before_experts.epsilon, loader);
  after_experts_.Request(weights.after_experts, norms.after_experts.epsilon, loader);
  before_shared_.Request(weights.before_shared, norms.before_shared.epsilon, loader);
  after_shared_.Request(weights.after_shared, norms.after_shared.epsilon, loader);
}

void MixtureOfExperts::RequestRouter(const ExpertsWeights& weights, WeightLoader& loader) {
  Weight router = weights.router.weight;
  router.segments = Joined({router.segments, weights.shared_switch.segments});
  loader.Request(router.Whole(), router_.weight);
  if (weights.router.bias) loader.Request(weights.router.bias.Whole(), logit_bias_);
  if (weights.choice_bias) loader.Request(weights.choice_bias.Whole(), choice_bias_);
  if (weights.expert_scales) loader.Request(weights.expert_scales.Whole(), expert_scales_);
  if (weights.experts_by_token) loader.Request(weights.experts_by_token.Whole(), experts_by_token_);
}

void MixtureOfExperts::RequestExperts(const WeightScope& scope, WeightLoader& loader) {
  const TensorParallel& within = ranks_.within();
  const std::vector<Range> up_rows = experts_.expert.UpRows(within.Mine(axis_));
  std::vector<WeightSpec> ups;
  std::vector<WeightSpec> downs;
  std::vector<WeightSpec> up_biases;
  std::vector<WeightSpec> down_biases;
  for (int index = 0; index < experts_.count; ++index) {
    const auto [up, down] = experts_.DeclareExpert(scope, index);
    ups.push_back(up.weight.Share(up_rows));
    downs.push_back(OutputShare(down.weight, within, axis_));
    if (!experts_.expert.biases) continue;
    up_biases.push_back(up.bias.Share(up_rows));
    down_biases.push_back(OutputShare(down.bias, within, axis_));
  }
  loader.RequestParts(std::move(ups), mine_, up_.weight);
  loader.RequestParts(std::move(downs), mine_, down_.weight);
  if (!experts_.expert.biases) return;
  loader.Request(JoinBiases(up_biases, mine_), up_.bias);
  loader.Request(JoinBiases(down_biases, mine_), down_.bias);
}

absl::Status MixtureOfExperts::Reserve(Workspace& space) {
  const int top_k = experts_.routing.top_k;
  const int64_t my_tokens = parallel_.PieceSize(space.tokens());
  const DType dtype = backend_.activation_dtype();
  RETURN_IF_ERROR(ranks_.Reserve(space.tokens(), my_tokens, experts_.count, top_k,
                                 experts_.Width(context_.hidden)));
  const int64_t visits = ranks_.most_visits();
  RETURN_IF_ERROR(ranks_.within().Reserve(visits, axis_, dtype));
  space.ExpectProducts({&router_.weight, &to_latent_.weight, &from_latent_.weight});
  space.ExpectExperts(visits, {&up_.weight, &down_.weight});
  logits_ = space.Take(my_tokens, router_.weight.rows, DType::kF32);
  routes_ = space.TakeArray<Route>(my_tokens * top_k);
  sorted_ = {space.TakeArray<int32_t>(mine_.size() + 1), space.TakeArray<int32_t>(visits)};
  activated_ = space.Take(visits, axis_.size(), dtype);
  if (before_router_ || before_experts_ || before_shared_)
    normed_ = space.TakeUnpadded(context_.hidden);
  if (experts_.latent_size > 0) {
    latent_inputs_ = space.TakeUnpadded(experts_.latent_size);
    latent_results_ = space.TakeUnpadded(experts_.latent_size);
  }
  if (!shared_) return absl::OkStatus();
  shared_output_ = space.TakeUnpadded(context_.hidden);
  return shared_->Reserve(space);
}

absl::Status MixtureOfExperts::Forward(const BlockStep& step) const {
  const int top_k = experts_.routing.top_k;
  const Range piece = parallel_.MyPiece(step.tokens());
  const int64_t padded = ranks_.alone() ? piece.size() : parallel_.PieceSize(step.cohort_tokens);
  const Tensor logits = logits_.FirstRows(piece.size());
  const Tensor output = parallel_.PiecePart(step.output);
  const Tensor routed = latent_results_ ? latent_results_.FirstRows(piece.size()) : output;
  const std::span<Route> routes =
      (step.routes.empty() ? routes_ : step.routes).first(padded * top_k);
  // The step's output is in the window, and is free until JoinPieces.
  const bool borrows_output = parallel_.has_window() && !finishes_routed();
  const Tensor shared_output = borrows_output ? step.output : shared_output_;

  if (shared_ && step.tokens() > 0)
    RETURN_IF_ERROR(RunShared(step, shared_output.FirstRows(step.tokens())));
  if (padded > 0) ChooseRoutes(step, logits, routes);
  const Tensor inputs = ExpertInputs(step.input.Rows(piece));
  parallel_.AwaitSums();

  ASSIGN_OR_RETURN(const int64_t round_tokens,
                   ranks_.BeginLayer(routes, piece.size(), step.replayed));
  for (int64_t first = 0; first < padded; first += round_tokens) {
    const Range round{first, std::min(first + round_tokens, padded)};
    const Range real{std::min(round.begin, piece.size()), std::min(round.end, piece.size())};
    ASSIGN_OR_RETURN(const auto visitors, ranks_.Dispatch(round, inputs.Rows(real)));
    if (!visitors.routes.empty()) RETURN_IF_ERROR(RunExperts(visitors));
    CombineExpertsOp combine{.routes = routes.subspan(real.begin * top_k, real.size() * top_k),
                             .experts = mine_,
                             .output = routed.Rows(real)};
    if (shared_ && !finishes_routed()) combine.shared = shared_output.Rows(real + piece.begin);
    if (logits.columns > experts_.count) {
      combine.shared_gate = logits.Rows(real).Columns({experts_.count, logits.columns});
    }
    RETURN_IF_ERROR(ranks_.Combine(visitors, combine));
  }
  if (finishes_routed() && piece.size() > 0)
    FinishRouted(routed, shared_ ? shared_output.Rows(piece) : Tensor(), output);
  return step.tokens() > 0 ? parallel_.JoinPieces(step.output) : absl::OkStatus();
}

Tensor MixtureOfExperts::Normalized(const Norm& norm, const Tensor& input) const {
  if (!norm || input.rows == 0) return input;
  const Tensor normed = normed_.FirstRows(input.rows);
  norm.Apply(backend_, input, normed);
  return normed;
}

absl::Status MixtureOfExperts::RunShared(BlockStep step, const Tensor& output) const {
  step.input = Normalized(before_shared_, step.input);
  step.output = output;
  return shared_ ? shared_->Forward(step) : absl::OkStatus();
}

void MixtureOfExperts::ChooseRoutes(const BlockStep& step, const Tensor& logits,
                                    std::span<Route> routes) const {
  const Range piece = parallel_.MyPiece(step.tokens());
  if (piece.size() > 0) {
    LinearOp router = router_.Op(Normalized(before_router_, step.input.Rows(piece)), logits);
    router.scale = experts_.router_scale;
    backend_.Linear(router);
  }
  backend_.ChooseRoutes({.logits = logits.Columns({0, experts_.count}),
                         .bias = choice_bias_,
                         .rule = experts_.routing,
                         .routes = routes,
                         .tokens = step.batch.tokens.subspan(piece.begin, piece.size()),
                         .padding_seat = step.batch.padding_seat,
                         .logit_bias = logit_bias_,
                         .expert_scales = expert_scales_,
                         .experts_by_token = experts_by_token_});
}

Tensor MixtureOfExperts::ExpertInputs(const Tensor& inputs) const {
  const Tensor normed = Normalized(before_experts_, inputs);
  if (experts_.latent_size == 0) return normed;
  const Tensor latents = latent_inputs_.FirstRows(inputs.rows);
  if (inputs.rows > 0) backend_.Linear(to_latent_.Op(normed, latents));
  return latents;
}

absl::Status MixtureOfExperts::RunExperts(const ExpertParallel::Visitors& visitors) const {
  TensorParallel& within = ranks_.within();
  const SortedRoutes sorted{sorted_.offsets, sorted_.order.first(visitors.routes.size())};
  const Tensor activated = activated_.FirstRows(std::ssize(visitors.routes));
  backend_.SortRoutes({visitors.routes, mine_, sorted});
  backend_.ExpertLinear({.input = visitors.inputs,
                         .routes_per_input = visitors.routes_per_input,
                         .weight = &up_.weight,
                         .sorted = sorted,
                         .activation = experts_.expert.activation,
                         .output = within.Part(activated, axis_),
                         .all_experts = visitors.all_experts,
                         .bias = up_.bias,
                         .gate_shape = experts_.expert.gate_shape});
  ASSIGN_OR_RETURN(const Tensor input, within.ProjectionInput(activated, axis_));
  // Where ranks add up partial sums, only the first adds the bias.
  const bool adds_bias = within.ProjectionShare(context_.hidden, axis_).columns.begin == 0;
  backend_.ExpertLinear({.input = input,
                         .weight = &down_.weight,
                         .sorted = sorted,
                         .output = ranks_.Results(visitors),
                         .all_experts = visitors.all_experts,
                         .bias = adds_bias ? Tensor(down_.bias) : Tensor()});
  return absl::OkStatus();
}

void MixtureOfExperts::FinishRouted(const Tensor& routed, const Tensor& shared,
                                    const Tensor& output) const {
  if (experts_.latent_size > 0) backend_.Linear(from_latent_.Op(routed, output));
  if (after_experts_) after_experts_.Apply(backend_, output, output);
  if (!shared) return;
  if (after_shared_) after_shared_.Apply(backend_, shared, shared);
  backend_.AddNorm({.residual = output, .delta = shared});
}

}  // namespace chorus
