// Turns the rows of a finished output, in any format, back into what a journal would hold.
#pragma once

#include "launch/console.h"
#include "launch/journal/identity.h"
#include "launch/journal/records.h"
#include "launch/output/output_files.h"

namespace chorus::journal {

// A row's text has the output's own columns as the job wrote them, and the input's as the format
// has kept them. A row of an OpenAI batch has all the samples of its request.
absl::Status ReadBackRows(const OutputFiles& files, const JobIdentity& job, Console& console,
                          absl::FunctionRef<absl::Status(FinishedRow)> visit);

}  // namespace chorus::journal
