#include "tests/fuzz/request_targets.h"

#include <optional>

#include "server/http/request_reader.h"
#include "tasks/openai_request.h"
#include "tasks/prompts/chat_messages.h"
#include "tasks/sampling_settings.h"

namespace chorus::fuzz {
namespace {

constexpr size_t kFuzzedBodyBytes = 256;

// The first request of `bytes`, which arrive in pieces of `step`. None if it is refused or cut off.
std::optional<http::Request> ReadInSteps(std::string_view bytes, size_t step) {
  using enum http::RequestReader::Progress;
  static const http::ServerOptions kOptions{.max_body_bytes = kFuzzedBodyBytes};
  http::RequestReader reader(kOptions);
  for (size_t used = 0, arrived = 0; arrived < bytes.size();) {
    arrived = std::min(arrived + step, bytes.size());
    std::string_view unread = bytes.substr(used, arrived - used);
    auto progress = reader.Read(unread);
    if (progress == kNeedsContinue) progress = reader.Read(unread);
    if (progress == kDone) return reader.TakeRequest();
    if (progress == kRefused) break;
    used = arrived - unread.size();
  }
  return std::nullopt;
}

}  // namespace

bool RunHttpRequest(std::string_view bytes) {
  const std::optional<http::Request> whole = ReadInSteps(bytes, bytes.size());
  const std::optional<http::Request> pieces = ReadInSteps(bytes, 7);
  Require(!whole || whole->body.size() <= kFuzzedBodyBytes, "a body keeps to the limit");
  Require(!whole || !pieces || (whole->path == pieces->path && whole->body == pieces->body),
          "a request is the same however its bytes arrive");
  return whole && pieces;
}

Seeds HttpRequestSeeds() {
  return {"GET /v1/models/a%2Fb?c=d HTTP/1.0\r\nHost: [::1]:8000\r\nSec-Fetch-Site: none\r\n\r\n",
          "POST /generate HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
          "Content-Length: 2\r\n\r\n{}",
          "POST /tokenize HTTP/1.1\r\nHost: 127.0.0.1\r\nTransfer-Encoding: chunked\r\n\r\n"
          "1;x=y\r\n{\r\n1\r\n}\r\n0\r\nA: b\r\n\r\n"};
}

// The body of a request over HTTP, up to the rows that a replica gets.
bool RunOpenAiBody(std::string_view bytes) {
  const absl::StatusOr<Json> body = ParseRowJson(bytes);
  if (!body.ok()) return false;
  const absl::StatusOr<OpenAiRequest> request = ReadOpenAiBody(body->contains("messages"), *body);
  if (!request.ok()) return false;
  Require(!request->prompts.empty(), "a request has a prompt");
  SamplingSettings settings;
  Require(ApplyRowSampling(*FromCbor(ToCbor(request->sampling)), settings).ok(),
          "a replica takes the settings that rank 0 has passed");
  Require(settings.n == request->samples, "both count the same samples");
  Require(settings.top_n_logprobs <= kMaxOpenAiAlternatives,
          "the engine has room for the alternatives");
  const Json& prompt = request->prompts[0];
  if (!request->chat || !prompt.is_array() || prompt.empty()) return true;
  const Row row{.columns = request->columns};
  return ReadChat(prompt, ChatColumnsOf(row), /*until_role=*/"").ok();
}

Seeds OpenAiBodySeeds() {
  return {
      R"({"prompt": [[1, 2], "a"], "echo": true, "logprobs": 1, "max_tokens": 0, "seed": -1, )"
      R"("top_k": -1, "n": 2, "best_of": 2, "logit_bias": {"5": 1.5}, "stop": ["x"], "rid": "r", )"
      R"("structured_outputs": {"choice": ["a"]}, "prompt_logprobs": 2, "top_p": 0})",
      R"({"messages": [{"role": "developer", "content": [{"type": "text", "text": "a"}]}], )"
      R"("stream": true, "stream_options": {"include_usage": true}, "reasoning_effort": "low", )"
      R"("chat_template_kwargs": {"a": 1}, "add_generation_prompt": false, "logprobs": true, )"
      R"("top_logprobs": 20, "skip_special_tokens": false, "priority": 0, "min_tokens": 1})",
      R"({"messages": [{"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]}], )"
      R"("tools": [{"function": {"name": "f"}}], "tool_choice": {"function": {"name": "f"}}, )"
      R"("response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "null"}}}})"};
}

}  // namespace chorus::fuzz
