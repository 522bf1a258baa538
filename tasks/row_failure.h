// What becomes of a row whose prompt cannot be made.
#pragma once

#include <new>

#include "runtime/engine/completion.h"
#include "tasks/options.h"
#include "tasks/row.h"
#include "util/status.h"

namespace chorus {

// Runs `prepare`, and turns std::bad_alloc into an error, so that one huge row cannot end the job.
template <typename Prepare>
auto WithinMemory(Prepare prepare) -> decltype(prepare()) {
  try {
    return prepare();
  } catch (const std::bad_alloc&) {
    return Invalid("there is not enough memory to tokenize the prompt");
  }
}

// Maps a failure to kSkipped or kError. With --no-skip-long-prompts, a prompt that is too long
// gives an error that ends the job instead.
inline absl::StatusOr<FinishReason> ReasonFor(const absl::Status& failure, const Row& row,
                                              const TaskOptions& options) {
  const bool too_long = absl::IsOutOfRange(failure);
  if (too_long && !options.skip_long_prompts)
    return Invalid(row.origin, ": ", failure.message(), ", and --no-skip-long-prompts was given");
  return too_long || absl::IsFailedPrecondition(failure) ? FinishReason::kSkipped
                                                         : FinishReason::kError;
}

// Refuses the job if none of the first rows has the column.
inline absl::Status RequireColumn(const RowPreview& preview, const std::string& name,
                                  std::string_view advice = "") {
  absl::Status first;
  for (const Row& row : preview) {
    if (!row.error.ok()) continue;
    if (row.FindColumn(name) != nullptr) return absl::OkStatus();
    first.Update(Invalid(row.origin, ": it has no column ", name, "; ", row.ListColumns(), advice));
  }
  return first;
}

}  // namespace chorus
