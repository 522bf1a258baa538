// What is needed to turn a task into requests, and where its results go.
#pragma once

#include <functional>
#include <memory>

#include "session/setup.h"
#include "tasks/options.h"
#include "tasks/prompts/prompt_builder.h"

namespace chorus {

class ReplyTools;

struct TaskTools {
  // The first three must outlive it. `setup` must be a lead's, with its sizes chosen. `replies`
  // may be those of other tools for the same job, so that no grammar is compiled twice.
  TaskTools(const TaskOptions& options, const SessionSetup& setup, Console& console,
            std::shared_ptr<ReplyTools> replies = nullptr);

  const TaskOptions& options;
  const ModelConfig& config;
  const TextTools& text;
  Console& console;
  const int max_sequence_length;
  const int step_tokens;  // the most tokens in one step
  const PromptBuilder prompts;
  const std::shared_ptr<ReplyTools> replies;
};

// The callbacks through which a TaskRunner hands on what its tasks produce.
struct TaskOutbox {
  std::function<void(wire::Result)> finish;
  // Needed only if the runner is asked to save.
  std::function<void(wire::Progress)> save;
  // Needed only for rows whose options say that they stream. Returns false to cancel that task.
  std::function<bool(wire::Piece)> stream;
};

// The limits with which a session must be opened to run tasks of this kind.
RequestLimits LimitsFor(TaskKind kind, const TaskOptions& options, const ModelConfig& config);

}  // namespace chorus
