#include "launch/generate/openai_response.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "launch/model_files.h"
#include "launch/output/json_row.h"
#include "launch/output/openai_batch.h"
#include "util/file.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// A folder's own name, since rows must not depend on where it is.
std::string ServedModelName(const ModelOptions& model) {
  const std::string& name = model.name.empty() ? model.megatron_path : model.name;
  if (name.empty()) return std::string(kDefaultModel);
  std::error_code error;
  return IsDirectory(name) ? std::filesystem::canonical(name, error).filename().string() : name;
}

Json LogprobJson(float logprob) { return *ParseJson(FloatText(logprob)); }

// As the API spells a token that is only a part of a character.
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
Json ChatLogprobs(const Completion& completion, std::span<const std::string> pieces,
                  const Tokenizer& tokenizer) {
  const auto entry = [](const std::string& text, std::string_view bytes, float logprob) {
    return Json{{"token", text},
                {"logprob", LogprobJson(logprob)},
                {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
  };
  Json content = Json::array();
  for (size_t i = 0; i < completion.scores.logprobs.size(); ++i) {
    std::string bytes = tokenizer.TokenBytes(completion.tokens[i]);
    if (i == 0 && bytes == " " + pieces[0]) bytes = pieces[0];  // a reply drops that space
    Json token = entry(pieces[i], bytes, completion.scores.logprobs[i]);
    Json& top = token["top_logprobs"] = Json::array();
    for (const auto [id, logprob] : AlternativesAt(completion.scores, i)) {
      top.push_back(id == completion.tokens[i]
                        ? entry(pieces[i], bytes, logprob)
                        : entry(SpellToken(id, tokenizer), tokenizer.TokenBytes(id), logprob));
    }
    content.push_back(std::move(token));
  }
  return {{"content", std::move(content)}, {"refusal", nullptr}};
}

Json CompletionLogprobs(const Completion& completion, std::span<const std::string> pieces,
                        const Tokenizer& tokenizer) {
  Json lists = {{"tokens", Json::array()},
                {"token_logprobs", Json::array()},
                {"top_logprobs", Json::array()},
                {"text_offset", Json::array()}};
  int64_t offset = 0;
  for (size_t i = 0; i < completion.scores.logprobs.size(); ++i) {
    const std::string& text = pieces[i];
    const Json logprob = LogprobJson(completion.scores.logprobs[i]);
    Json top = Json::object();
    for (const ScoredToken& other : AlternativesAt(completion.scores, i)) {
      top.emplace(other.id == completion.tokens[i] ? text : SpellToken(other.id, tokenizer),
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

Json MakeChoice(const PreparedRow& row, int sample, const Completion& completion,
                const Response& response, const Tokenizer& tokenizer) {
  Json choice = {{"index", sample}};
  if (row.prompt.chat) {
    choice["message"] = {{"role", "assistant"}, {"content", response.answer}};
    if (!response.reasoning.empty()) choice["message"]["reasoning_content"] = response.reasoning;
  } else {
    choice["text"] = response.answer;
    if (!response.reasoning.empty()) choice["reasoning_content"] = response.reasoning;
  }
  choice["logprobs"] = nullptr;
  if (row.settings->logprobs.generated) {
    const std::vector<std::string> pieces =
        tokenizer.DecodeEach(completion.tokens, row.settings->stop.continues_text);
    choice["logprobs"] = row.prompt.chat ? ChatLogprobs(completion, pieces, tokenizer)
                                         : CompletionLogprobs(completion, pieces, tokenizer);
  }
  const bool ended =
      completion.reason == FinishReason::kEos || completion.reason == FinishReason::kStop;
  choice["finish_reason"] = ended ? "stop" : "length";
  return choice;
}

}  // namespace

std::string FormatOpenAiPart(const PreparedRow& row, int sample, const Completion& completion,
                             const Response& response, const Options& options,
                             const Tokenizer* tokenizer) {
  Json body;
  if (completion.reason == FinishReason::kInterrupted) {
    body = MakeBatchError("interrupted", "the job was stopped");
  } else if (completion.reason == FinishReason::kSkipped) {
    body = MakeBatchError("context_length_exceeded", completion.error);
  } else if (completion.reason == FinishReason::kError) {
    body = MakeBatchError("invalid_request", completion.error);
  } else {
    const size_t prompt = row.prompt.ids.size();
    const size_t generated = completion.tokens.size();
    body = {{"id", absl::StrCat(row.prompt.chat ? "chatcmpl-" : "cmpl-", row.input.index)},
            {"object", row.prompt.chat ? "chat.completion" : "text_completion"},
            {"created", 0},  // no row depends on time
            {"model", ServedModelName(options.model)},
            {"choices", Json::array({MakeChoice(row, sample, completion, response, *tokenizer)})},
            {"usage",
             {{"prompt_tokens", prompt},
              {"completion_tokens", generated},
              {"total_tokens", prompt + generated}}}};
  }

  return FormatBatchPart(MakeBatchRow(row.input, std::move(body)), row.samples);
}

}  // namespace chorus
