#include "session/doctor/findings.h"

#include <cstdio>
#include <numeric>
#include <utility>

#include "util/status.h"

namespace chorus::doctor {
namespace {

// Flushes at once, so that the last line shows how far a run got if it hangs.
void Print(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

}  // namespace

void Findings::Announce(std::string_view text) {
  if (ranks_.rank() == 0) Print(absl::StrCat(text, "\n"));
}

void Findings::Fact(std::string_view subject, std::string_view text) {
  absl::StrAppend(&waiting_, prefix_, subject, ": ", text, "\n");
  if (ranks_.size() == 1) Print(std::exchange(waiting_, ""));
}

void Findings::Result(std::string_view subject, const absl::Status& status) {
  if (!status.ok()) ++failures_;
  Fact(subject, status.ok() ? "ok" : absl::StrCat("FAILED: ", status.message()));
}

absl::Status Findings::Flush() {
  for (int rank = 0; rank < ranks_.size(); ++rank) {
    std::string lines = waiting_;
    RETURN_IF_ERROR(BroadcastString(ranks_, lines, rank));
    if (ranks_.rank() == 0) Print(lines);
  }
  waiting_.clear();
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Findings::CountFailures() {
  ASSIGN_OR_RETURN(const std::vector<int64_t> counts, AllGatherValue(ranks_, failures_));
  return std::reduce(counts.begin(), counts.end());
}

}  // namespace chorus::doctor
