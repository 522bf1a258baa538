// Turns the rows of a finished output, in any format, back into what a journal would hold.
#pragma once

#include "batch/journal/identity.h"
#include "batch/journal/records.h"
#include "data/output_files.h"
#include "util/console.h"

namespace chorus::journal {

// A row's text has the output's own columns as the job wrote them, and the input's as the format
// has kept them. A row of an OpenAI batch has all the samples of its request.
absl::Status ReadBackRows(const OutputFiles& files, const JobIdentity& job, Console& console,
                          absl::FunctionRef<absl::Status(FinishedRow)> visit);

}  // namespace chorus::journal
