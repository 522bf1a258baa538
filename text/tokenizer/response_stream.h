// Cuts a response into pieces of text as its tokens come, such that no piece is ever taken back.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "text/tokenizer/decode_stream.h"
#include "text/tokenizer/tokenizer.h"

namespace chorus {

class ResponseStream {
 public:
  // `stop_words` and `tokenizer` outlive the stream. The switches are those of Decode.
  ResponseStream(const Tokenizer& tokenizer, std::span<const std::string> stop_words,
                 bool skip_special_tokens, bool inside);

  // Takes any token but the response's last. Gives whole characters, or nothing, and holds back
  // what may turn out to be the start of a stop word. The piece lasts until the next call.
  std::string_view Append(TokenId id);
  // The part of the finished response that no piece has had.
  std::string_view Rest(std::string_view whole) const;

 private:
  const Tokenizer* tokenizer_;
  std::span<const std::string> stop_words_;
  bool skip_special_tokens_;
  tokenization::DecodeStream decoded_;
  size_t given_bytes_ = 0;
};

}  // namespace chorus
