// Log-probabilities in the forms of OpenAI's API and of vLLM. They are written as text, since an
// evaluation asks for thousands of them in each response.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/engine/completion.h"
#include "tasks.pb.h"
#include "text/tokenizer/tokenizer.h"

namespace chorus {

// What decides how the choices of a request are written. The references outlive it.
struct OpenAiForm {
  bool chat;
  const wire::RequestOptions& options;
  bool trim;
  const Tokenizer& tokenizer;
};

// The `logprobs` of one choice, which a stream takes in parts.
class ChoiceLogprobs {
 public:
  explicit ChoiceLogprobs(const OpenAiForm& form) : form_(form) {}

  // For an echo, before any other token. `ids` encode `text`, and `scores` start at the second.
  void AddPrompt(std::span<const TokenId> ids, std::string_view text, const TokenScores& scores);
  // `text` is what the token adds to the response, and `position` is its place there and in
  // `scores`.
  void Add(TokenId id, std::string_view text, const TokenScores& scores, size_t position);

  // Whether no token was added since the last Take.
  bool empty() const { return tokens_.empty(); }
  // The JSON object for the tokens that were added since the last call.
  std::string Take();

 private:
  struct Token {
    TokenId id;
    std::string_view text;
    std::optional<float> logprob;  // none for the first of a prompt
    std::span<const ScoredToken> alternatives;
  };

  std::string NameOf(TokenId id, const Token& own) const;
  void AddToChat(const Token& token, bool is_first);
  void AddToCompletion(const Token& token);

  const OpenAiForm& form_;
  // The items of the lists. A chat has only the first.
  std::string tokens_;
  std::string logprobs_;
  std::string alternatives_;
  std::string offsets_;
  int64_t offset_ = 0;  // in code points, as Python counts
};

// vLLM's `prompt_logprobs`: for each token, a map from ids to their log-probabilities and ranks.
std::string PromptLogprobsJson(const OpenAiForm& form, std::span<const TokenId> ids,
                               const TokenScores& scores);

}  // namespace chorus
