// What a command does with the rows that a replica's lead is handed.
#pragma once

#include <functional>
#include <optional>

#include "coordinator/network.h"
#include "launch/input/prompt_builder.h"
#include "models/model_config.h"
#include "runtime/engine/engine.h"

namespace chorus {

// What it takes to turn a row into requests.
struct RowTools {
  const Options& options;
  const ModelConfig& config;
  const TextTools& text;
  const PromptBuilder& prompts;
  Console& console;
  int max_sequence_length;
  int step_tokens;
};

// What a command has found in the first good rows.
struct FirstRows {
  std::string column;      // of the first one's prompt
  int max_new_tokens = 0;  // the highest limit among them
};

class RowRunner {
 public:
  // Where its news goes.
  struct Outbox {
    std::function<void(coordinator::Result)> finish;
    std::function<void(coordinator::Progress)> save;
  };

  virtual ~RowRunner() = default;

  // Fails only if the row must end the job.
  virtual absl::Status Start(const coordinator::Task& task) = 0;
  // From the engine, which must not be called meanwhile.
  virtual void Deliver(RequestId id, Completion completion) = 0;
  // Acts on what was delivered.
  virtual void Advance() {}

  // How many tasks have had no step.
  virtual size_t waiting() const = 0;
  // Forgets the youngest task that has had no step, and gives its place.
  virtual std::optional<int64_t> TakeBack() = 0;
  virtual void SaveLongRows() {}
  // Ends every task. With `save`, what they have is progress, and not a result.
  virtual void Interrupt(bool save) = 0;
};

}  // namespace chorus
