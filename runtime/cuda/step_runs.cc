#include "runtime/cuda/step_runs.h"

namespace chorus::cuda {

void FindRuns(std::span<const PlannedToken> tokens, std::vector<TokenRun>& runs) {
  runs.clear();
  for (int32_t first = 0, last = 0; last < std::ssize(tokens); ++last) {
    if (!EndsRun(tokens, last)) continue;
    runs.push_back({first, last + 1 - first, tokens[last].position + 1, tokens[first].seat,
                    tokens[first].shared_spans});
    first = last + 1;
  }
}

void FindSharingGroups(std::span<const TokenRun> runs, int64_t most_tokens,
                       std::vector<SharingGroup>& groups) {
  const auto link = [&](size_t at) {
    return at < runs.size() && runs[at].kind() == runs[at - 1].kind() ? runs[at].shared_spans : 0;
  };
  groups.clear();
  for (size_t first = 0, end = 1; first < runs.size(); first = end++) {
    const int32_t spans = link(end);
    if (spans == 0) continue;
    // A run that shares more with the next one goes with that.
    while (link(end) >= spans && link(end + 1) <= link(end) &&
           runs[end].end_token() - runs[first].first_token <= most_tokens) {
      ++end;
    }
    if (end - first > 1) groups.push_back({runs.subspan(first, end - first), spans});
  }
}

}  // namespace chorus::cuda
