// Writes whole rows of JSON as CSV, Parquet, a dataset folder or a compressed file.
#pragma once

#include <set>

#include "data/output/dataset_folder.h"
#include "data/output_files.h"
#include "data/tables/column_shapes.h"
#include "util/console.h"
#include "util/json.h"

namespace chorus {

struct TableFacts {
  std::vector<std::string> own_columns;
  std::vector<std::string> schemas;  // of the input's files
  bool has_prompt_flags = false;     // --prompt rows make "prompt" text, whatever `schemas` say
  std::string card;                  // empty: use BareCard
  DatasetPart part;                  // the input's subset and split, kept in a dataset folder
  std::set<std::string> bare_formula_columns;  // of a CSV input
  bool joins_choices = false;                  // see RowWriter::JoinChoices
  // A JSON Schema for each column, by name, that takes its type from that and not from its values.
  Json declared = Json::object();
};

// Writes all rows to `files.draft`, and removes it on failure.
absl::Status WriteDraft(const OutputFiles& files, const TableFacts& facts, RowReplay rows,
                        Console& console);
// Renames the draft to the output.
absl::Status CommitDraft(const OutputFiles& files);
void RemoveDraft(const OutputFiles& files);

}  // namespace chorus
