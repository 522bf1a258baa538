// Writes what a job has so far as an output, with its unfinished rows as `interrupted`.
#pragma once

#include "batch/journal/reader.h"
#include "data/output/row_writer.h"

namespace chorus {

// Both complete the writer.
//
// Unfinished rows need the job's input, and their text its tokenizer. What has gone gets a notice.
absl::Status ExportJournal(const journal::Reader& journal, RowWriter& writer, Console& console);

absl::Status ExportFinishedOutput(const OutputFiles& files, const DatasetPart& part,
                                  RowWriter& writer, Console& console);

}  // namespace chorus
