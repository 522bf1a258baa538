// Reads a request of OpenAI's API for a completion or a chat completion, whether it came over HTTP
// or as a row of a batch file: {custom_id, method, url, body}.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tasks.pb.h"
#include "util/json.h"

namespace chorus {

// The most alternatives to a token that a request may ask for.
inline constexpr int kMaxOpenAiAlternatives = 20;
// Of the tools, and of the template's variables. Their names are compared in pairs.
inline constexpr size_t kMaxNamedThings = 4096;
inline constexpr size_t kMaxRequestNameBytes = 1024;

// Each of its prompts becomes a row. All else is the same for those rows.
struct OpenAiRequest {
  bool chat = false;
  std::vector<Json> prompts;       // a chat's messages, or at least one text or list of ids
  Json columns = Json::object();   // those beside the prompt
  Json sampling = Json::object();  // as a row has it
  wire::RequestOptions options;
  std::optional<int> samples;
  std::string name;  // the client's own for it
  // For a stream.
  bool ends_with_usage = false;
  bool has_usage_in_each_chunk = false;
};

// A field that chorus cannot honour is an error that names it.
absl::StatusOr<OpenAiRequest> ReadOpenAiBody(bool chat, const Json& body);
// A request in a batch has one prompt, and doesn't stream.
absl::StatusOr<OpenAiRequest> ReadOpenAiBatchRow(const Json& row);

// These take a row of a batch, and are cheaper than reading it.
bool IsOpenAiRequest(const Json& row);
// Its messages or its prompt. Null if it has neither.
const Json* FindOpenAiPrompt(const Json& row);
// How many choices it asks for, if it says so and that is valid.
std::optional<int> CountOpenAiChoices(const Json& row);

}  // namespace chorus
