// Once all flags are parsed: refuses those that conflict, and fills in what follows from them.
#pragma once

#include "absl/status/status.h"
#include "launch/options/options.h"

namespace chorus {

absl::Status SettleConvert(Options& options);
// For every other command but status. `sampling` has the sampling flags that were given.
absl::Status SettleRun(const Json& sampling, Options& options);

}  // namespace chorus
