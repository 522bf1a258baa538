// One choice of a response of OpenAI's API, whole or as the deltas of a stream. The same code
// writes both, so the deltas add up to the whole.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/output/json_row.h"
#include "data/output/openai_logprobs.h"
#include "text/reply/passages.h"
#include "text/tokenizer/response_stream.h"

namespace chorus {

class ChoiceWriter {
 public:
  // `form` outlives the writer.
  ChoiceWriter(const OpenAiForm& form, int index) : form_(form), index_(index), logprobs_(form) {}

  // The choice in a chunk. None if the piece has nothing to show yet.
  std::optional<std::string> Delta(const wire::Piece& piece);
  // The whole choice, or in a stream all that no delta has had.
  std::string Finish(const wire::Result& result);

 private:
  struct Gain;

  Gain Start(const wire::Piece& first);
  void AddSettledLogprobs(const wire::Piece& piece);
  JsonObjectText Write(const Gain& gain, const wire::Generation* ended);
  std::string MessageJson(const Gain& gain, const wire::Generation* ended) const;
  bool trims() const { return form_.trim && !form_.options.echo(); }

  const OpenAiForm& form_;
  const int index_;
  ChoiceLogprobs logprobs_;

  // What the pieces have brought.
  bool started_ = false;
  reply::Passages trimmed_{reply::Passages::Trim::kBoth};
  size_t shown_answer_bytes_ = 0;
  size_t reasoning_bytes_ = 0;
  std::vector<TokenId> tokens_;
  TokenScores scores_;
  std::optional<TokenTextStream> token_texts_;
  size_t listed_tokens_ = 0;  // how many `logprobs_` has had
};

// The members of vLLM's that are about the prompt, if the request asks for any. A completion has
// them in each choice, and a chat beside its choices.
void AddPromptMembers(const OpenAiForm& form, std::span<const TokenId> ids,
                      const wire::Scores& scores, JsonObjectText& object);

}  // namespace chorus
