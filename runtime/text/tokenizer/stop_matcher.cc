#include "runtime/text/tokenizer/stop_matcher.h"

#include <algorithm>

namespace chorus {

StopMatcher::StopMatcher(const Tokenizer& tokenizer, std::span<const std::string> words,
                         bool skip_special_tokens, bool inside)
    : tokenizer_(&tokenizer),
      words_(words),
      skip_special_tokens_(skip_special_tokens),
      stream_(tokenizer.decoder(), inside) {}

std::optional<StopMatch> StopMatcher::Append(TokenId id) {
  if (words_.empty()) return std::nullopt;
  const auto token = tokenizer_->TokenToDecode(id, skip_special_tokens_);
  if (!token) {
    const auto word = std::ranges::find(
        words_, tokenizer_->TokenToDecode(id, /*skip_special_tokens=*/false).value_or(""));
    if (word == words_.end()) return std::nullopt;
    return StopMatch{stream_.text().size(), static_cast<size_t>(word - words_.begin())};
  }
  const size_t searched = stream_.Append(*token);
  std::optional<StopMatch> best;
  for (size_t index = 0; index < words_.size(); ++index) {
    const std::string& word = words_[index];
    // A new match ends in new text.
    const size_t offset = stream_.text().find(word, searched - std::min(searched, word.size() - 1));
    if (offset == std::string_view::npos) continue;
    if (!best || offset < best->offset ||
        (offset == best->offset && word.size() > words_[best->word].size())) {
      best = {offset, index};
    }
  }
  return best;
}

}  // namespace chorus
