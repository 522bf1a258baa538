#include "text/tokenizer/response_stream.h"

#include <algorithm>

namespace chorus {

ResponseStream::ResponseStream(const Tokenizer& tokenizer, std::span<const std::string> stop_words,
                               bool skip_special_tokens, bool inside)
    : tokenizer_(&tokenizer),
      stop_words_(stop_words),
      skip_special_tokens_(skip_special_tokens),
      decoded_(tokenizer.decoder(), inside) {}

std::string_view ResponseStream::Append(TokenId id) {
  if (const auto token = tokenizer_->TokenToDecode(id, skip_special_tokens_))
    decoded_.Append(*token);
  std::string_view piece = decoded_.settled_text().substr(given_bytes_);
  size_t held = 0;
  for (const std::string_view word : stop_words_) {
    for (size_t length = std::min(word.size() - 1, piece.size()); length > held; --length) {
      if (!piece.ends_with(word.substr(0, length))) continue;
      held = length;
      break;
    }
  }
  piece.remove_suffix(held);
  given_bytes_ += piece.size();
  return piece;
}

std::string_view ResponseStream::Rest(std::string_view whole) const {
  return whole.substr(std::min(given_bytes_, whole.size()));
}

}  // namespace chorus
