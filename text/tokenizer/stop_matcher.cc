#include "text/tokenizer/stop_matcher.h"

#include <algorithm>

#include "absl/strings/match.h"

namespace chorus {

StopMatcher::StopMatcher(const Tokenizer& tokenizer, std::span<const std::string> words,
                         bool skip_special_tokens, bool inside, Thinking thinking)
    : tokenizer_(&tokenizer),
      words_(words),
      skip_special_tokens_(skip_special_tokens),
      stream_(tokenizer.decoder(), inside),
      answer_finder_(tokenizer, thinking) {}

bool StopMatcher::EndsThinking(const std::string& word) const {
  const std::optional<TokenId> token = tokenizer_->FindToken(word);
  return (token && tokenizer_->IsSpecial(*token)) ||
         std::ranges::any_of(kThinkingTags, [&](const ThinkingTags& tags) {
           return absl::StrContains(word, tags.start) || absl::StrContains(word, tags.end);
         });
}

std::optional<StopMatch> StopMatcher::Append(TokenId id) {
  if (words_.empty()) return std::nullopt;
  const auto token = tokenizer_->TokenToDecode(id, skip_special_tokens_);
  const size_t searched = token ? stream_.Append(*token) : stream_.text().size();
  answer_finder_.Append(id, stream_.text(), searched);
  if (!token) {
    const auto word = std::ranges::find(
        words_, tokenizer_->TokenToDecode(id, /*skip_special_tokens=*/false).value_or(""));
    if (word == words_.end()) return std::nullopt;
    return StopMatch{stream_.text().size(), static_cast<size_t>(word - words_.begin())};
  }
  const size_t answer = answer_finder_.answer().value_or(std::string_view::npos);
  std::optional<StopMatch> best;
  for (size_t index = 0; index < words_.size(); ++index) {
    const std::string& word = words_[index];
    // Search only where a match could end in the new text.
    size_t offset = stream_.text().find(word, searched - std::min(searched, word.size() - 1));
    if (offset < answer && !EndsThinking(word)) offset = stream_.text().find(word, answer);
    if (offset == std::string_view::npos) continue;
    if (!best || offset < best->offset ||
        (offset == best->offset && word.size() > words_[best->word].size())) {
      best = {offset, index};
    }
  }
  return best;
}

}  // namespace chorus
