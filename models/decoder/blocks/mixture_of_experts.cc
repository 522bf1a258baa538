#include "models/decoder/blocks/mixture_of_experts.h"

#include <algorithm>

#include "util/status.h"

namespace chorus {

MixtureOfExperts::MixtureOfExperts(const BlockContext& context, const ExpertsConfig& experts)
    : Block(context),
      experts_(experts),
      ranks_(context.experts),
      axis_{experts.size},
      mine_(ranks_.MyExperts(experts.count)) {
  const ExpertNames& names = config_.names.experts;
  if (experts.shared_size > 0) {
    shared_.emplace(context, Mlp::Names{names.shared_gate, names.shared_up, names.shared_down},
                    experts.shared_size, /*with_bias=*/false);
  }
}

void MixtureOfExperts::Request(const std::string& prefix, WeightLoader& loader) {
  const ExpertNames& names = config_.names.experts;
  WeightSpec router{.segments = {Whole(prefix + names.router, experts_.count)},
                    .columns = config_.hidden_size,
                    .role = MatrixRole::kDelicate};
  if (shared_ && !names.shared_switch.empty()) {
    router.segments.push_back(Whole(prefix + names.shared_switch, 1));
  }
  router_.Request(router, /*with_bias=*/false, loader);
  if (!names.router_bias.empty()) {
    loader.Request({.segments = {Whole(prefix + names.router_bias, experts_.count)}, .fp32 = true},
                   router_bias_);
  }

  const Range share = ranks_.within().Mine(axis_);
  std::vector<WeightSpec> ups;
  std::vector<WeightSpec> downs;
  for (int index = 0; index < experts_.count; ++index) {
    const std::string expert = absl::StrCat(prefix, names.experts, index, ".");
    const WeightSpec up{.segments = {{expert + names.gate, axis_.size(), share},
                                     {expert + names.up, axis_.size(), share}},
                        .columns = config_.hidden_size,
                        .gated = true};
    ups.push_back(up.WithSuffix(".weight"));
    downs.push_back(OutputSpec(ranks_.within(), expert + names.down + ".weight", axis_));
  }
  loader.RequestParts(std::move(ups), mine_, up_);
  loader.RequestParts(std::move(downs), mine_, down_);
  if (shared_) shared_->Request(prefix, loader);
}

absl::Status MixtureOfExperts::Reserve(Workspace& space) {
  const int top_k = experts_.routing.top_k;
  const int64_t my_tokens = parallel_.PieceSize(space.tokens());
  const DType dtype = backend_.activation_dtype();
  RETURN_IF_ERROR(
      ranks_.Reserve(space.tokens(), my_tokens, experts_.count, top_k, config_.hidden_size));
  const int64_t visits = ranks_.most_visits();
  RETURN_IF_ERROR(ranks_.within().Reserve(visits, axis_, dtype));
  space.ExpectProducts({&router_.weight});
  space.ExpectExperts(visits, {&up_, &down_});
  logits_ = space.Take(my_tokens, router_.weight.rows, DType::kF32);
  routes_ = space.TakeArray<Route>(my_tokens * top_k);
  sorted_ = {space.TakeArray<int32_t>(mine_.size() + 1), space.TakeArray<int32_t>(visits)};
  activated_ = space.Take(visits, axis_.size(), dtype);
  if (!shared_) return absl::OkStatus();
  shared_output_ = space.TakeUnpadded(config_.hidden_size);
  return shared_->Reserve(space);
}

absl::Status MixtureOfExperts::Forward(const BlockStep& step) const {
  const int top_k = experts_.routing.top_k;
  const Range piece = parallel_.MyPiece(step.tokens());
  const int64_t padded = ranks_.alone() ? piece.size() : parallel_.PieceSize(step.cohort_tokens);
  const Tensor inputs = step.input.Rows(piece);
  const Tensor logits = logits_.FirstRows(piece.size());
  const Tensor output = parallel_.PiecePart(step.output);
  const std::span<Route> routes =
      (step.routes.empty() ? routes_ : step.routes).first(padded * top_k);
  // The step's output is in the window, and is free until JoinPieces.
  const Tensor shared_output = parallel_.has_window() ? step.output : shared_output_;

  if (shared_ && step.tokens() > 0) {
    BlockStep shared_step = step;
    shared_step.output = shared_output.FirstRows(step.tokens());
    RETURN_IF_ERROR(shared_->Forward(shared_step));
  }
  if (piece.size() > 0) backend_.Linear(router_.Op(inputs, logits));
  if (padded > 0) {
    backend_.ChooseRoutes(
        {logits.Columns({0, experts_.count}), router_bias_, experts_.routing, routes,
         step.batch.tokens.subspan(std::min(piece.begin, step.tokens()), piece.size()),
         step.batch.padding_seat});
  }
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
                             .output = output.Rows(real)};
    if (shared_) combine.shared = shared_output.Rows(real + piece.begin);
    if (logits.columns > experts_.count) {
      combine.shared_gate = logits.Rows(real).Columns({experts_.count, logits.columns});
    }
    RETURN_IF_ERROR(ranks_.Combine(visitors, combine));
  }
  return step.tokens() > 0 ? parallel_.JoinPieces(step.output) : absl::OkStatus();
}

absl::Status MixtureOfExperts::RunExperts(const ExpertParallel::Visitors& visitors) const {
  TensorParallel& within = ranks_.within();
  const SortedRoutes sorted{sorted_.offsets, sorted_.order.first(visitors.routes.size())};
  const Tensor activated = activated_.FirstRows(std::ssize(visitors.routes));
  backend_.SortRoutes({visitors.routes, mine_, sorted});
  backend_.ExpertLinear({.input = visitors.inputs,
                         .routes_per_input = visitors.routes_per_input,
                         .weight = &up_,
                         .sorted = sorted,
                         .activation = config_.activation,
                         .output = within.Part(activated, axis_),
                         .all_experts = visitors.all_experts});
  ASSIGN_OR_RETURN(const Tensor input, within.ProjectionInput(activated, axis_));
  backend_.ExpertLinear({.input = input,
                         .weight = &down_,
                         .sorted = sorted,
                         .output = ranks_.Results(visitors),
                         .all_experts = visitors.all_experts});
  return absl::OkStatus();
}

}  // namespace chorus
