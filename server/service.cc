#include "server/service.h"

#include <ctime>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tasks/results.h"

namespace chorus::server {
namespace {

// What the open calls hold: their prompts, and results that wait for a call's other choices. Past
// the first limit new calls are refused, and past the second those that grow further fail.
constexpr size_t kMaxQueueBytes = size_t{2} << 30;
constexpr size_t kMaxHeldBytes = size_t{4} << 30;

constexpr std::string_view kLostWeights =
    "a reload failed half-way, so the server has no weights until one succeeds";

}  // namespace

Service::Service(Options options, Outlets outlets)
    : options_(std::move(options)),
      outlets_(std::move(outlets)),
      board_(options_.leads, options_.window_rows, outlets_.send),
      next_index_(options_.first_index),
      weight_version_(options_.weight_version) {}

std::optional<HttpError> Service::Unavailable() const {
  if (stopping_) return HttpError{kUnavailable, "the server is stopping"};
  if (!board_.ready()) return HttpError{kUnavailable, "the model is still loading"};
  if (!ranks_.has_weights) return HttpError{kUnavailable, std::string(kLostWeights)};
  return std::nullopt;
}

void Service::Submit(std::unique_ptr<Call> call, const std::shared_ptr<http::Exchange>& exchange) {
  if (const std::optional<HttpError> error = Unavailable()) return Refuse(*exchange, *error);
  const int64_t prompts = std::ssize(call->prompts);
  const int64_t choices = prompts * call->samples;
  const int64_t most = options_.max_queue_length;
  if (choices > most) {
    return Refuse(*exchange,
                  {kBadRequest, absl::StrCat("the request asks for ", choices,
                                             " choices, and --max-queue-length is ", most)});
  }
  if (open_tasks_ + choices > most) {
    return Refuse(*exchange, {kTooManyRequests,
                              absl::StrCat(open_tasks_, " sequences are running or waiting, and ",
                                           "--max-queue-length is ", most, "; try again later")});
  }
  if (open_bytes_ >= kMaxQueueBytes)
    return Refuse(*exchange, {kTooManyRequests, "open requests hold 2 GiB; try again later"});

  const int64_t place = next_place_;
  const Stamp stamp{.id = next_index_, .created = std::time(nullptr), .model = options_.model};
  const OpenCall& open =
      calls_.try_emplace(place, std::move(call), exchange, place, stamp).first->second;
  next_place_ += choices;
  next_index_ += prompts;
  open_tasks_ += choices;
  open_bytes_ += open.held_bytes();
  exchange->OnDisconnect([this, place] {
    if (!calls_.contains(place)) return;
    calls_.at(place).ForgetClient();
    metrics_.CountDisconnect();
    Cancel(place);
    Advance();
  });
  Advance();
}

Service::Calls::iterator Service::CallAt(int64_t place) {
  auto call = calls_.upper_bound(place);
  if (call == calls_.begin()) return calls_.end();
  --call;
  return place < call->first + call->second.choices() ? call : calls_.end();
}

void Service::OnReport(coordinator::RankReport from) {
  const bool was_ready = board_.ready();
  const std::optional<int> replica = board_.Note(from);
  if (!replica || !board_.ready()) return;
  if (!was_ready) outlets_.on_ready();
  wire::Report& report = from.report;
  for (const wire::Piece& piece : report.pieces()) {
    if (const auto call = CallAt(piece.place()); call != calls_.end()) call->second.OnPiece(piece);
  }
  for (wire::Result& result : *report.mutable_results()) {
    if (board_.Finish(*replica, result.place())) Accept(std::move(result));
  }
  // A task that was given back never met the order to cancel it.
  std::vector<int64_t> missed;
  for (const int64_t place : report.returned()) {
    const auto call = CallAt(place);
    if (call != calls_.end() && call->second.cancelled) missed.push_back(place);
  }
  CancelPlaces(missed);
  unanswered_pauses_ -= report.answered_pauses();
  Advance();
}

void Service::Accept(wire::Result result) {
  const auto entry = CallAt(result.place());
  auto& [first_place, call] = *entry;
  metrics_.CountResult(result);
  --open_tasks_;
  if (open_bytes_ >= kMaxHeldBytes)
    call.Fail({kTooManyRequests, "open requests hold 4 GiB; try again later"});
  open_bytes_ -= call.held_bytes();
  call.OnResult(std::move(result));
  if (!call.finished()) {
    open_bytes_ += call.held_bytes();
    if (!call.has_client()) Cancel(first_place);  // one choice has failed it
    return;
  }
  metrics_.CountCall(call.seconds());
  if (IsRunning(first_place)) --running_calls_;
  calls_.erase(entry);
}

// The call may be gone afterwards.
void Service::Cancel(int64_t first_place) {
  std::vector<int64_t> places;
  MarkCancelled(*calls_.find(first_place), places);
  CancelPlaces(places);
}

void Service::CancelPlaces(std::span<const int64_t> places) {
  if (places.empty()) return;
  std::vector<int64_t> unstarted = board_.Cancel(places);
  std::ranges::copy_if(places, std::back_inserter(unstarted),
                       [&](int64_t place) { return !IsRunning(place); });
  for (const int64_t place : unstarted)
    Accept(UnstartedResult(place, CallAt(place)->second.SampleAt(place)));
}

void Service::CancelIf(absl::FunctionRef<bool(const Calls::value_type&)> chosen) {
  std::vector<int64_t> places;
  for (Calls::value_type& entry : calls_) {
    if (chosen(entry)) MarkCancelled(entry, places);
  }
  CancelPlaces(places);
}

void Service::MarkCancelled(Calls::value_type& entry, std::vector<int64_t>& places) {
  auto& [first_place, call] = entry;
  if (std::exchange(call.cancelled, true)) return;
  if (!IsRunning(first_place)) call.SetWeightVersion(weight_version_);
  std::ranges::copy(call.UnfinishedPlaces(), std::back_inserter(places));
}

void Service::Abort(std::optional<std::string_view> name) {
  CancelIf([&](const auto& entry) { return !name || entry.second.name() == *name; });
  Advance();
}

void Service::AbortRunning() {
  CancelIf([&](const auto& entry) { return IsRunning(entry.first); });
  Advance();
}

void Service::Pause(std::function<void()> done) {
  paused_ = true;
  if (running_calls_ > 0) SetLeadsPaused(true);
  awaiting_pause_.push_back(std::move(done));
  Advance();
}

void Service::Continue() {
  paused_ = false;
  if (leads_paused_) SetLeadsPaused(false);
  Advance();
}

void Service::SetLeadsPaused(bool paused) {
  leads_paused_ = paused;
  if (paused) unanswered_pauses_ += std::ssize(options_.leads);
  wire::Order order;
  order.set_paused(paused);
  board_.SendToAll(order);
}

void Service::RequestUpkeep(UpkeepRequest request, std::optional<std::string> version,
                            std::function<void(const absl::Status&)> done) {
  upkeep_.push_back({std::move(request), std::move(version), std::move(done)});
  Advance();
}

void Service::StartUpkeep(UpkeepRequest request) {
  ranks_busy_ = true;
  outlets_.start(std::move(request));
  // Ranks that cannot run are waiting for upkeep already. Others first leave their steps.
  if (!ranks_.can_run) return;
  wire::Order finish;
  finish.set_finish(true);
  board_.SendToAll(finish);
}

void Service::OnOutcome(const UpkeepOutcome& outcome) {
  if (upkeep_.empty()) return;  // after Fail
  const WaitingUpkeep first = std::move(upkeep_.front());
  upkeep_.pop_front();
  ranks_busy_ = false;
  ranks_ = outcome;
  if (first.request.kind == UpkeepRequest::Kind::kReloadWeights && outcome.status.ok()) {
    ++reloads_;
    weight_version_ = first.version.value_or(absl::StrCat(reloads_));
  }
  first.done(outcome.status);
  Advance();
}

void Service::Stop() {
  stopping_ = true;
  Advance();
}

void Service::Fail(const std::string& cause) {
  stopping_ = ranks_busy_ = true;
  for (OpenCall& call : std::views::values(calls_)) call.Fail({kUnavailable, cause});
  for (const WaitingUpkeep& waiting : std::exchange(upkeep_, {}))
    waiting.done(absl::UnavailableError(cause));
}

void Service::EndCallsThatCannotRun() {
  if (!upkeep_.empty()) {
    // It waits for the running calls, which a pause would keep from ever ending.
    if (paused_ && running_calls_ > 0)
      CancelIf([&](const auto& entry) { return IsRunning(entry.first); });
    return;
  }
  if (!ranks_.has_weights) {
    for (OpenCall& call : std::views::values(calls_))
      call.Fail({kUnavailable, std::string(kLostWeights)});
  }
  // A server that is stopping hears no request to continue or to resume.
  if (!ranks_.has_weights || (stopping_ && (paused_ || !ranks_.can_run)))
    CancelIf([](const auto&) { return true; });
}

void Service::Advance() {
  if (!board_.ready()) return;
  EndCallsThatCannotRun();
  if (unanswered_pauses_ == 0 || running_calls_ == 0) {
    for (const auto& done : std::exchange(awaiting_pause_, {})) done();
  }
  if (ranks_busy_) return;
  if (!upkeep_.empty()) {
    if (running_calls_ == 0) return StartUpkeep(upkeep_.front().request);
  } else if (stopping_ && calls_.empty()) {
    return StartUpkeep({.kind = UpkeepRequest::Kind::kExit});
  } else if (!paused_ && ranks_.can_run) {
    RunHeldCalls();
  }
  board_.Dispatch();
}

void Service::RunHeldCalls() {
  for (auto entry = calls_.lower_bound(first_held_place_); entry != calls_.end(); ++entry) {
    entry->second.SetWeightVersion(weight_version_);
    for (coordinator::SourceTask& task : entry->second.TakeTasks()) board_.Add(std::move(task));
    ++running_calls_;
  }
  first_held_place_ = next_place_;
}

std::string Service::MetricsText() const {
  return metrics_.Text({.model = options_.model,
                        .weight_version = weight_version_,
                        .replicas = board_.replicas(),
                        .open_sequences = open_tasks_,
                        .paused = paused_,
                        .released = !ranks_.can_run && ranks_.has_weights});
}

}  // namespace chorus::server
