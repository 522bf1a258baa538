// Writes whole rows of JSON as CSV, Parquet, a dataset folder or a compressed file.
#pragma once

#include <set>

#include "data/output/dataset_folder.h"
#include "data/output_files.h"
#include "data/tables/column_shapes.h"
#include "util/console.h"

namespace chorus {

struct TableFacts {
  std::vector<std::string> own_columns;
  std::vector<std::string> schemas;  // of the input's files
  bool has_prompt_flags = false;     // whose rows have text in "prompt", whatever those say
  std::string card;                  // empty: one that only says where the rows are
  DatasetPart part;                  // that the rows came from, and keep in a folder
  std::set<std::string> bare_formula_columns;  // of a CSV input
  bool joins_choices = false;                  // as RowWriter does
};

// Leaves nothing if it fails.
absl::Status WriteDraft(const OutputFiles& files, const TableFacts& facts, RowReplay rows,
                        Console& console);
// The draft becomes the output.
absl::Status CommitDraft(const OutputFiles& files);
void RemoveDraft(const OutputFiles& files);

}  // namespace chorus
