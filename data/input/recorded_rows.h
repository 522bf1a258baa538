// Lets the start of a pipe be read again.
#pragma once

#include <memory>

#include "data/row_source.h"
#include "util/scratch_file.h"

namespace chorus {

// Copies each row to a scratch file, until StopRecording.
class RecordedRows final : public RowSource {
 public:
  RecordedRows(std::unique_ptr<RowSource> pipe, std::filesystem::path scratch_folder)
      : pipe_(std::move(pipe)), record_(std::move(scratch_folder)) {}

  void Rewind() { offset_ = 0; }
  // Rows recorded so far can still be replayed.
  void StopRecording() { recording_ = false; }

  absl::StatusOr<std::optional<SourceRow>> Next(std::chrono::milliseconds wait) override;
  bool done() const override { return offset_ == record_.size() && pipe_->done(); }
  std::optional<double> FractionRead() const override { return pipe_->FractionRead(); }
  const FormulaColumns* formula_columns() const override { return pipe_->formula_columns(); }

 private:
  absl::StatusOr<std::optional<SourceRow>> Replay();

  std::unique_ptr<RowSource> pipe_;
  ScratchFile record_;
  uint64_t offset_ = 0;
  bool recording_ = true;
};

}  // namespace chorus
