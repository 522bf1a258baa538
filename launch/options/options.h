// What the command line asks for.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "batch/options.h"
#include "batch/status/status.h"
#include "models/conversion.h"
#include "server/options.h"
#include "session/op_bench/bench.h"
#include "session/plan/options.h"

namespace chorus {

enum class Command {
  kGenerate,
  kScore,
  kLookahead,
  kDecide,
  kServe,
  kStatus,
  kTokenize,
  kConvert,
  kPlan,
  kDoctor,
  kNone
};

inline constexpr auto kCommandNames =
    std::to_array<std::string_view>({"generate", "score", "lookahead", "decide", "serve", "status",
                                     "tokenize", "convert", "plan", "doctor"});

constexpr std::string_view NameOf(Command command) {
  return kCommandNames[static_cast<size_t>(command)];
}

constexpr std::string_view SummaryOf(Command command) {
  constexpr std::array<std::string_view, kCommandNames.size()> kSummaries = {
      "Generate a response for each row",
      "Give the log-probability of each row's text, continuation or choices",
      "Follow the likeliest next tokens of each row",
      "Answer yes-or-no, choice and rating questions with probabilities",
      "Keep a model loaded, and answer OpenAI's API and a trainer's requests over HTTP",
      "Show how far the job of an OUTPUT is, or export its rows so far",
      "Write each row's prompt as the model would get it",
      "Turn a Hugging Face model into a Megatron checkpoint, or back",
      "List the layouts that fit a model on given GPUs, best first",
      "Check this machine's GPUs or CPU, and under mpirun the links between ranks"};
  return kSummaries[static_cast<size_t>(command)];
}

// kNone if there is no such command.
constexpr Command CommandNamed(std::string_view name) {
  return static_cast<Command>(std::ranges::find(kCommandNames, name) - kCommandNames.begin());
}

constexpr bool IsScoring(Command command) {
  return command == Command::kScore || command == Command::kLookahead ||
         command == Command::kDecide;
}

// Whether the command runs a job, with a coordinator and a journal.
constexpr bool RunsRows(Command command) {
  return command == Command::kGenerate || IsScoring(command);
}

// Whether its ranks exchange heartbeats, and stop together on a signal.
constexpr bool HasHeartbeats(Command command) {
  return RunsRows(command) || command == Command::kServe;
}

constexpr bool TakesPaths(Command command) {
  return command != Command::kConvert && command != Command::kDoctor && command != Command::kServe;
}

constexpr TaskKind TaskKindOf(Command command) {
  return command == Command::kScore       ? wire::kScore
         : command == Command::kLookahead ? wire::kLookahead
         : command == Command::kDecide    ? wire::kDecide
                                          : wire::kGenerate;
}

// The flags that only chorus plan has. Its other flags describe the job being planned.
struct PlanFlags : plan::PlanOptions {
  std::optional<int> prompt_tokens;
  bool all = false;
  bool json = false;
  std::vector<std::string> job_flags;  // of the command line; without paths, sizes and secrets
};

// The options of all commands. Only launch/ sees this struct, and hands each command its part.
struct Options : JobOptions {
  Command command = Command::kNone;
  ConvertOptions convert;
  PlanFlags plan;
  BenchOptions bench;
  StatusOptions status;
  ServeOptions serve;

  // All flags that came from config files, to compare between ranks. It may hold a secret.
  std::string flags_from_files;
  std::vector<std::string> notices;  // about the command line itself
  std::string help;                  // for Command::kNone: the help or other text to print
};

}  // namespace chorus
