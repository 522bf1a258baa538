// One call between its arrival and its last result: which of its tasks are unfinished, and what its
// client has been sent.
#pragma once

#include <memory>
#include <vector>

#include "coordinator/task_board.h"
#include "server/api/call.h"
#include "server/replies.h"
#include "util/stopwatch.h"

namespace chorus::server {

class OpenCall {
 public:
  // Its choices get the places from `first_place` on, and its prompts the indices from `stamp.id`.
  OpenCall(std::unique_ptr<Call> call, std::shared_ptr<http::Exchange> exchange,
           int64_t first_place, Stamp stamp);

  const std::string& name() const { return call_->name; }
  int64_t choices() const { return std::ssize(finished_); }
  // Of its prompts and the results that it keeps. Only OnResult changes it.
  size_t held_bytes() const { return row_bytes_ + result_bytes_; }
  double seconds() const { return since_arrival_.seconds(); }

  void SetWeightVersion(const std::string& version) { stamp_.weight_version = version; }
  // One for each choice. Call it once at most.
  std::vector<coordinator::SourceTask> TakeTasks();
  std::vector<int64_t> UnfinishedPlaces() const;
  int32_t SampleAt(int64_t place) const { return ChoiceAt(place) % call_->samples; }

  void OnPiece(const wire::Piece& piece);
  // After the last result, it has answered its client. A failed result fails the call at once.
  void OnResult(wire::Result result);
  bool finished() const { return unfinished_ == 0; }

  // After these two, results go nowhere.
  void Fail(const HttpError& error);
  void ForgetClient() { exchange_.reset(); }
  bool has_client() const { return exchange_ != nullptr; }

  bool cancelled = false;  // its unfinished tasks have been told to end

 private:
  int ChoiceAt(int64_t place) const { return static_cast<int>(place - first_place_); }
  void Write(absl::FunctionRef<void()> write);
  void Deliver(int choice, wire::Result result);
  void Send(const std::vector<std::string>& events);
  void EndStream();

  std::unique_ptr<Call> call_;
  std::shared_ptr<http::Exchange> exchange_;  // null once it is answered, or its client has gone
  int64_t first_place_;
  Stamp stamp_;
  size_t row_bytes_ = 0;
  size_t result_bytes_ = 0;
  Stopwatch since_arrival_;
  std::vector<bool> finished_;  // for each choice
  int64_t unfinished_;
  std::vector<wire::Result> results_;  // unless it streams
  // Until the first event, an error can still be the response's status.
  bool sent_events_ = false;
};

}  // namespace chorus::server
