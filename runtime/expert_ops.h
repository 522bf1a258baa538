// The operations of a mixture of experts. A route is one token's visit to one expert; route number
// `token * top_k + choice` names its row in every tensor that has a row for each route.
#pragma once

#include <cstdint>
#include <span>

#include "runtime/ops.h"

namespace chorus {

inline constexpr int kMaxExperts = 1024;
inline constexpr int kMaxExpertsPerToken = 64;
inline constexpr int32_t kNoExpert = -1;

struct Route {
  int32_t expert;
  float weight;
};

// From a token's logits to its scores: a softmax over all of them, or a function of each.
enum class Scoring { kSoftmax, kSigmoid, kSqrtSoftplus };

// How a token's scores choose and weigh its experts.
struct RoutingRule {
  int top_k = 1;
  Scoring scoring = Scoring::kSoftmax;
  // Experts form equal groups of two or more, and only those of the best groups may be chosen. A
  // group counts as the sum of its two best.
  int groups = 1;
  int top_groups = 1;
  bool normalize = true;  // the chosen scores are divided by their sum plus 1e-20
  float scale = 1;
};

// Lists each token's experts, best first, ties going to the lowest. Logits that aren't finite still
// give valid experts. The routes of padding, and those past the last token's, become {kNoExpert,
// 0}.
struct RouteOp {
  Tensor logits;  // [tokens, experts], fp32; may have no rows
  Tensor bias;    // [1, experts], fp32, optional: added to the scores to choose, but not to weigh
  RoutingRule rule;
  std::span<Route> routes;
  std::span<const PlannedToken> tokens;  // optional
  int32_t padding_seat = -1;
  // These three are fp32, and optional.
  Tensor logit_bias;     // [1, experts]: added to the logits before they are scored
  Tensor expert_scales;  // [1, experts]: multiplies the final weight of each route to that expert
  // [top_k, vocabulary]: each token id's experts, which are then not chosen by score, and keep this
  // order. Needs `tokens`. An entry that is no expert's number counts as the nearest that is.
  Tensor experts_by_token;

  constexpr bool IsPadding(int64_t token) const {
    return !tokens.empty() && tokens[token].seat == padding_seat;
  }
};

// For an entry of `experts_by_token`. A NaN gives 0.
constexpr int NearestExpert(float entry, int experts) {
  if (entry >= static_cast<float>(experts - 1)) return experts - 1;
  return entry > 0 ? (static_cast<int>(2 * entry) + 1) / 2 : 0;
}

// The routes to this rank's experts: order[offsets[e]] up to order[offsets[e + 1]] go to its e-th,
// in any order.
struct SortedRoutes {
  std::span<int32_t> offsets;  // [experts + 1]
  std::span<int32_t> order;    // [routes]
};

struct SortRoutesOp {
  std::span<const Route> routes;
  Range experts;  // routes to any other are left out
  SortedRoutes sorted;
};

// For each sorted route r, to expert e: output[r] = activation(input[r / routes_per_input] *
// weight[e]^T), gated as in LinearOp. A result depends on no other route. Other rows of the output
// are left alone, and other rows of the input may hold anything.
struct ExpertLinearOp {
  Tensor input;
  int routes_per_input = 1;
  const Matrix* weight;  // a part for each expert
  SortedRoutes sorted;
  Activation activation = Activation::kNone;
  Tensor output;
  int64_t all_experts = 0;  // that the routes spread over, if more than this rank's; only tunes
  Tensor bias;              // [1, parts * weight rows], optional; added before the activation
  GateShape gate_shape;     // as in LinearOp
};

// output[t] = the sum of weight * results[route] over t's routes to `experts`, in order and in
// fp32, plus sigmoid(shared_gate[t]) * shared[t]. Other routes' results may hold anything. With no
// routes, results[t] is the sum.
struct CombineExpertsOp {
  Tensor results;
  std::span<const Route> routes;  // [tokens, top_k]
  Range experts;
  Tensor shared;       // optional
  Tensor shared_gate;  // [tokens, 1], fp32, optional
  Tensor output;
};

}  // namespace chorus
