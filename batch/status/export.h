// Writes what a job has so far as an output, with its unfinished rows as `interrupted`.
#pragma once

#include "batch/journal/reader.h"
#include "data/output/row_writer.h"

namespace chorus {

// Both functions call writer.Complete(). Exporting unfinished rows needs the job's input, and
// decoding their text needs its tokenizer. If either is gone, that is a notice and not an error.
absl::Status ExportJournal(const journal::Reader& journal, RowWriter& writer, Console& console);

// `record` is the job's OUTPUT.run.json.
absl::Status ExportFinishedOutput(const OutputFiles& files, const Json& record, RowWriter& writer,
                                  Console& console);

}  // namespace chorus
