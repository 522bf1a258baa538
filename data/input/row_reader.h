// Streams a job's rows: those of --prompt, then the files'. A bad row is a row with an error.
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
  // These two cover the rows that have been read. The first gives the files' distinct schemas, with
  // an empty string for those that have none.
  std::vector<std::string> schemas() const;
  // The columns in which a CSV input had formulas with no guard.
  std::set<std::string> BareFormulaColumns() const;

  // Call it before any row is taken. A pipe's rows are then kept on disk, so that it can be
  // rewound.
  void AllowRewinding() { rewinds_ = true; }
  // Goes back to the first row. Unless `again`, a pipe cannot do so any more.
  void Rewind(bool again);

  // None at the end, or if a pipe has no row within `wait`.
  absl::StatusOr<std::optional<InputRow>> Next(std::chrono::milliseconds wait);
  // Like Next and much faster, but only a row's `index` and `digest` are sure to be filled in,
  // unless `parse_if` wants its text.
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
  std::unique_ptr<RowSource> source_;  // of the last of those
  RecordedRows* pipe_ = nullptr;       // is that, if it is a pipe
  bool rewinds_ = false;
  bool at_start_of_shard_ = false;
  std::optional<bool> tokenized_;  // whether chorus tokenize wrote the shards so far
  ColumnFacts facts_;              // without those of `source_`
  std::deque<InputRow> ready_;
  int64_t rows_ = 0;
  int64_t max_rows_;
  uint64_t digest_ = 0;
  bool openai_batch_ = false;
  bool may_have_samples_ = true;
};

}  // namespace chorus
