// Random cases of choosing experts, sorting routes and combining the experts' results.
#pragma once

#include <vector>

#include "runtime/check/problem.h"

namespace chorus::check {

// Tokens that each go to `top_k` different experts, of which a rank holds some.
struct RouteShape {
  int tokens;
  int top_k;
  int experts;
  Range held = {0, experts};

  int routes() const { return tokens * top_k; }
  std::string Describe() const;
};

// The lower an expert's number, the more of them it gets.
std::vector<Route> RandomRoutes(const RouteShape& shape);

struct ChooseRoutesShape {
  int tokens;
  int experts;
  RoutingRule rule;
  bool biased = false;
  int spare_routes = 0;  // past the last token's
  int padding = 0;       // the last tokens
  // Whether there is a logit_bias, expert_scales, and experts_by_token.
  bool logits_biased = false;
  bool scaled = false;
  bool by_token = false;
};

// The result is each route's expert and weight.
class ChooseRoutesProblem final : public Problem {
 public:
  static constexpr int kVocabSize = 11;

  static TokenId IdOf(int token) { return (7 * token + 3) % kVocabSize; }

  explicit ChooseRoutesProblem(const ChooseRoutesShape& sizes);

  std::string Describe() const override;

  ChooseRoutesShape shape;
  Values logits;
  Values bias;
  Values logit_bias;
  Values expert_scales;
  Values experts_by_token;

 private:
  WorkLimits Limits() const override { return {.tokens = shape.tokens}; }
  absl::StatusOr<Values> Run(Workbench& bench) const override;
};

// The result is the offsets, then each expert's routes in ascending order.
class SortRoutesProblem final : public Problem {
 public:
  explicit SortRoutesProblem(const RouteShape& sizes) : shape(sizes), routes(RandomRoutes(sizes)) {}

  std::string Describe() const override { return "SortRoutes (" + shape.Describe() + ")"; }

  RouteShape shape;
  std::vector<Route> routes;

 private:
  WorkLimits Limits() const override { return {.tokens = shape.tokens, .routes = shape.routes()}; }
  absl::StatusOr<Values> Run(Workbench& bench) const override;
};

enum class SharedExpert { kNone, kPlain, kGated };

// With a top_k of 0, the results are already summed.
class CombineExpertsProblem final : public Problem {
 public:
  CombineExpertsProblem(const RouteShape& sizes, int row_size, SharedExpert kind, Formats formats);

  std::string Describe() const override;

  RouteShape shape;
  int columns;
  std::vector<Route> routes;
  Values results;  // NaN for experts that aren't held
  Values shared;
  Values shared_gate;

 private:
  WorkLimits Limits() const override { return {.tokens = shape.tokens, .routes = shape.routes()}; }
  absl::StatusOr<Values> Run(Workbench& bench) const override;
};

// Queues the sorting of `routes`, for the experts in `held`.
absl::StatusOr<SortedRoutes> PutSorted(Workbench& bench, std::span<const Route> routes, Range held);

}  // namespace chorus::check
