#include "runtime/engine/route_log.h"

#include <algorithm>
#include <numeric>

#include "runtime/engine/small_pieces.h"
#include "util/status.h"

namespace chorus {

static_assert(kMaxExperts <= INT16_MAX);

RouteLog::RouteLog(Sizes sizes, Backend& backend, const Model& model, Communicator& tensor_hosts,
                   Communicator& pipeline_hosts)
    : backend_(backend),
      model_(model),
      tensor_hosts_(tensor_hosts),
      pipeline_hosts_(pipeline_hosts),
      block_size_(sizes.block_size),
      shape_(model.route_shape()),
      layers_(std::reduce(shape_.layers_by_stage.begin(), shape_.layers_by_stage.end())),
      steps_(sizes.plans_in_flight) {}

absl::StatusOr<std::unique_ptr<RouteLog>> RouteLog::Create(Sizes sizes, Backend& backend,
                                                           const Model& model,
                                                           Communicator& tensor_hosts,
                                                           Communicator& pipeline_hosts) {
  if (model.route_shape().top_k == 0) return nullptr;
  std::unique_ptr<RouteLog> log(new RouteLog(sizes, backend, model, tensor_hosts, pipeline_hosts));
  const size_t bytes = CeilDiv(sizes.max_batch_tokens, tensor_hosts.size()) * sizeof(Route) *
                       log->shape_.top_k * log->shape_.layers_by_stage[pipeline_hosts.rank()];
  if (bytes == 0) return log;  // this stage has no sparse layer
  for (Step& step : log->steps_) {
    ASSIGN_OR_RETURN(step.routes, backend.AllocateOnHost(bytes));
  }
  return log;
}

void RouteLog::Download(std::span<const PlannedToken> tokens, const ModelStep& step) {
  Step& next = steps_[downloaded_++ % steps_.size()];
  next.slots.clear();
  for (const PlannedToken& token : tokens) next.slots.push_back(token.cache_slot);
  const std::span<const Route> routes = model_.RecordedRoutes(step.cohort_tokens);
  if (tokens.empty() || routes.empty()) return;
  next.route_count = std::ssize(routes);
  next.piece_tokens = CeilDiv(std::ssize(step.batch.tokens), tensor_hosts_.size());
  backend_.Download(std::as_bytes(routes), next.routes.data());
}

absl::Status RouteLog::CollectOldest() {
  const Step& step = steps_[collected_++ % steps_.size()];
  if (step.slots.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(GatherStage(step));
  if (tensor_hosts_.rank() > 0) return absl::OkStatus();
  if (pipeline_hosts_.rank() > 0) {
    return InSmallPieces(std::as_writable_bytes(std::span(of_stage_)),
                         [&](auto piece) { return pipeline_hosts_.Post(piece, 0); });
  }
  int first_layer = 0;
  for (int stage = 0; stage < pipeline_hosts_.size(); ++stage) {
    const int layers = shape_.layers_by_stage[stage];
    if (stage > 0) {
      of_stage_.resize(step.slots.size() * layers * shape_.top_k);
      RETURN_IF_ERROR(InSmallPieces(std::as_writable_bytes(std::span(of_stage_)), [&](auto piece) {
        return pipeline_hosts_.Receive(piece, stage);
      }));
    }
    Store(step, first_layer, layers);
    first_layer += layers;
  }
  return absl::OkStatus();
}

// Fills `of_stage_` with this stage's routes of the plan's tokens.
absl::Status RouteLog::GatherStage(const Step& step) {
  const int64_t layers = shape_.layers_by_stage[pipeline_hosts_.rank()];
  const int64_t top_k = shape_.top_k;
  of_stage_.clear();
  if (layers == 0) return absl::OkStatus();
  const std::span<const Route> routes = step.routes.as<Route>();
  const int64_t routes_in_layer = step.route_count / layers;
  of_piece_.clear();
  for (int64_t token = 0; token < step.piece_tokens; ++token) {
    for (int64_t layer = 0; layer < layers; ++layer) {
      for (const Route& route : routes.subspan(layer * routes_in_layer + token * top_k, top_k))
        of_piece_.push_back(static_cast<int16_t>(route.expert));
    }
  }
  of_stage_.resize(of_piece_.size() * tensor_hosts_.size());
  RETURN_IF_ERROR(tensor_hosts_.AllGather(std::as_bytes(std::span(of_piece_)),
                                          std::as_writable_bytes(std::span(of_stage_))));
  of_stage_.resize(step.slots.size() * layers * top_k);  // padding comes last
  return absl::OkStatus();
}

void RouteLog::Store(const Step& step, int first_layer, int layers) {
  const int64_t slot_width = int64_t{layers_} * shape_.top_k;
  const int64_t width = int64_t{layers} * shape_.top_k;
  const int64_t end = (std::ranges::max(step.slots) + 1) * slot_width;
  if (std::ssize(by_slot_) < end) by_slot_.resize(end);
  for (int64_t token = 0; token < std::ssize(step.slots); ++token) {
    const int64_t at = step.slots[token] * slot_width + int64_t{first_layer} * shape_.top_k;
    std::copy_n(of_stage_.begin() + token * width, width, by_slot_.begin() + at);
  }
}

void RouteLog::Extend(std::span<const BlockId> blocks, int64_t tokens, TokenRoutes& routes) const {
  const int64_t width = routes.per_token();
  for (int64_t position = routes.tokens(); position < tokens; ++position) {
    const int64_t slot =
        int64_t{blocks[position / block_size_]} * block_size_ + position % block_size_;
    const auto first = by_slot_.begin() + slot * width;
    routes.experts.insert(routes.experts.end(), first, first + width);
  }
}

}  // namespace chorus
