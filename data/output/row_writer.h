// Writes finished rows, to a file or to standard output.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "data/options.h"
#include "data/output/openai_batch.h"
#include "data/output/table_output.h"
#include "util/console.h"
#include "util/file.h"

namespace chorus {

// Rows for a file are appended to OUTPUT.partial as JSON Lines. Complete converts that to the
// output's format and renames it.
class RowWriter {
 public:
  // With no path, or "-", writes to standard output.
  static absl::StatusOr<std::unique_ptr<RowWriter>> Open(const OutputOptions& options,
                                                         const std::string& input_path,
                                                         Console& console);
  RowWriter(const RowWriter&) = delete;
  RowWriter& operator=(const RowWriter&) = delete;
  ~RowWriter();

  bool writes_file() const { return files_.has_value(); }
  bool makes_table() const { return writes_file() && files_->format != OutputFormat::kJsonLines; }
  // Joins the choices of each OpenAI request into one row. Add must then get one line at a time.
  void JoinChoices() { joiner_.emplace(); }

  void Add(std::string_view text);
  absl::Status Flush();
  // Like Add, but flushes once the buffer is large.
  absl::Status Write(std::string_view text);

  absl::Status Complete(const TableFacts& facts = {});
  // For a job that failed: writes the rows that were added, and says where they are.
  void KeepFinishedRows();
  // Deletes OUTPUT.partial instead, which frees its space on a full disk.
  void Discard();

 private:
  RowWriter(File file, Console& console) : file_(std::move(file)), console_(console) {}

  File file_;
  Console& console_;
  std::optional<OutputFiles> files_;
  std::optional<ChoiceJoiner> joiner_;
  std::string ready_;
  bool started_ = false;  // the first write to the file has begun
  bool broken_ = false;   // a write failed, perhaps halfway
};

// Gives each line of a file that we wrote, with its line ending.
absl::Status VisitLines(const std::filesystem::path& path,
                        absl::FunctionRef<absl::Status(std::string_view line)> visit);

}  // namespace chorus
