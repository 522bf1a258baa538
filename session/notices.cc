#include "session/notices.h"

#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "util/status.h"

namespace chorus {

absl::Status RelayToRoot(Communicator& ranks, std::span<const std::string> mine, Console& console) {
  const std::string joined = absl::StrJoin(mine, "\n");
  ASSIGN_OR_RETURN(const std::vector<size_t> sizes, AllGatherValue(ranks, joined.size()));
  std::set<std::string, std::less<>> said(mine.begin(), mine.end());
  for (int rank = 1; rank < ranks.size(); ++rank) {
    if (sizes[rank] == 0) continue;
    if (ranks.rank() == rank) RETURN_IF_ERROR(ranks.Send(std::as_bytes(std::span(joined)), 0));
    if (ranks.rank() != 0) continue;
    std::string theirs(sizes[rank], ' ');
    RETURN_IF_ERROR(ranks.Receive(std::as_writable_bytes(std::span(theirs)), rank));
    for (const std::string_view notice : absl::StrSplit(theirs, '\n')) {
      if (said.emplace(notice).second) console.Notice(absl::StrCat("rank ", rank, ": ", notice));
    }
  }
  return absl::OkStatus();
}

}  // namespace chorus
