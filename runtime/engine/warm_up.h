// Runs throwaway steps, so that the first real ones pay for no kernel loading or graph recording.
#pragma once

#include "runtime/engine/executor.h"

namespace chorus {

// Called by a replica's lead, before any row. `options` and `backend` are those of `executor`. What
// the steps leave in the cache and in recurrent states is never read.
absl::Status WarmUp(Executor& executor, const ExecutorOptions& options, const Backend& backend);

}  // namespace chorus
