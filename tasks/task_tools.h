// What it takes to turn a task into requests, and where its results go.
#pragma once

#include <functional>
#include <string_view>

#include "session/setup.h"
#include "tasks/options.h"
#include "tasks/prompts/prompt_builder.h"

namespace chorus {

struct TaskTools {
  // All three outlive it. `setup` is that of a lead, and has its sizes.
  TaskTools(const TaskOptions& options, const SessionSetup& setup, Console& console)
      : options(options),
        config(setup.config),
        text(setup.text),
        console(console),
        max_sequence_length(setup.max_sequence_length()),
        step_tokens(setup.sizes.scheduling.max_batch_tokens),
        prompts(options.prompt, text, config.decoder.vocab_size, max_sequence_length, console) {}

  const TaskOptions& options;
  const ModelConfig& config;
  const TextTools& text;
  Console& console;
  const int max_sequence_length;
  const int step_tokens;  // the most that one step has
  const PromptBuilder prompts;
};

// The callbacks through which a TaskRunner hands on what its tasks produce.
struct TaskOutbox {
  std::function<void(wire::Result)> finish;
  // Needed only if the runner is asked to save.
  std::function<void(wire::Progress)> save;
  // Optional. Gets a response's text piece by piece, and returns false to cancel that task.
  std::function<bool(int64_t place, std::string_view piece)> stream;
};

// What a session must allow for in order to run tasks of this kind.
RequestLimits LimitsFor(TaskKind kind, const TaskOptions& options, const ModelConfig& config);

}  // namespace chorus
