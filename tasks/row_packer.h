// Packs the columns that a row's task reads, to send them from rank 0 to a replica.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tasks/openai_request.h"
#include "tasks/row.h"
#include "tasks/task_tools.h"

namespace chorus {

// A row as a replica has it. The columns that its task doesn't read are null.
struct TaskRow : Row {
  Json sampling;  // its own settings, or null
};

class RowPacker {
 public:
  // `kind` applies to all rows except OpenAI requests. `tools` must outlive the packer.
  RowPacker(TaskKind kind, const TaskTools& tools);

  TaskKind KindOf(const Row& row) const { return row.is_request ? wire::kOpenAi : kind_; }
  wire::Row Pack(const Row& row) const;
  // The keys by which the coordinator sends rows with a common prefix to the same replica. They are
  // computed without the chat template or the tokenizer.
  std::vector<uint64_t> PrefixKeys(const Row& row) const;

 private:
  void NoteRead(std::string_view column);
  // Also reads the column's `_meta` column, which says whether an earlier job failed on this row.
  void NoteReadIfItSucceeded(std::string_view column);
  void PackColumns(const Row& row, wire::Row& packed) const;

  TaskKind kind_;
  const TaskTools& tools_;
  // The columns that flags and templates name, as LooseName spells them.
  std::vector<std::string> read_names_;
  bool reads_all_ = false;
};

// RowPacker::PrefixKeys for a text, a list of ids or a chat.
std::vector<uint64_t> PrefixKeysOf(const Json& prompt);
// The row for one of a request's prompts, without an index or an origin.
wire::Row PackOpenAiPrompt(const OpenAiRequest& request, const Json& prompt);

TaskRow UnpackRow(const wire::Row& packed);

}  // namespace chorus
