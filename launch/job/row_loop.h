// A replica's lead: obeys the coordinator, steps the engine, and reports what its runner gives.
#pragma once

#include <deque>
#include <memory>

#include "coordinator/network.h"
#include "launch/job/replica.h"
#include "launch/job/row_runner.h"
#include "launch/test_hooks.h"

namespace chorus {

class RowLoop {
 public:
  RowLoop(const Options& options, const ModelConfig& config, const TextTools& text,
          Replica& replica, coordinator::Network& network);

  // Runs until the coordinator says to finish.
  absl::Status Run();

 private:
  void Obey(coordinator::Order order);
  void GiveBack(size_t count);
  void Feed();
  void CountNews(size_t bytes);
  void ReportNews();

  coordinator::Network& network_;
  Console notices_;  // which go to rank 0
  PromptBuilder prompts_;

  size_t seats_;
  size_t window_;  // how many requests wait in the engine
  Engine engine_;
  std::unique_ptr<RowRunner> runner_;
  TestHold hold_;

  std::deque<coordinator::Task> backlog_;
  int64_t fatal_place_ = INT64_MAX;  // of a row that ends the job
  int64_t received_ = 0;

  coordinator::Report news_;
  size_t news_bytes_ = 0;
  coordinator::ReplicaState reported_;
  Stopwatch since_report_;
};

}  // namespace chorus
