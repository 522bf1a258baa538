// The sources of rows for the text formats.
#pragma once

#include <memory>
#include <span>

#include "data/file_names.h"
#include "data/input/text/text_stream.h"
#include "data/options.h"
#include "data/row_source.h"
#include "util/console.h"

namespace chorus {

// Reads a prompt or a JSON object from each line. With `named_json` (a JSON extension or
// --input-format), a broken object is an error and never a prompt, as is plain text among objects.
std::unique_ptr<RowSource> ReadLines(TextStream stream, bool named_json);

// Makes a plain prompt of a row that is a JSON string.
bool UnquoteIfString(SourceRow& row);

// One JSON array, or objects that each spread over several lines.
std::unique_ptr<RowSource> ReadJsonDocument(TextStream stream);

// The header is the first row that has one of the `wanted` names, or else that looks like one.
absl::StatusOr<std::unique_ptr<RowSource>> ReadCsv(TextStream stream, FileFormat format,
                                                   std::span<const std::string> wanted,
                                                   Console& console);

// Picks one of the readers above, by --input-format, the name of `file` and the start of the text.
absl::StatusOr<std::unique_ptr<RowSource>> ReadText(TextStream stream,
                                                    const std::filesystem::path& file,
                                                    const InputOptions& options, Console& console);

}  // namespace chorus
