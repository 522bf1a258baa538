#include "server/open_call.h"

#include <exception>
#include <utility>

#include "tasks/results.h"

namespace chorus::server {
namespace {

// Each choice may repeat the prompt, so a small request can ask for far more than this.
constexpr size_t kMaxResultBytes = size_t{256} << 20;

std::optional<HttpError> FailureIn(const wire::Result& result, TaskKind kind) {
  if (IsScoring(kind) && ReasonOf(result) == FinishReason::kInterrupted)
    return HttpError{kUnavailable, "the request was aborted before it had its answers"};
  if (result.ends_job()) return HttpError{kServerError, result.error()};
  if (ReasonOf(result) == FinishReason::kSkipped)
    return HttpError{kBadRequest, result.error(), "context_length_exceeded"};
  if (ReasonOf(result) != FinishReason::kError) return std::nullopt;
  // A task that had steps was a valid request.
  return HttpError{result.seconds() > 0 ? kServerError : kBadRequest, result.error()};
}

}  // namespace

OpenCall::OpenCall(std::unique_ptr<Call> call, std::shared_ptr<http::Exchange> exchange,
                   int64_t first_place, Stamp stamp)
    : call_(std::move(call)),
      exchange_(std::move(exchange)),
      first_place_(first_place),
      stamp_(std::move(stamp)),
      finished_(call_->prompts.size() * call_->samples),
      unfinished_(choices()),
      results_(call_->streams ? 0 : choices()) {
  for (const Call::Prompt& prompt : call_->prompts) row_bytes_ += prompt.row.ByteSizeLong();
}

std::vector<coordinator::SourceTask> OpenCall::TakeTasks() {
  std::vector<coordinator::SourceTask> tasks;
  tasks.reserve(choices());
  int64_t index = stamp_.id;
  for (Call::Prompt& prompt : call_->prompts) {
    prompt.row.set_index(index++);
    coordinator::SourceTask source{
        .row = std::make_shared<const std::string>(prompt.row.SerializeAsString()),
        .prefix_keys = std::move(prompt.prefix_keys)};
    source.task.set_kind(call_->kind);
    for (int sample = 0; sample < call_->samples; ++sample) {
      source.task.set_place(first_place_ + std::ssize(tasks));
      source.task.set_sample(sample);
      tasks.push_back(source);
    }
  }
  call_->prompts = {};
  return tasks;
}

std::vector<int64_t> OpenCall::UnfinishedPlaces() const {
  std::vector<int64_t> places;
  for (int64_t choice = 0; choice < choices(); ++choice) {
    if (!finished_[choice]) places.push_back(first_place_ + choice);
  }
  return places;
}

void OpenCall::OnPiece(const wire::Piece& piece) {
  Write([&] { Send(call_->OnPiece(stamp_, ChoiceAt(piece.place()), piece)); });
}

void OpenCall::OnResult(wire::Result result) {
  const int choice = ChoiceAt(result.place());
  finished_[choice] = true;
  --unfinished_;
  if (const std::optional<HttpError> failure = FailureIn(result, call_->kind)) Fail(*failure);
  Write([&] { Deliver(choice, std::move(result)); });
  if (has_client()) return;
  results_.clear();
  result_bytes_ = 0;
}

// A response that is too large for the memory fails only its own call.
void OpenCall::Write(absl::FunctionRef<void()> write) {
  if (!has_client()) return;
  try {
    write();
  } catch (const std::exception& error) {
    Fail({kServerError, error.what()});
  }
}

void OpenCall::Deliver(int choice, wire::Result result) {
  if (call_->streams) {
    Send(call_->OnResult(stamp_, choice, result));
    if (!finished()) return;
    Send(call_->OnEnd(stamp_));
    return EndStream();
  }
  result_bytes_ += result.ByteSizeLong();
  if (result_bytes_ > kMaxResultBytes) {
    return Fail({kBadRequest,
                 "the response is beyond the limit of 256 MiB; ask for fewer choices at a time"});
  }
  results_[choice] = std::move(result);
  if (!finished()) return;
  RespondJson(*exchange_, call_->Body(stamp_, results_));
  ForgetClient();
}

void OpenCall::Fail(const HttpError& error) {
  if (!has_client()) return;
  if (sent_events_) {
    Send({ErrorBody(error)});
    return EndStream();
  }
  Refuse(*exchange_, error);
  ForgetClient();
}

void OpenCall::Send(const std::vector<std::string>& events) {
  for (const std::string& event : events) exchange_->SendEvent(event);
  sent_events_ = sent_events_ || !events.empty();
}

void OpenCall::EndStream() {
  exchange_->SendEvent("[DONE]");
  exchange_->EndEvents();
  ForgetClient();
}

}  // namespace chorus::server
