#include "data/output/openai_response.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "data/output/json_row.h"
#include "data/output/openai_batch.h"
#include "tasks/results.h"
#include "util/file.h"
#include "util/json_text.h"
#include "util/utf8.h"

namespace chorus {
namespace {

Json LogprobJson(float logprob) { return *ParseJson(FloatText(logprob)); }

// A token that is not valid UTF-8 by itself is spelt "bytes:\x..", as in OpenAI's API.
std::string SpellToken(TokenId id, const Tokenizer& tokenizer) {
  std::string bytes = tokenizer.TokenBytes(id);
  if (FindInvalidUtf8(bytes) == std::string::npos) return bytes;
  std::string spelt = "bytes:";
  for (const unsigned char byte : bytes) absl::StrAppendFormat(&spelt, "\\x%02x", byte);
  return spelt;
}

std::span<const ScoredToken> AlternativesAt(const TokenScores& scores, size_t position) {
  if (position >= scores.alternatives.size()) return {};
  return scores.alternatives[position];
}

// `pieces` are what each token adds to the text.
Json ChatLogprobs(std::span<const TokenId> tokens, const TokenScores& scores,
                  std::span<const std::string> pieces, const Tokenizer& tokenizer) {
  const auto entry = [](const std::string& text, std::string_view bytes, float logprob) {
    return Json{{"token", text},
                {"logprob", LogprobJson(logprob)},
                {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
  };
  Json content = Json::array();
  for (size_t i = 0; i < scores.logprobs.size(); ++i) {
    std::string bytes = tokenizer.TokenBytes(tokens[i]);
    if (i == 0 && bytes == " " + pieces[0]) bytes = pieces[0];  // the reply omits a leading space
    Json token = entry(pieces[i], bytes, scores.logprobs[i]);
    Json& top = token["top_logprobs"] = Json::array();
    for (const auto [id, logprob] : AlternativesAt(scores, i)) {
      top.push_back(id == tokens[i]
                        ? entry(pieces[i], bytes, logprob)
                        : entry(SpellToken(id, tokenizer), tokenizer.TokenBytes(id), logprob));
    }
    content.push_back(std::move(token));
  }
  return {{"content", std::move(content)}, {"refusal", nullptr}};
}

Json CompletionLogprobs(std::span<const TokenId> tokens, const TokenScores& scores,
                        std::span<const std::string> pieces, const Tokenizer& tokenizer) {
  Json lists = {{"tokens", Json::array()},
                {"token_logprobs", Json::array()},
                {"top_logprobs", Json::array()},
                {"text_offset", Json::array()}};
  int64_t offset = 0;
  for (size_t i = 0; i < scores.logprobs.size(); ++i) {
    const std::string& text = pieces[i];
    const Json logprob = LogprobJson(scores.logprobs[i]);
    Json top = Json::object();
    for (const ScoredToken& other : AlternativesAt(scores, i)) {
      top.emplace(other.id == tokens[i] ? text : SpellToken(other.id, tokenizer),
                  LogprobJson(other.logprob));
    }
    top[text] = logprob;  // the API always lists the sampled token
    lists["tokens"].push_back(text);
    lists["token_logprobs"].push_back(logprob);
    lists["top_logprobs"].push_back(std::move(top));
    lists["text_offset"].push_back(offset);
    offset += std::ranges::count_if(text, [](char byte) { return !IsContinuation(byte); });
  }
  return lists;
}

Json MakeMessage(const wire::Generation& made, std::string_view answer) {
  Json message = {{"role", "assistant"}, {"content", answer}};
  if (answer.empty() && !made.tool_calls().empty()) message["content"] = nullptr;
  for (const wire::Generation::ToolCall& call : made.tool_calls()) {
    const Json function = {{"name", call.name()}, {"arguments", call.arguments()}};
    message["tool_calls"].push_back(
        {{"id", call.id()}, {"type", "function"}, {"function", function}});
  }
  return message;
}

Json MakeChoice(const wire::Result& result, std::string_view answer, const Tokenizer& tokenizer) {
  const wire::Generation& made = result.generation();
  Json choice = {{"index", result.sample()}};
  if (made.chat()) {
    choice["message"] = MakeMessage(made, answer);
  } else {
    choice["text"] = answer;
  }
  if (!made.reasoning().empty())
    (made.chat() ? choice["message"] : choice)["reasoning_content"] = made.reasoning();
  choice["logprobs"] = nullptr;
  if (made.has_scores()) {
    const TokenScores scores = UnpackScores(made.scores()).value_or(TokenScores());
    const std::vector<std::string> pieces =
        tokenizer.DecodeEach(made.tokens(), made.continues_text());
    choice["logprobs"] =
        (made.chat() ? ChatLogprobs : CompletionLogprobs)(made.tokens(), scores, pieces, tokenizer);
  }
  const FinishReason reason = ReasonOf(result);
  const bool ended = reason == FinishReason::kEos || reason == FinishReason::kStop;
  choice["finish_reason"] = !ended ? "length" : made.tool_calls().empty() ? "stop" : "tool_calls";
  if (!made.tool_call_error().empty()) choice["tool_call_error"] = made.tool_call_error();
  return choice;
}

}  // namespace

Json MakeOpenAiBody(const wire::Result& result, std::string_view answer, std::string_view model,
                    const Tokenizer* tokenizer) {
  const FinishReason reason = ReasonOf(result);
  if (reason == FinishReason::kInterrupted)
    return MakeBatchError("interrupted", "the job was stopped");
  if (reason == FinishReason::kSkipped)
    return MakeBatchError("context_length_exceeded", result.error());
  if (reason == FinishReason::kError) return MakeBatchError("invalid_request", result.error());
  const bool chat = result.generation().chat();
  const Usage usage = UsageOf(result);
  return {{"id", absl::StrCat(chat ? "chatcmpl-" : "cmpl-", result.index())},
          {"object", chat ? "chat.completion" : "text_completion"},
          {"created", 0},  // constant, so that outputs are reproducible
          {"model", model},
          {"choices", Json::array({MakeChoice(result, answer, *tokenizer)})},
          {"usage",
           {{"prompt_tokens", usage.prompt_tokens},
            {"completion_tokens", usage.generated_tokens},
            {"total_tokens", usage.prompt_tokens + usage.generated_tokens}}}};
}

}  // namespace chorus
