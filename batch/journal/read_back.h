// Turns the rows of a finished output, in any format, back into what a journal would hold.
#pragma once

#include "batch/journal/identity.h"
#include "batch/journal/records.h"
#include "data/output_files.h"
#include "util/console.h"

namespace chorus::journal {

// In each row's text, the job's columns are restored exactly, and the input's columns are as the
// format stored them. One row of an OpenAI batch has all the samples of its request.
absl::Status ReadBackRows(const OutputFiles& files, const JobIdentity& job, Console& console,
                          absl::FunctionRef<absl::Status(FinishedRow)> visit);

}  // namespace chorus::journal
