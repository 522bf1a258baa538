#include "text/reply/thinking_split.h"

#include <algorithm>

#include "util/utf8.h"

namespace chorus::reply {
namespace {

struct TagPlace {
  size_t begin = 0;
  size_t end = 0;
  std::span<const PlacedToken> tokens_after;
};

class TagFinder {
 public:
  TagFinder(std::string_view text, std::span<const PlacedToken> tokens, const Tokenizer* tokenizer)
      : text_(text), tokens_(tokens), tokenizer_(tokenizer) {}

  std::optional<TagPlace> AsToken(std::string_view tag) const {
    const std::optional<TokenId> id = TokenOf(tag);
    const auto found = std::ranges::find_if(
        tokens_, [&](const PlacedToken& token) { return token.id == id && !token.ends_reply; });
    if (found == tokens_.end()) return std::nullopt;
    return TagPlace{found->begin, found->end, {found + 1, tokens_.end()}};
  }

  // If the tags are tokens, the same tag spelled out in text is only a mention, and ends nothing.
  std::optional<TagPlace> End(std::string_view tag, bool started_as_text) const {
    const std::optional<TagPlace> token = AsToken(tag);
    if (token || (!started_as_text && TokenOf(tag))) return token;
    const size_t at = text_.find(tag);
    if (at == std::string_view::npos) return std::nullopt;
    const size_t end = at + tag.size();
    const auto after = std::ranges::lower_bound(tokens_, end, {}, &PlacedToken::begin);
    return TagPlace{at, end, {after, tokens_.end()}};
  }

 private:
  std::optional<TokenId> TokenOf(std::string_view tag) const {
    return tokenizer_ != nullptr ? tokenizer_->FindToken(tag) : std::nullopt;
  }

  std::string_view text_;
  std::span<const PlacedToken> tokens_;
  const Tokenizer* tokenizer_;
};

ThinkingSplit SplitAt(std::string_view text, size_t start, const std::optional<TagPlace>& end) {
  if (!end || end->begin < start) return {StripSpace(text.substr(start)), text.size()};
  return {StripSpace(text.substr(start, end->begin - start)),
          std::min(text.find_first_not_of(kSpaceBeforeAnswer, end->end), text.size()),
          end->tokens_after};
}

}  // namespace

std::optional<ThinkingStart> FindThinkingStart(std::string_view text,
                                               std::span<const PlacedToken> tokens,
                                               std::string_view prefix,
                                               const Tokenizer* tokenizer) {
  using enum ThinkingStart::Opener;
  const TagFinder find(text, tokens, tokenizer);
  const std::string_view stripped = StripSpace(text);
  const size_t first_word = stripped.empty() ? text.size() : stripped.data() - text.data();
  for (const ThinkingTags& tags : kThinkingTags) {
    if (const auto token = find.AsToken(tags.start); token && token->begin <= first_word)
      return ThinkingStart{tags, token->end, kToken};
    if (stripped.starts_with(tags.start))
      return ThinkingStart{tags, first_word + tags.start.size(), kText};
  }
  const auto opened = std::ranges::find(kThinkingTags, prefix, &ThinkingTags::start);
  if (opened == kThinkingTags.end()) return std::nullopt;
  return ThinkingStart{*opened, 0, kPrompt};
}

std::optional<ThinkingSplit> SplitThinking(const ReplyInput& input,
                                           std::span<const PlacedToken> tokens,
                                           const Tokenizer* tokenizer) {
  using enum ThinkingStart::Opener;
  const std::optional<ThinkingStart> start =
      FindThinkingStart(input.text, tokens, input.prefix, tokenizer);
  if (!start) return std::nullopt;
  const TagFinder find(input.text, tokens, tokenizer);
  std::optional<TagPlace> end = find.End(start->tags.end, start->opener == kText);
  // Older journals say only that the prompt opened some thinking, so any closing tag will do.
  for (const ThinkingTags& tags : kThinkingTags) {
    if (!end && start->opener == kPrompt) end = find.End(tags.end, /*started_as_text=*/false);
  }
  return SplitAt(input.text, start->begin, end);
}

}  // namespace chorus::reply
