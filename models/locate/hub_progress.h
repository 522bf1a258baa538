// Shows what a download from the Hub is doing.
#pragma once

#include "absl/strings/str_format.h"
#include "hub/hub.h"
#include "util/console.h"

namespace chorus {

inline void ShowHubProgress(HubRequest& request, Console& console) {
  request.on_notice = [&console](std::string_view text) { console.Notice(text); };
  request.on_progress = [&console](std::string_view what, uint64_t done, uint64_t total) {
    console.Progress(total > 0 ? 1.0 * done / total : -1, [&] {
      return absl::StrFormat("%.0f of %.0f MB, downloading %s", done / 1e6, total / 1e6, what);
    });
  };
}

}  // namespace chorus
