// The lead rank's loop: feeds rows to the engine as it has room, and writes their results.
#pragma once

#include <memory>

#include "absl/container/flat_hash_map.h"
#include "launch/generate/replica.h"
#include "launch/generate/row_preparer.h"
#include "launch/generate/totals.h"
#include "launch/output/row_writer.h"

namespace chorus {

// What only the lead rank has.
struct LeadParts {
  RowReader& reader;
  const PromptBuilder& prompts;
  const RowPreparer& preparer;
  const Tokenizer& tokenizer;
  RowWriter& writer;
};

class RowLoop {
 public:
  RowLoop(const Options& options, const LeadParts& parts, Replica& replica, Console& console);

  // Runs to the end of the input. If a row or the input ends the job, the rows before it finish.
  absl::Status Run();
  const Totals& totals() const { return totals_; }

 private:
  struct Sample {
    std::shared_ptr<const PreparedRow> row;
    int number = 0;
  };

  bool has_input() const { return next_.row != nullptr || !parts_.reader.done(); }
  absl::Status Feed();
  void Deliver(RequestId id, Completion completion);
  void ShowProgress();

  const Options& options_;
  LeadParts parts_;
  Console& console_;
  size_t window_;  // how many requests wait in the engine
  Engine engine_;
  Sample next_;             // of a row whose samples are not all submitted
  RequestId requests_ = 0;  // a request's id is its place in the output
  absl::flat_hash_map<RequestId, Sample> running_;
  Totals totals_;
  Stopwatch stopwatch_;
};

}  // namespace chorus
