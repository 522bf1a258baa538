// Packs the part of a row that its task reads, for the way from rank 0 to a replica.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tasks/row.h"
#include "tasks/task_tools.h"

namespace chorus {

// A row as a replica has it. The columns that its task doesn't read are null.
struct TaskRow : Row {
  Json sampling;  // its own settings, or null
};

class RowPacker {
 public:
  // `kind` is that of the rows that are no OpenAI requests. `tools` outlives the packer.
  RowPacker(TaskKind kind, const TaskTools& tools);

  TaskKind KindOf(const Row& row) const { return row.is_request ? wire::kOpenAi : kind_; }
  wire::Row Pack(const Row& row) const;
  // By these the coordinator keeps rows together whose prompts start alike. They need neither the
  // template nor the tokenizer.
  std::vector<uint64_t> PrefixKeys(const Row& row) const;

 private:
  void NoteRead(std::string_view column);
  // Also notes the metadata of an earlier job, which says whether that column's row failed.
  void NoteReadIfItSucceeded(std::string_view column);
  void PackColumns(const Row& row, wire::Row& packed) const;

  TaskKind kind_;
  const TaskTools& tools_;
  // The columns that flags and templates name, as LooseName spells them.
  std::vector<std::string> read_names_;
  bool reads_all_ = false;
};

TaskRow UnpackRow(const wire::Row& packed);

}  // namespace chorus
