// Streams a job's rows: those of --prompt, then the file's. A bad line is a row with an error.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "launch/input/line_reader.h"
#include "launch/options/options.h"

namespace chorus {

struct InputRow {
  int64_t index = 0;
  std::string place;  // "FILE line N", for messages
  // The object as it was written, so that its columns reach the output unchanged.
  std::string text = "{}";
  Json columns = Json::object();
  bool plain = false;             // it was a bare prompt, which is now the column "prompt"
  bool first_among_json = false;  // the first bare prompt in a file of JSON rows
  absl::Status error;
};

class RowReader {
 public:
  // Waits for the first row; an input without one is an error.
  static absl::StatusOr<RowReader> Open(const InputOptions& options);

  // The first rows, for checks before the job starts. Not empty until Next is called.
  const std::deque<InputRow>& preview() const { return ready_; }

  // None at the end, or if a pipe has no row within `wait`.
  absl::StatusOr<std::optional<InputRow>> Next(std::chrono::milliseconds wait);
  bool done() const { return ready_.empty() && exhausted(); }

  // How many rows there are in all: a guess from the file's size until its end is read.
  std::optional<double> EstimateRows() const;

 private:
  RowReader() = default;

  bool exhausted() const;
  // Adds a row to `ready_`, if one comes.
  absl::StatusOr<bool> ReadRow(std::chrono::milliseconds wait);
  absl::StatusOr<std::optional<Line>> ReadFilledLine(std::chrono::milliseconds wait);
  absl::StatusOr<bool> HoldsJsonRows();
  absl::Status Interpret(const Line& line, InputRow& row);

  std::optional<LineReader> lines_;
  std::deque<Line> lines_ahead_;
  std::deque<InputRow> ready_;
  int64_t rows_ = 0;
  int64_t max_rows_ = 0;
  bool first_line_ = true;
  bool mixed_ = false;
  std::optional<bool> json_rows_;
};

}  // namespace chorus
