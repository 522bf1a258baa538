#include "runtime/check/routing_problems.h"

#include <algorithm>
#include <cmath>

namespace chorus::check {

std::string RouteShape::Describe() const {
  return absl::StrCat(tokens, " tokens, top ", top_k, " of ", experts, " experts",
                      held.size() < experts ? absl::StrCat(", ", held.size(), " held") : "");
}

std::vector<Route> RandomRoutes(const RouteShape& shape) {
  std::mt19937 random(shape.tokens + shape.experts);
  std::vector<Route> routes;
  for (int token = 0; token < shape.tokens; ++token) {
    for (int choice = 0; choice < shape.top_k; ++choice) {
      const auto first = static_cast<int32_t>(random() % shape.experts);
      int32_t expert = std::min(first, static_cast<int32_t>(random() % shape.experts));
      while (std::ranges::count(std::span(routes).last(choice), expert, &Route::expert) > 0) {
        expert = (expert + 1) % shape.experts;
      }
      routes.push_back({expert, static_cast<float>(1 + random() % 999) / 1000});
    }
  }
  return routes;
}

absl::StatusOr<SortedRoutes> PutSorted(Workbench& bench, std::span<const Route> routes,
                                       Range held) {
  SortRoutesOp op{.experts = held};
  ASSIGN_OR_RETURN(op.routes, bench.PutArray<Route>(routes));
  ASSIGN_OR_RETURN(op.sorted.offsets, bench.NewArray<int32_t>(held.size() + 1));
  ASSIGN_OR_RETURN(op.sorted.order, bench.NewArray<int32_t>(std::ssize(routes)));
  bench.backend().SortRoutes(op);
  return op.sorted;
}

ChooseRoutesProblem::ChooseRoutesProblem(const ChooseRoutesShape& sizes) : shape(sizes) {
  std::mt19937 random(shape.experts);
  logits = RandomValues(int64_t{shape.tokens} * shape.experts, DType::kF32, random);
  bias = RandomValues(shape.biased ? shape.experts : 0, DType::kF32, random, 0.1F);
  logit_bias = RandomValues(shape.logits_biased ? shape.experts : 0, DType::kF32, random);
  expert_scales = RandomValues(shape.scaled ? shape.experts : 0, DType::kF32, random);
  experts_by_token.resize(shape.by_token ? shape.rule.top_k * kVocabSize : 0);
  for (float& expert : experts_by_token) expert = static_cast<float>(random() % shape.experts);
}

std::string ChooseRoutesProblem::Describe() const {
  constexpr const char* kScorings[] = {", softmax", ", sigmoid", ", root of softplus"};
  const RoutingRule& rule = shape.rule;
  return absl::StrCat(
      "ChooseRoutes (", RouteShape{shape.tokens, rule.top_k, shape.experts}.Describe(),
      kScorings[static_cast<int>(rule.scoring)], shape.biased ? ", bias" : "",
      shape.logits_biased ? ", biased logits" : "", shape.scaled ? ", scales" : "",
      shape.by_token ? ", by token" : "",
      rule.groups > 1 ? absl::StrCat(", ", rule.top_groups, " of ", rule.groups, " groups") : "",
      ")");
}

absl::StatusOr<Values> ChooseRoutesProblem::Run(Workbench& bench) const {
  RouteOp op{.rule = shape.rule};
  ASSIGN_OR_RETURN(op.logits, bench.NewTensor(shape.tokens, shape.experts, DType::kF32, layout));
  bench.Write(logits, op.logits);
  ASSIGN_OR_RETURN(op.bias, bench.PutFloats(bias, 1, layout));
  ASSIGN_OR_RETURN(op.logit_bias, bench.PutFloats(logit_bias, 1, layout));
  ASSIGN_OR_RETURN(op.expert_scales, bench.PutFloats(expert_scales, 1, layout));
  ASSIGN_OR_RETURN(op.experts_by_token,
                   bench.PutFloats(experts_by_token, shape.rule.top_k, layout));
  ASSIGN_OR_RETURN(op.routes,
                   bench.NewArray<Route>(shape.tokens * shape.rule.top_k + shape.spare_routes));
  if (shape.padding > 0 || shape.by_token) {
    op.padding_seat = 1;
    std::vector<PlannedToken> tokens(shape.tokens - shape.padding);
    for (int token = 0; token < std::ssize(tokens); ++token) tokens[token].id = IdOf(token);
    tokens.resize(shape.tokens, {.seat = op.padding_seat});
    ASSIGN_OR_RETURN(op.tokens, bench.PutArray<PlannedToken>(tokens));
  }
  bench.backend().ChooseRoutes(op);
  ASSIGN_OR_RETURN(const std::vector<Route> routes, bench.ReadArray(op.routes));
  Values result;
  for (const Route& route : routes) {
    result.insert(result.end(), {static_cast<float>(route.expert), route.weight});
  }
  return result;
}

absl::StatusOr<Values> SortRoutesProblem::Run(Workbench& bench) const {
  ASSIGN_OR_RETURN(const SortedRoutes sorted, PutSorted(bench, routes, shape.held));
  ASSIGN_OR_RETURN(const std::vector<int32_t> offsets, bench.ReadArray(sorted.offsets));
  ASSIGN_OR_RETURN(std::vector<int32_t> order, bench.ReadArray(sorted.order));
  if (offsets[0] != 0 || !std::ranges::is_sorted(offsets) || offsets.back() > std::ssize(order)) {
    return absl::DataLossError("the offsets do not ascend from 0 to at most the number of routes");
  }
  for (int64_t expert = 0; expert < shape.held.size(); ++expert) {
    std::sort(order.begin() + offsets[expert], order.begin() + offsets[expert + 1]);
  }
  Values result(offsets.begin(), offsets.end());
  result.insert(result.end(), order.begin(), order.begin() + offsets.back());
  return result;
}

CombineExpertsProblem::CombineExpertsProblem(const RouteShape& sizes, int row_size,
                                             SharedExpert kind, Formats formats)
    : shape(sizes), columns(row_size), routes(RandomRoutes(sizes)) {
  std::mt19937 random(columns);
  const int64_t values = int64_t{shape.tokens} * columns;
  results = RandomValues(values * std::max(shape.top_k, 1), formats.activations, random);
  for (size_t route = 0; route < routes.size(); ++route) {
    if (!shape.held.contains(routes[route].expert)) {
      std::fill_n(&results[route * columns], columns, NAN);
    }
  }
  shared = RandomValues(kind == SharedExpert::kNone ? 0 : values, formats.activations, random);
  shared_gate = RandomValues(kind == SharedExpert::kGated ? shape.tokens : 0, DType::kF32, random);
}

std::string CombineExpertsProblem::Describe() const {
  return absl::StrCat("CombineExperts (", shape.Describe(), ", ", columns, " columns",
                      shared.empty() ? "" : ", a shared expert",
                      shared_gate.empty() ? "" : " with a gate", ")");
}

absl::StatusOr<Values> CombineExpertsProblem::Run(Workbench& bench) const {
  CombineExpertsOp op{.experts = shape.held};
  ASSIGN_OR_RETURN(op.results, bench.Put(results, std::ssize(results) / columns, layout));
  ASSIGN_OR_RETURN(op.routes, bench.PutArray<Route>(routes));
  ASSIGN_OR_RETURN(op.shared, bench.Put(shared, shape.tokens, layout));
  ASSIGN_OR_RETURN(op.shared_gate, bench.PutFloats(shared_gate, shape.tokens, layout));
  ASSIGN_OR_RETURN(op.output, bench.NewTensor(shape.tokens, columns,
                                              bench.backend().activation_dtype(), layout));
  bench.backend().CombineExperts(op);
  return bench.Read(op.output);
}

}  // namespace chorus::check
