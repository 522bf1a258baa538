// One row of the input, whatever format it came from.
#pragma once

#include <cstdint>
#include <string>

#include "data/row_source.h"
#include "util/json.h"

namespace chorus {

// Identifies the first `rows` rows of an input by content, whatever their file or encoding.
struct InputMark {
  bool operator==(const InputMark&) const = default;

  int64_t rows = 0;
  uint64_t digest = 0;
};

// An InputRow stays on rank 0. A replica gets only the columns that its task reads.
struct InputRow : Row {
  InputMark mark() const { return {index + 1, digest}; }
  // Fills `columns` from `text`.
  absl::Status Parse();

  // The object as it was written, so that its columns reach the output unchanged.
  std::string text = "{}";
  uint64_t digest = 0;  // of this row and all before it
};

}  // namespace chorus
