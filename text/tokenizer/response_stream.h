// Decodes a response as its tokens come, such that no text is ever taken back.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/decode_stream.h"
#include "text/tokenizer/tokenizer.h"

namespace chorus {

class ResponseStream {
 public:
  // `stop_words` and `tokenizer` outlive the stream. The switches are those of Decode.
  ResponseStream(const Tokenizer& tokenizer, std::span<const std::string> stop_words,
                 bool skip_special_tokens, bool inside);

  // Takes any token but one that ends the response.
  void Append(TokenId id);

  // What the response is certain to start with: whole characters, without what may turn out to be
  // the start of a stop word.
  std::string_view text() const { return decoded().substr(0, certain_bytes_); }
  // With what is held back.
  std::string_view decoded() const { return decoded_.text(); }
  // Whether that has all of the tokens' bytes, and no later token can change it.
  bool is_settled() const { return decoded_.is_settled(); }

 private:
  const Tokenizer* tokenizer_;
  std::span<const std::string> stop_words_;
  bool skip_special_tokens_;
  tokenization::DecodeStream decoded_;
  size_t certain_bytes_ = 0;
};

// Tokenizer::DecodeEach, a token at a time.
class TokenTextStream {
 public:
  TokenTextStream(const Tokenizer& tokenizer, bool inside)
      : stream_(tokenizer, {}, /*skip_special_tokens=*/false, inside) {}

  // The texts of the next tokens, up to this one. None while a later token could change them.
  std::vector<std::string> Append(TokenId id);

 private:
  ResponseStream stream_;
  std::vector<size_t> starts_;  // of the tokens whose texts are still due
};

}  // namespace chorus
