// Keeps the large columns that no prompt uses on rank 0's disk while their row runs, so that memory
// follows the prompts.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "coordinator/messages.h"
#include "launch/input/input_row.h"
#include "launch/options/options.h"
#include "util/scratch_file.h"

namespace chorus {

class ColumnStash {
 public:
  explicit ColumnStash(const Options& options);

  // `packed` is `row` for its way to a replica. Each such column gets a short ticket as its value.
  absl::StatusOr<std::shared_ptr<const coordinator::Row>> Slim(const InputRow& row,
                                                               coordinator::Row packed);
  // Puts the values back into the result of a row that Slim gave, and that is still held.
  absl::Status Restore(std::string& result) const;

 private:
  bool MayBeRead(const std::string& name) const;

  std::vector<std::string> read_names_;  // as LooseName gives them
  bool reads_all_ = false;
  std::string ticket_start_;             // which no user's text has
  std::shared_ptr<ScratchFile> values_;  // rows may outlive this
};

}  // namespace chorus
