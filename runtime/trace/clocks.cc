#include "runtime/trace/clocks.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "util/status.h"

namespace chorus::trace {
namespace {

constexpr int kRoundTrips = 16;

absl::Status TellTime(Communicator& group, int rank) {
  for (int trip = 0; trip < kRoundTrips; ++trip) {
    int64_t time = 0;
    RETURN_IF_ERROR(group.Receive(BytesOfValue(time), rank));
    time = Now();
    RETURN_IF_ERROR(group.Send(BytesOfValue(time), rank));
  }
  return absl::OkStatus();
}

// Rank 0 reads its clock between our question and its answer, so each trip bounds its lead.
absl::StatusOr<int64_t> AskForLead(Communicator& group) {
  int64_t least = INT64_MIN;
  int64_t most = INT64_MAX;
  for (int trip = 0; trip < kRoundTrips; ++trip) {
    const int64_t asked = Now();
    int64_t time = 0;
    RETURN_IF_ERROR(group.Send(BytesOfValue(time), 0));
    RETURN_IF_ERROR(group.Receive(BytesOfValue(time), 0));
    least = std::max(least, time - Now());
    most = std::min(most, time - asked);
  }
  // Then it is the very same clock, and an estimate could only be worse.
  if (least <= 0 && most >= 0) return 0;
  return std::midpoint(least, most);
}

}  // namespace

int64_t Now() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}

ClockMap::ClockMap(ClockPair first, ClockPair last) : first_(first) {
  const int64_t elapsed = last.own - first.own;
  if (elapsed > 0)
    drift_ = static_cast<double>(last.reference - first.reference - elapsed) / elapsed;
}

int64_t ClockMap::operator()(int64_t own) const {
  const int64_t elapsed = own - first_.own;
  return first_.reference + elapsed + std::llround(drift_ * elapsed);
}

absl::StatusOr<ClockPair> CompareWithRankZero(Communicator& group) {
  int64_t lead = 0;
  if (group.rank() == 0) {
    for (int rank = 1; rank < group.size(); ++rank) RETURN_IF_ERROR(TellTime(group, rank));
  } else {
    ASSIGN_OR_RETURN(lead, AskForLead(group));
  }
  const int64_t now = Now();
  return ClockPair{now, now + lead};
}

}  // namespace chorus::trace
