#include "runtime/cpu/routing.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "runtime/cpu/rowwise.h"
#include "runtime/cpu/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/routing.cc"
#include <hwy/foreach_target.h>
#include "runtime/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {
namespace {

// `scores` has room for whole sets of logical lanes.
void Score(const float* logits, int64_t count, Scoring scoring, float* scores) {
  if (scoring != Scoring::kSoftmax) {
    for (int64_t i = 0; i < count; i += kLanes) {
      const Vec logit = LoadUpTo(logits + i, count - i);
      hn::StoreU(scoring == Scoring::kSigmoid ? Sigmoid(logit) : hn::Sqrt(Softplus(logit)), kFloats,
                 scores + i);
    }
    return;
  }
  const Vec maximum = Splat(Maximum(logits, count));
  const float total = OrderedSum(count, [&](int64_t i, Vec sum) HWY_ATTR {
    const Vec power = ExpOfNegative(hn::Sub(LoadUpTo(logits + i, count - i, -kInfinity), maximum));
    hn::StoreU(power, kFloats, scores + i);
    return hn::Add(sum, power);
  });
  for (int64_t i = 0; i < count; i += kLanes) {
    hn::StoreU(hn::Div(LoadWide(scores + i), Splat(total)), kFloats, scores + i);
  }
}

// Lists the indices of the greatest keys, best first, ties going to the lowest.
void FindBest(std::span<const float> keys, std::span<int> best) {
  size_t found = 0;
  for (int i = 0; i < std::ssize(keys); ++i) {
    if (found == best.size() && keys[i] <= keys[best.back()]) continue;
    found = std::min(found + 1, best.size());
    size_t place = found - 1;
    for (; place > 0 && keys[i] > keys[best[place - 1]]; --place) best[place] = best[place - 1];
    best[place] = i;
  }
}

void KeepBestGroups(const RoutingRule& rule, std::span<float> keys) {
  const size_t size = keys.size() / rule.groups;
  float group_keys[kMaxExperts / 2];
  for (int group = 0; group < rule.groups; ++group) {
    const std::span<const float> members = keys.subspan(group * size, size);
    int two[2] = {};
    FindBest(members, two);
    group_keys[group] = members[two[0]] + members[two[1]];
  }
  int ranking[kMaxExperts / 2];
  FindBest(std::span(group_keys, rule.groups), std::span(ranking, rule.groups));
  for (int place = rule.top_groups; place < rule.groups; ++place) {
    std::ranges::fill(keys.subspan(ranking[place] * size, size), -kInfinity);
  }
}

void ChooseByScore(const RouteOp& op, const float* scores, std::span<int> best) {
  const RoutingRule& rule = op.rule;
  const int64_t experts = op.logits.columns;
  // A NaN comes first, so that it shows in the weights.
  float keys[kMaxExperts];
  for (int64_t i = 0; i < experts; ++i) {
    const float key = op.bias ? scores[i] + op.bias.row(0)[i] : scores[i];
    keys[i] = std::isnan(key) ? FLT_MAX : std::clamp(key, -FLT_MAX, FLT_MAX);
  }
  if (rule.top_groups < rule.groups) KeepBestGroups(rule, std::span(keys, experts));
  FindBest(std::span(keys, experts), best);
}

void RouteToken(const RouteOp& op, int64_t token) {
  const RoutingRule& rule = op.rule;
  const int64_t experts = op.logits.columns;
  const float* logits = op.logits.row(token);
  float biased[kMaxExperts];
  if (op.logit_bias) {
    for (int64_t i = 0; i < experts; ++i) biased[i] = logits[i] + op.logit_bias.row(0)[i];
    logits = biased;
  }
  float scores[kMaxExperts];
  Score(logits, experts, rule.scoring, scores);

  int best[kMaxExpertsPerToken] = {};
  if (op.experts_by_token) {
    for (int i = 0; i < rule.top_k; ++i) {
      best[i] =
          NearestExpert(op.experts_by_token.row(i)[op.tokens[token].id], static_cast<int>(experts));
    }
  } else {
    ChooseByScore(op, scores, std::span(best, rule.top_k));
  }

  float total = 0;
  for (int i = 0; i < rule.top_k; ++i) total += scores[best[i]];
  const float divisor = rule.normalize ? total + 1e-20F : 1;
  for (int i = 0; i < rule.top_k; ++i) {
    float weight = scores[best[i]] / divisor * rule.scale;
    if (op.expert_scales) weight *= op.expert_scales.row(0)[best[i]];
    op.routes[token * rule.top_k + i] = {best[i], weight};
  }
}

void CombineToken(const CombineExpertsOp& op, int64_t token) {
  struct Term {
    const float* values;
    float weight;
  };
  Term terms[kMaxExpertsPerToken + 1];
  int term_count = 0;
  const int64_t top_k = std::ssize(op.routes) / op.output.rows;
  if (top_k == 0) terms[term_count++] = {op.results.row(token), 1};
  for (int64_t route = token * top_k; route < (token + 1) * top_k; ++route) {
    if (!op.experts.contains(op.routes[route].expert)) continue;
    terms[term_count++] = {op.results.row(route), op.routes[route].weight};
  }
  if (op.shared) {
    const float gate = op.shared_gate ? hn::GetLane(Sigmoid(Splat(*op.shared_gate.row(token)))) : 1;
    terms[term_count++] = {op.shared.row(token), gate};
  }

  const int64_t count = op.output.columns;
  float* output = op.output.row(token);
  for (int64_t i = 0; i < count; i += kLanes) {
    Vec sum = hn::Zero(kFloats);
    for (const Term& term : std::span(terms, term_count)) {
      sum = hn::MulAdd(Splat(term.weight), LoadUpTo(term.values + i, count - i), sum);
    }
    StoreUpTo(sum, output + i, count - i);
  }
}

}  // namespace

void ChooseRoutesKernel(const RouteOp& op, ThreadPool& pool) {
  ForEachToken(op.logits.rows, pool, [&](int64_t token) {
    if (!op.IsPadding(token)) return RouteToken(op, token);
    std::ranges::fill(op.routes.subspan(token * op.rule.top_k, op.rule.top_k), Route{kNoExpert, 0});
  });
  std::ranges::fill(op.routes.subspan(op.logits.rows * op.rule.top_k), Route{kNoExpert, 0});
}

void CombineExpertsKernel(const CombineExpertsOp& op, ThreadPool& pool) {
  ForEachToken(op.output.rows, pool, [&](int64_t token) { CombineToken(op, token); });
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace chorus::cpu {

HWY_EXPORT(ChooseRoutesKernel);
HWY_EXPORT(CombineExpertsKernel);

void ChooseRoutes(const RouteOp& op, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(ChooseRoutesKernel)(op, pool);
}

void SortRoutes(const SortRoutesOp& op) {
  const std::span<int32_t> offsets = op.sorted.offsets.first(op.experts.size() + 1);
  std::ranges::fill(offsets, 0);
  for (const Route& route : op.routes) {
    if (op.experts.contains(route.expert)) ++offsets[route.expert - op.experts.begin];
  }
  // Each offset starts at its expert's end, and comes down as the routes are placed.
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  for (int32_t route = std::ssize(op.routes) - 1; route >= 0; --route) {
    const int32_t expert = op.routes[route].expert;
    if (op.experts.contains(expert)) op.sorted.order[--offsets[expert - op.experts.begin]] = route;
  }
}

void CombineExperts(const CombineExpertsOp& op, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(CombineExpertsKernel)(op, pool);
}

}  // namespace chorus::cpu
#endif
