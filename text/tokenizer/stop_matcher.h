// Watches the tokens of one sequence for the first stop word in its decoded text.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "text/token.h"
#include "text/tokenizer/decode_stream.h"
#include "text/tokenizer/thinking.h"
#include "text/tokenizer/tokenizer.h"

namespace chorus {

struct StopMatch {
  size_t offset;  // in bytes, into the decoded text
  size_t word;    // index into `words`

  bool operator==(const StopMatch&) const = default;
};

class StopMatcher {
 public:
  // `words` are non-empty UTF-8. They and `tokenizer` outlive the matcher. The switches are those
  // of Decode.
  StopMatcher(const Tokenizer& tokenizer, std::span<const std::string> words,
              bool skip_special_tokens, bool inside = false, Thinking thinking = Thinking::kNone);

  // Returns a match at the first token after which Decode of all the ids contains a word. The
  // earliest start wins, then the longer word. An incomplete last character matches nothing yet.
  // A word that is a skipped special token matches at that token.
  // In the thinking, only special tokens and words that hold one of its tags match.
  // The cost does not grow with the text. After a match, only further matches are reported.
  std::optional<StopMatch> Append(TokenId id);

 private:
  bool EndsThinking(const std::string& word) const;

  const Tokenizer* tokenizer_;
  std::span<const std::string> words_;
  bool skip_special_tokens_;
  tokenization::DecodeStream stream_;
  AnswerFinder answer_finder_;
};

}  // namespace chorus
