// Makes a line of output from an input row and the result of its task.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/input/input_row.h"
#include "data/options.h"
#include "data/output/json_row.h"
#include "tasks/options.h"
#include "text/tokenizer/tokenizer.h"

namespace chorus {

// These surround the rows of a transcript, as in Megatron's script.
inline constexpr std::string_view kBannerStart = "======== GENERATED TEXT OUTPUT ========\n";
inline constexpr std::string_view kBannerEnd = "=======================================\n";

// What the output needs of an input row, so that the parsed row can be freed while its tasks run.
struct RowEcho {
  TaskKind kind = wire::kGenerate;
  int samples = 1;
  std::string columns;       // the start of the output's JSON object, with the input's own bytes
  Json request_ids;          // used instead of `columns` for an OpenAI request
  bool has_choices = false;  // decides the keys of a failed score
};

class ResultFormatter {
 public:
  // The job-wide settings that the formatter needs.
  struct Job {
    const TaskOptions& tasks;
    const OutputOptions& output;
    const Tokenizer* tokenizer;  // may be null if no result has tokens
    std::string model_name;      // for OpenAI's responses
    bool first_row_has_choices = false;
  };

  explicit ResultFormatter(Job job);

  // The result's column first, and that of its metadata last.
  const std::vector<std::string>& own_columns() const { return own_columns_; }

  RowEcho Echo(const InputRow& row, TaskKind kind, int samples) const;
  // Includes the line ending. Lines of an OpenAI request with several choices go to ChoiceJoiner.
  std::string Format(RowEcho row, const wire::Result& result) const;

  // Printing long lists of numbers takes far longer than all else that rank 0 does for a row, and
  // it has one thread for all replicas. So a replica calls this, which replaces such an answer with
  // its JSON. Format gives the same line either way.
  void RenderIfCostly(TaskKind kind, wire::Result& result) const;

 private:
  std::string_view Trimmed(std::string_view text) const;
  std::string Transcript(const wire::Result& result) const;
  std::string OpenAiBody(const wire::Result& result) const;
  void AddOwnColumns(const RowEcho& row, const wire::Result& result, JsonObjectText& object) const;
  void AddReplyColumns(const wire::Generation& made, JsonObjectText& object) const;
  std::string Metadata(TaskKind kind, const wire::Result& result) const;

  const Job job_;
  const std::vector<std::string> own_columns_;
};

}  // namespace chorus
