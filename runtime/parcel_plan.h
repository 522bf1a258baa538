// Works out on the host which tokens this rank sends to which ranks of its expert group.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "parallel/communicator.h"
#include "parallel/range.h"
#include "runtime/expert_ops.h"

namespace chorus {

// A parcel is a copy of a token on its way to one rank, with routes that say what to do with it.
// One row of results comes back for it.
struct ParcelRules {
  int ranks = 1;
  int sharers = 1;  // consecutive ranks that hold the same experts, and so get the same parcels
  int experts = 0;
  int top_k = 0;
  // Each route travels by itself. Otherwise a token goes to a rank once, with all its routes.
  bool by_route = false;
  // A layer's tokens go in rounds of whole chunks. The buffers have room for any one chunk, and
  // for as many more as stay within these numbers of parcels.
  int64_t chunk_tokens = 0;
  int64_t most_sent = 0;
  int64_t most_received = 0;

  int routes_in_parcel() const { return by_route ? 1 : top_k; }
  int parcels_of_token() const { return std::min(top_k * sharers, by_route ? INT32_MAX : ranks); }
};

class ParcelPlan {
 public:
  // Parcels are numbered in order of rank, and then of route.
  struct Round {
    std::vector<Range> sent;      // to each rank
    std::vector<Range> received;  // from each rank
    int64_t routes_here = 0;      // how many of the received routes are to this rank's experts
    std::vector<int32_t> tokens;  // of each sent parcel, counted from the round's first
    std::vector<Route> routes;    // [sent parcels, routes_in_parcel]
    // As SumRowsOp takes them: the parcels of each token, or `by_route` of each route.
    std::vector<int32_t> parcels;
  };

  explicit ParcelPlan(const ParcelRules& rules);

  const ParcelRules& rules() const { return rules_; }

  // Collective. `routes` are those of this rank's tokens, and must last through the rounds. No rank
  // has more than `most_tokens`. Returns how many tokens each rank brings to a round.
  absl::StatusOr<int64_t> Agree(std::span<const Route> routes, int64_t most_tokens,
                                Communicator& hosts);
  // For the round that starts at this token. It lasts until the next call.
  const Round& Pack(int64_t first_token);
  const Round& round() const { return round_; }

 private:
  struct Count {
    int32_t parcels = 0;
    int32_t routes = 0;  // to the receiver's experts
  };

  // Calls visit(token, route, holder, needs_parcel) for each route of `tokens` that has an expert.
  template <typename Visit>
  void ForEachRoute(Range tokens, Visit visit);
  Count Total(std::span<const Count> counts, Range ranks, Range chunks) const;
  bool Fits(int64_t chunks_in_round) const;

  ParcelRules rules_;
  std::vector<int32_t> holders_;     // for each expert, the first of the ranks that share it
  std::vector<int64_t> last_token_;  // for each rank, the last one that it got
  std::span<const Route> routes_;
  int64_t chunks_ = 0;
  int64_t chunks_in_round_ = 1;
  std::vector<Count> sent_;  // both are [ranks, chunks]
  std::vector<Count> received_;
  Round round_;
};

}  // namespace chorus
