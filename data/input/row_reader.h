// Streams a job's rows: those of --prompt, then the files'. A bad row comes with its `error` set.
#pragma once

#include <deque>
#include <optional>
#include <set>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "data/input/input_files.h"
#include "data/input/input_row.h"
#include "data/input/recorded_rows.h"

namespace chorus {

class RowReader {
 public:
  // Waits for the first row; an input without one is an error.
  static absl::StatusOr<RowReader> Open(const InputOptions& options, Console& console);

  // False for a pipe, whose rows come only once.
  static bool CanReopen(const InputOptions& options);

  // The first rows, for checks before the job starts. Not empty until Next is called.
  RowPreview preview() const { return {ready_.begin(), ready_.end()}; }
  const InputFiles& files() const { return files_; }
  // Whether the rows are requests of OpenAI's Batch API.
  bool openai_batch() const { return openai_batch_; }
  bool may_have_samples() const { return may_have_samples_; }
  // The distinct schemas of the files read so far, with an empty string for untyped formats.
  std::vector<std::string> schemas() const;
  // The columns in which the CSV rows read so far had unguarded formulas (see formula_guard.h).
  std::set<std::string> BareFormulaColumns() const;

  // Call before taking any row. A pipe's rows are then saved to disk, so that Rewind works.
  void AllowRewinding() { rewinds_ = true; }
  // Goes back to the first row. Unless `again` is set, this is a pipe's last rewind.
  void Rewind(bool again);

  // None at the end, or if a pipe has no row within `wait`.
  absl::StatusOr<std::optional<InputRow>> Next(std::chrono::milliseconds wait);
  // Like Next but much faster: only `index` and `digest` are sure to be filled in, unless
  // `parse_if` returns true for the row's text.
  using ParseIf = bool (*)(std::string_view text);
  absl::StatusOr<std::optional<InputRow>> Skim(
      std::chrono::milliseconds wait, ParseIf parse_if = [](std::string_view) { return false; });
  bool done() const { return ready_.empty() && exhausted(); }

  // How many rows there are in all: a guess from the files' sizes until their end is read.
  std::optional<double> EstimateRows() const;

 private:
  // What the files that have been read say of their columns.
  struct ColumnFacts {
    void Add(const RowSource& source);

    std::vector<std::string> schemas;
    absl::flat_hash_set<uint64_t> schema_digests;
    std::optional<FormulaColumns> formulas = FormulaColumns();  // none unless all are CSV
  };

  RowReader(InputFiles files, const InputOptions& options);

  ColumnFacts FactsSoFar() const;
  void AddPrompts();
  absl::Status OpenNextShard();
  absl::Status ReadPreview();
  bool exhausted() const;
  absl::Status RefuseTokenizedCopy(const SourceRow& first_of_shard);
  // Adds a row to `ready_`, if one comes.
  absl::StatusOr<bool> ReadRow(std::chrono::milliseconds wait, ParseIf parse_if);
  void Add(SourceRow read, absl::FunctionRef<std::string()> place, ParseIf parse_if);

  InputFiles files_;
  std::vector<std::string> prompts_;
  size_t shards_opened_ = 0;
  std::unique_ptr<RowSource> source_;  // the current shard
  RecordedRows* pipe_ = nullptr;       // points to `source_` if the input is a pipe
  bool rewinds_ = false;
  bool at_start_of_shard_ = false;
  std::optional<bool> tokenized_;  // whether chorus tokenize wrote the shards so far
  ColumnFacts facts_;              // of earlier shards; excludes `source_`
  std::deque<InputRow> ready_;
  int64_t rows_ = 0;
  int64_t max_rows_;
  uint64_t digest_ = 0;
  bool openai_batch_ = false;
  bool may_have_samples_ = true;
};

}  // namespace chorus
