#include "runtime/parcel_plan.h"

#include "runtime/sum_rows_op.h"
#include "util/status.h"

namespace chorus {

ParcelPlan::ParcelPlan(const ParcelRules& rules) : rules_(rules) {
  const int shares = rules.ranks / rules.sharers;
  for (int share = 0; share < shares; ++share) {
    holders_.resize(Share(rules.experts, share, shares).end, share * rules.sharers);
  }
}

template <typename Visit>
void ParcelPlan::ForEachRoute(Range tokens, Visit visit) {
  const int top_k = rules_.top_k;
  last_token_.assign(rules_.ranks, -1);
  const int64_t end = std::min(tokens.end, std::ssize(routes_) / top_k);
  for (int64_t token = tokens.begin; token < end; ++token) {
    for (int64_t route = token * top_k; route < (token + 1) * top_k; ++route) {
      const int32_t expert = routes_[route].expert;
      if (!Range{0, rules_.experts}.contains(expert)) continue;
      const int32_t holder = holders_[expert];
      visit(token, route, holder, rules_.by_route || last_token_[holder] != token);
      last_token_[holder] = token;
    }
  }
}

ParcelPlan::Count ParcelPlan::Total(std::span<const Count> counts, Range ranks,
                                    Range chunks) const {
  Count total;
  for (int64_t rank = ranks.begin; rank < ranks.end; ++rank) {
    for (int64_t chunk = chunks.begin; chunk < std::min(chunks.end, chunks_); ++chunk) {
      total.parcels += counts[rank * chunks_ + chunk].parcels;
      total.routes += counts[rank * chunks_ + chunk].routes;
    }
  }
  return total;
}

bool ParcelPlan::Fits(int64_t chunks_in_round) const {
  const Range everyone{0, rules_.ranks};
  for (Range round{0, chunks_in_round}; round.begin < chunks_; round = round + chunks_in_round) {
    if (Total(sent_, everyone, round).parcels > rules_.most_sent) return false;
    if (Total(received_, everyone, round).parcels > rules_.most_received) return false;
  }
  return true;
}

absl::StatusOr<int64_t> ParcelPlan::Agree(std::span<const Route> routes, int64_t most_tokens,
                                          Communicator& hosts) {
  routes_ = routes;
  chunks_ = CeilDiv(most_tokens, rules_.chunk_tokens);
  sent_.assign(rules_.ranks * chunks_, {});
  for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
    const Range tokens = Range{chunk, chunk + 1} * rules_.chunk_tokens;
    ForEachRoute(tokens, [&](int64_t, int64_t, int32_t holder, bool needs_parcel) {
      for (int rank = holder; rank < holder + rules_.sharers; ++rank) {
        Count& count = sent_[rank * chunks_ + chunk];
        count.parcels += needs_parcel ? 1 : 0;
        ++count.routes;
      }
    });
  }
  received_.resize(sent_.size());
  RETURN_IF_ERROR(hosts.AllToAll(std::as_bytes(std::span(sent_)),
                                 std::as_writable_bytes(std::span(received_))));

  // Each round reads the experts' weights again, so there are as few as fit. Sizes double, so that
  // a rank also has room for the smaller one that another rank may need.
  chunks_in_round_ = 1;
  while (chunks_in_round_ < chunks_ && Fits(2 * chunks_in_round_)) chunks_in_round_ *= 2;
  if (chunks_ > 1) {
    ASSIGN_OR_RETURN(const std::vector<int64_t> sizes, AllGatherValue(hosts, chunks_in_round_));
    chunks_in_round_ = std::ranges::min(sizes);
  }
  return chunks_in_round_ * rules_.chunk_tokens;
}

const ParcelPlan::Round& ParcelPlan::Pack(int64_t first_token) {
  const Range chunks = Range{0, chunks_in_round_} + first_token / rules_.chunk_tokens;
  const Range tokens = chunks * rules_.chunk_tokens;
  Round& round = round_;
  round.sent.clear();
  round.received.clear();
  round.routes_here = Total(received_, {0, rules_.ranks}, chunks).routes;
  int64_t sent = 0;
  int64_t received = 0;
  for (int rank = 0; rank < rules_.ranks; ++rank) {
    round.sent.push_back({sent, sent});  // it grows as its parcels are filled in
    sent += Total(sent_, {rank, rank + 1}, chunks).parcels;
    round.received.push_back(Range{0, Total(received_, {rank, rank + 1}, chunks).parcels} +
                             received);
    received = round.received.back().end;
  }

  const int top_k = rules_.top_k;
  const int routes_in_parcel = rules_.routes_in_parcel();
  const int64_t list_size = rules_.parcels_of_token();
  const int64_t my_tokens =
      std::clamp<int64_t>(std::ssize(routes_) / top_k - first_token, 0, tokens.size());
  round.tokens.resize(sent);
  round.routes.resize(sent * routes_in_parcel);
  round.parcels.assign(my_tokens * list_size, kNoRow);
  int64_t listed = 0;
  ForEachRoute(tokens, [&](int64_t token, int64_t route, int32_t holder, bool needs_parcel) {
    if (!needs_parcel) return;
    listed = rules_.by_route ? (route - first_token * top_k) * rules_.sharers
                             : std::max(listed, (token - first_token) * list_size);
    const auto routes = routes_.subspan(rules_.by_route ? route : token * top_k, routes_in_parcel);
    for (int rank = holder; rank < holder + rules_.sharers; ++rank) {
      const int64_t parcel = round.sent[rank].end++;
      round.tokens[parcel] = static_cast<int32_t>(token - first_token);
      std::ranges::copy(routes, round.routes.begin() + parcel * routes_in_parcel);
      round.parcels[listed++] = static_cast<int32_t>(parcel);
    }
  });
  return round;
}

}  // namespace chorus
