// Results as the body of a response of OpenAI's API, for batch files and for the server.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "data/output/json_row.h"
#include "data/output/openai_logprobs.h"
#include "tasks.pb.h"

namespace chorus {

// What a response says about its origin.
struct OpenAiOrigin {
  int64_t id = 0;
  int64_t created = 0;  // 0 in a batch, so that its output is the same in every run
  std::string_view model;
  std::optional<std::string_view> weight_version;
};

// A prompt counts once, however many samples it has.
struct OpenAiUsage {
  std::string ToJson() const;

  int64_t prompt_tokens = 0;
  int64_t completion_tokens = 0;
};

// A body or a chunk, up to its `choices`, which are JSON.
JsonObjectText StartOpenAiBody(const OpenAiForm& form, const OpenAiOrigin& origin,
                               std::span<const std::string> choices);

// `results` have `samples` for each prompt, in order. None of them has failed.
std::string MakeOpenAiBody(const OpenAiForm& form, const OpenAiOrigin& origin,
                           std::span<const wire::Result> results, int samples);

}  // namespace chorus
