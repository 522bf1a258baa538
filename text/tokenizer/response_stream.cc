#include "text/tokenizer/response_stream.h"

#include <algorithm>
#include <utility>

namespace chorus {

ResponseStream::ResponseStream(const Tokenizer& tokenizer, std::span<const std::string> stop_words,
                               bool skip_special_tokens, bool inside)
    : tokenizer_(&tokenizer),
      stop_words_(stop_words),
      skip_special_tokens_(skip_special_tokens),
      decoded_(tokenizer.decoder(), inside) {}

void ResponseStream::Append(TokenId id) {
  if (const auto token = tokenizer_->TokenToDecode(id, skip_special_tokens_))
    decoded_.Append(*token);
  const std::string_view piece = decoded_.settled_text().substr(certain_bytes_);
  size_t held = 0;
  for (const std::string_view word : stop_words_) {
    for (size_t length = std::min(word.size() - 1, piece.size()); length > held; --length) {
      if (!piece.ends_with(word.substr(0, length))) continue;
      held = length;
      break;
    }
  }
  certain_bytes_ += piece.size() - held;
}

std::vector<std::string> TokenTextStream::Append(TokenId id) {
  starts_.push_back(stream_.decoded().size());
  stream_.Append(id);
  if (!stream_.is_settled()) return {};
  return tokenization::CutAtStarts(stream_.decoded(), std::exchange(starts_, {}));
}

}  // namespace chorus
