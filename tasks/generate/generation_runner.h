// Runs each sample of a row as one request, and saves the tokens of long ones.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "session/session.h"
#include "tasks/generate/piece_maker.h"
#include "tasks/generate/row_preparer.h"

namespace chorus {

// `guide` is as ReadReply takes it.
wire::Result MakeGenerationResult(const PreparedRow& row, Completion completion,
                                  const TaskOptions& options, ResponseGuide* guide = nullptr);

// The methods are documented in TaskRunner.
class GenerationRunner {
 public:
  GenerationRunner(const TaskTools& tools, Session& session, const TaskOutbox& outbox)
      : tools_(tools), session_(session), outbox_(outbox), preparer_(tools) {}

  absl::Status Start(const wire::Task& task, const wire::Row& row);
  size_t waiting() const { return std::min(running_.size(), session_.engine().waiting()); }
  // Whether the rows that have started need so many grammars that no more should start yet.
  bool has_grammars_enough() const;
  std::optional<int64_t> TakeBack();
  void Cancel(const absl::flat_hash_set<int64_t>& places);
  void SaveLongRows();
  void SaveWhenInterrupted(bool save) { saves_interrupted_ = save; }

 private:
  struct Sample {
    std::shared_ptr<const PreparedRow> row;
    int64_t place = 0;
    int32_t number = 0;  // among the samples of its row
    RequestId id = 0;
    size_t saved_tokens = 0;             // how many the journal has
    std::unique_ptr<PieceMaker> pieces;  // if it streams
    std::shared_ptr<ResponseGuide> guide;
    bool cancelled = false;  // it gives a result even if it has no tokens
  };

  Completion EarlierTokens(const wire::Task& task, const Request& request) const;
  void SendPiece(Sample& sample);
  void Finish(Sample sample, Completion completion);
  void Save(Sample& sample, const Completion& so_far);

  const TaskTools& tools_;
  Session& session_;
  const TaskOutbox& outbox_;
  RowPreparer preparer_;
  std::shared_ptr<const PreparedRow> last_row_;  // reused for the row's further samples
  std::map<int64_t, Sample> running_;            // in the order in which they started
  int64_t started_ = 0;
  bool saves_interrupted_ = false;
};

}  // namespace chorus
