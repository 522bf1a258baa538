#include "runtime/expert_parallel.h"

#include <algorithm>

#include "util/status.h"

namespace chorus {

ExpertParallel::ExpertParallel(Backend& backend, ExpertGroups groups, bool exact, bool registered)
    : backend_(backend),
      all_(groups.all != nullptr ? *groups.all : *solo_),
      tensor_(groups.tensor != nullptr ? *groups.tensor : *solo_),
      hosts_(groups.hosts),
      within_(backend, tensor_, exact, /*split_tokens=*/false),
      exact_(exact),
      registered_(registered) {}

absl::StatusOr<Buffer> ExpertParallel::AllocateRows(int64_t rows, bool exchanged) {
  const size_t bytes = View({}, rows).bytes().size();
  return registered_ && exchanged ? backend_.AllocateRegistered(bytes, all_)
                                  : backend_.Allocate(bytes);
}

absl::Status ExpertParallel::Reserve(int64_t step_tokens, int64_t my_tokens, int experts, int top_k,
                                     int64_t hidden) {
  if (round_tokens_ > 0) return absl::OkStatus();
  // Each round reads the weights again, which costs little once it has two steps' tokens.
  round_tokens_ = std::min(my_tokens, CeilDiv(2 * step_tokens, all_.size()));
  experts_ = experts;
  top_k_ = top_k;
  hidden_ = hidden;
  ASSIGN_OR_RETURN(results_, AllocateRows(most_visits(), exact_ && !alone()));
  if (alone()) return absl::OkStatus();
  ASSIGN_OR_RETURN(all_routes_, backend_.Allocate(most_visits() * sizeof(Route)));
  int64_t my_rows = round_tokens_ * (exact_ ? top_k : 1);
  if (hosts_ != nullptr && exact_) {
    my_rows = round_tokens_ * std::max(top_k * tensor_.size(), all_.size());  // for departures
  }
  ASSIGN_OR_RETURN(my_rows_, AllocateRows(my_rows, true));
  ASSIGN_OR_RETURN(all_rows_, AllocateRows(round_tokens_ * all_.size(), true));
  return hosts_ != nullptr ? ReserveParcels(my_tokens) : absl::OkStatus();
}

absl::Status ExpertParallel::ReserveParcels(int64_t my_tokens) {
  const auto rows_in = [&](const Buffer& buffer) {
    return static_cast<int64_t>(buffer.size() / View(buffer, 1).bytes().size());
  };
  ParcelRules rules{.ranks = all_.size(),
                    .sharers = tensor_.size(),
                    .experts = experts_,
                    .top_k = top_k_,
                    .by_route = exact_,
                    .chunk_tokens = round_tokens_,
                    .most_received = rows_in(arrivals())};
  const int64_t all_parcels = my_tokens * rules.parcels_of_token();
  rules.most_sent = std::min(rows_in(departures()), all_parcels);
  plan_.emplace(rules);
  ASSIGN_OR_RETURN(host_routes_, backend_.AllocateOnHost(my_tokens * top_k_ * sizeof(Route)));
  ASSIGN_OR_RETURN(parcel_tokens_, backend_.Allocate(rules.most_sent * sizeof(int32_t)));
  ASSIGN_OR_RETURN(parcel_routes_,
                   backend_.Allocate(rules.most_sent * rules.routes_in_parcel() * sizeof(Route)));
  ASSIGN_OR_RETURN(parcel_lists_, backend_.Allocate(all_parcels * sizeof(int32_t)));
  return absl::OkStatus();
}

void ExpertParallel::FreeMemory() {
  round_tokens_ = 0;
  within_.FreeMemory();
  for (Buffer* buffer : {&all_routes_, &my_rows_, &all_rows_, &results_, &host_routes_,
                         &parcel_tokens_, &parcel_routes_, &parcel_lists_}) {
    *buffer = {};
  }
}

absl::StatusOr<int64_t> ExpertParallel::BeginLayer(std::span<const Route> routes, int64_t my_tokens,
                                                   bool replayed) {
  routes_ = routes;
  sends_parcels_ = plan_ && !replayed;
  if (!sends_parcels_) return round_tokens_;
  const std::span<Route> mine = host_routes_.as<Route>().first(my_tokens * top_k_);
  RETURN_IF_ERROR(backend_.Fetch(std::as_bytes(routes.first(mine.size())), host_routes_.data()));
  return plan_->Agree(mine, std::ssize(routes) / top_k_, *hosts_);
}

absl::StatusOr<ExpertParallel::Visitors> ExpertParallel::Dispatch(Range round,
                                                                  const Tensor& inputs) {
  if (sends_parcels_) return SendParcels(round.begin, inputs);
  const std::span<const Route> routes =
      routes_.subspan(round.begin * top_k_, round.size() * top_k_);
  if (alone()) return Visitors{inputs, routes, top_k_, experts_};
  const Tensor all_inputs = View(all_rows_, round.size() * all_.size());
  const std::span<Route> all_routes = all_routes_.as<Route>().first(routes.size() * all_.size());
  if (inputs.rows > 0) backend_.Copy(inputs.bytes(), my_rows_.data());
  RETURN_IF_ERROR(all_.AllGather(View(my_rows_, round.size()).bytes(), all_inputs.bytes()));
  RETURN_IF_ERROR(all_.AllGather(std::as_bytes(routes), std::as_writable_bytes(all_routes)));
  return Visitors{all_inputs, all_routes, top_k_, experts_};
}

absl::StatusOr<ExpertParallel::Visitors> ExpertParallel::SendParcels(int64_t first_token,
                                                                     const Tensor& inputs) {
  const ParcelPlan::Round& round = plan_->Pack(first_token);
  const int routes_in_parcel = plan_->rules().routes_in_parcel();
  const Tensor sent = View(departures(), round.sent.back().end);
  const Tensor received = View(arrivals(), round.received.back().end);
  if (inputs.rows > 0) {
    backend_.Upload(std::as_bytes(std::span(round.tokens)), parcel_tokens_.data());
    backend_.Upload(std::as_bytes(std::span(round.routes)), parcel_routes_.data());
    backend_.Upload(std::as_bytes(std::span(round.parcels)), parcel_lists_.data());
    backend_.SumRows({inputs, parcel_tokens_.as<int32_t>().first(sent.rows), sent});
  }
  const auto routes_in = [&](const Buffer& buffer, Range parcels) {
    return buffer.as<Route>().subspan(parcels.begin * routes_in_parcel,
                                      parcels.size() * routes_in_parcel);
  };
  transfers_.clear();
  for (int rank = 0; rank < all_.size(); ++rank) {
    const Range out = round.sent[rank];
    const Range in = round.received[rank];
    transfers_.push_back({rank, sent.Rows(out).bytes(), received.Rows(in).bytes()});
    transfers_.push_back({rank, std::as_bytes(routes_in(parcel_routes_, out)),
                          std::as_writable_bytes(routes_in(all_routes_, in))});
  }
  RETURN_IF_ERROR(all_.Exchange(transfers_));

  // Far more of these routes are to this rank's experts than of routes at large.
  const std::span<const Route> routes = routes_in(all_routes_, {0, received.rows});
  const int64_t spread =
      std::ssize(routes) * MyExperts(experts_).size() / std::max<int64_t>(round.routes_here, 1);
  return Visitors{received, routes, routes_in_parcel, spread};
}

// Gives a row for each of this rank's tokens, or if `exact_` for each of their routes.
absl::StatusOr<Tensor> ExpertParallel::ReturnParcels() {
  const ParcelPlan::Round& round = plan_->round();
  const Tensor sent = View(arrivals(), round.received.back().end);
  const Tensor received = View(departures(), round.sent.back().end);
  transfers_.clear();
  for (int rank = 0; rank < all_.size(); ++rank) {
    transfers_.push_back(
        {rank, sent.Rows(round.received[rank]).bytes(), received.Rows(round.sent[rank]).bytes()});
  }
  RETURN_IF_ERROR(all_.Exchange(transfers_));
  const int64_t tokens = std::ssize(round.parcels) / plan_->rules().parcels_of_token();
  const Tensor sums = View(arrivals(), tokens * (exact_ ? top_k_ : 1));
  if (tokens > 0) {
    backend_.SumRows({received, parcel_lists_.as<int32_t>().first(round.parcels.size()), sums});
  }
  return sums;
}

Tensor ExpertParallel::Results(const Visitors& visitors) {
  const Tensor results = View(results_, std::ssize(visitors.routes));
  if (alone() || !exact_) return results;
  // One rank computes each value, so a sum with the others' zeros is exact.
  if (!sends_parcels_ || tensor_.size() > 1) backend_.Zero(results.bytes());
  return results.Columns(within_.Mine({hidden_}));
}

absl::Status ExpertParallel::Combine(const Visitors& visitors, CombineExpertsOp op) {
  op.results = View(results_, std::ssize(visitors.routes));
  if (!alone()) {
    Tensor addends = op.results;
    if (exact_) {
      op.experts = {0, kMaxExperts};
    } else {
      addends = visitors.inputs;
      backend_.CombineExperts({.results = op.results,
                               .routes = visitors.routes,
                               .experts = op.experts,
                               .output = addends});
      op.routes = {};
    }
    if (sends_parcels_) {
      ASSIGN_OR_RETURN(op.results, ReturnParcels());
    } else {
      op.results = View(my_rows_, addends.rows / all_.size());
      RETURN_IF_ERROR(all_.ReduceScatterSum(addends.bytes(), op.results.bytes(), addends.dtype));
    }
  }
  if (op.output.rows > 0) backend_.CombineExperts(op);
  return absl::OkStatus();
}

}  // namespace chorus
