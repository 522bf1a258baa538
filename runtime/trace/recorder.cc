#include "runtime/trace/recorder.h"

#include <numeric>
#include <utility>

#include "util/status.h"

namespace chorus::trace {
namespace {

constexpr int kComparisons = 8;

}  // namespace

Recorder::Recorder(Backend& backend, int64_t limit)
    : backend_(backend), limit_(limit), clock_(backend.MakeClock()) {}

// The device reads its clock while the host waits, so the shortest wait tells best when.
absl::Status Recorder::CompareClocks() {
  if (clock_ == nullptr) return absl::OkStatus();
  ClockPair best;
  int64_t shortest = INT64_MAX;
  for (int attempt = 0; attempt < kComparisons; ++attempt) {
    const int64_t before = Now();
    clock_->QueueReading();
    RETURN_IF_ERROR(backend_.Finish());
    const int64_t after = Now();

    int64_t reading = kNotYet;
    awaited_.push_back(&reading);
    TakeReadings();
    awaited_.clear();
    if (after - before < shortest) {
      shortest = after - before;
      best = {reading, std::midpoint(before, after)};
    }
  }
  const std::lock_guard lock(mutex_);
  if (!first_comparison_) first_comparison_ = best;
  device_to_host_ = ClockMap(*first_comparison_, best);
  return absl::OkStatus();
}

Recorder::Entry* Recorder::Keep(const Span& span) {
  const std::lock_guard lock(mutex_);
  const int64_t room = limit_ - std::ssize(entries_);
  if (span.kind == SpanKind::kStep) {
    ++steps_.all;
    if (room == 0) return nullptr;
    ++steps_.kept;
    if (!steps_only_) ++steps_.whole;
  } else if (room <= limit_ / 4) {
    const bool in_step = !open_.empty() && open_[0] && open_[0]->span.kind == SpanKind::kStep;
    if (!std::exchange(steps_only_, true) && in_step) --steps_.whole;
    return nullptr;
  }
  return &entries_.emplace_back(Entry{.span = span, .host = {Now(), kNotYet}});
}

void Recorder::Begin(const Span& span) {
  if (span.kind == SpanKind::kStep) TakeReadings();
  // The CPU has done its work by the time that a call returns.
  const bool pointless = span.kind == SpanKind::kWait && clock_ == nullptr;
  Entry* entry = open_.emplace_back(pointless ? nullptr : Keep(span));
  if (entry != nullptr && span.on_stream) entry->on_device = QueueReading(entry->device.begin);
}

void Recorder::End() {
  Entry* entry = open_.back();
  open_.pop_back();
  if (entry == nullptr) return;
  if (entry->on_device) QueueReading(entry->device.end);
  const std::lock_guard lock(mutex_);
  entry->host.end = Now();
}

bool Recorder::QueueReading(int64_t& time) {
  if (clock_ == nullptr || !clock_->QueueReading()) return false;
  awaited_.push_back(&time);
  return true;
}

void Recorder::TakeReadings() {
  if (clock_ == nullptr) return;
  clock_->TakeReadings([this](int64_t time) {
    const std::lock_guard lock(mutex_);
    *awaited_.front() = time;
    awaited_.pop_front();
  });
}

void Recorder::ForEachSpan(absl::FunctionRef<void(const TimedSpan&)> visit) const {
  const std::lock_guard lock(mutex_);
  const int64_t now = Now();
  for (const Entry& entry : entries_) {
    TimedSpan timed{entry.span, entry.host};
    if (timed.host.end == kNotYet) timed.host.end = now;
    if (entry.device.end != kNotYet)
      timed.device = {device_to_host_(entry.device.begin), device_to_host_(entry.device.end)};
    visit(timed);
  }
}

StepCounts Recorder::steps() const {
  const std::lock_guard lock(mutex_);
  return steps_;
}

}  // namespace chorus::trace
