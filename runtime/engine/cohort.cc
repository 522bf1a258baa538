#include "runtime/engine/cohort.h"

#include <algorithm>

#include "parallel/range.h"
#include "util/status.h"

namespace chorus {
namespace {

struct Offer {
  int32_t tokens;
  int32_t requests;
  StepKind kind;
  bool shares_spans;
  bool has_masks;
  bool busy;
  bool leaving;
  int32_t wanted;
};

}  // namespace

int32_t Cohort::EvenShare(int32_t wanted) const {
  const int64_t mean = CeilDiv(wanted_by_others_ + wanted, others_wanting_ + 1);
  return mean < wanted ? static_cast<int32_t>(mean) : INT32_MAX;
}

absl::StatusOr<CohortStep> Cohort::Agree(const StepPlan& plan, bool plans_in_flight, bool leaving) {
  const auto tokens = static_cast<int32_t>(plan.tokens.size());
  const auto requests = static_cast<int32_t>(plan.logits.size());
  // An empty plan goes along with any kind of step.
  const Offer mine{tokens,
                   requests,
                   tokens > 0 ? plan.Kind() : StepKind::kDecode,
                   plan.SharesSpans(),
                   plan.HasMasks(),
                   tokens > 0 || plans_in_flight,
                   leaving,
                   leaving ? 0 : wanted_};
  if (leads_ == nullptr) {
    all_leaving_ = leaving;
    return CohortStep{tokens, requests, mine.kind, mine.shares_spans, mine.has_masks};
  }
  ASSIGN_OR_RETURN(const std::vector<Offer> offers, AllGatherValue(*leads_, mine));
  others_busy_ = std::ranges::count(offers, true, &Offer::busy) > (mine.busy ? 1 : 0);
  all_leaving_ = std::ranges::all_of(offers, &Offer::leaving);
  wanted_by_others_ = 0;
  others_wanting_ = 0;
  for (int lead = 0; lead < leads_->size(); ++lead) {
    if (lead == leads_->rank() || offers[lead].wanted == 0) continue;
    wanted_by_others_ += offers[lead].wanted;
    ++others_wanting_;
  }
  const auto most = [&](auto member) { return std::ranges::max(offers, {}, member).*member; };
  CohortStep step{most(&Offer::tokens), most(&Offer::requests), most(&Offer::kind),
                  most(&Offer::shares_spans), most(&Offer::has_masks)};
  // Another replica's decode step may be larger than a light one can be.
  if (step.kind == StepKind::kLight && step.tokens > kMostLightTokens) step.kind = StepKind::kHeavy;
  return step;
}

}  // namespace chorus
