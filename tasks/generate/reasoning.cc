#include "tasks/generate/reasoning.h"

#include <algorithm>

#include "text/tokenizer/thinking.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// A tag's byte range in the response's text. It is empty for a special token that was skipped.
struct TagPlace {
  size_t begin = 0;
  size_t end = 0;
};

class TagFinder {
 public:
  TagFinder(const Completion& completion, const Tokenizer* tokenizer, const StopRules& decoding)
      : completion_(completion), tokenizer_(tokenizer), decoding_(decoding) {}

  bool IsToken(std::string_view tag) const {
    return tokenizer_ != nullptr && tokenizer_->FindToken(tag);
  }

  std::optional<TagPlace> AsToken(std::string_view tag) const {
    if (!IsToken(tag)) return std::nullopt;
    const std::span<const TokenId> tokens = completion_.tokens;
    const size_t at = std::ranges::find(tokens, *tokenizer_->FindToken(tag)) - tokens.begin();
    if (at == tokens.size()) return std::nullopt;
    const TagPlace place{TextSize(tokens.first(at)), TextSize(tokens.first(at + 1))};
    return place.end <= completion_.text.size() ? std::optional(place) : std::nullopt;
  }

  std::optional<TagPlace> AsText(std::string_view tag) const {
    const size_t at = completion_.text.find(tag);
    return at == std::string::npos ? std::nullopt : std::optional(TagPlace{at, at + tag.size()});
  }

  bool ComesFirst(const std::optional<TagPlace>& place) const {
    return place && StripSpace(std::string_view(completion_.text).substr(0, place->begin)).empty();
  }

 private:
  size_t TextSize(std::span<const TokenId> tokens) const {
    return tokenizer_->Decode(tokens, !decoding_.keep_special_tokens, decoding_.continues_text)
        .size();
  }

  const Completion& completion_;
  const Tokenizer* tokenizer_;
  const StopRules& decoding_;
};

Response Split(std::string_view text, size_t start, std::optional<TagPlace> end) {
  if (!end || end->begin < start) return {.reasoning = std::string(StripSpace(text.substr(start)))};
  const size_t answer = std::min(text.find_first_not_of(kSpaceBeforeAnswer, end->end), text.size());
  return {std::string(text.substr(answer)),
          std::string(StripSpace(text.substr(start, end->begin - start)))};
}

}  // namespace

std::string_view OpenThinkingEnd(std::string_view prompt, bool continued) {
  for (const auto& [start, end] : kThinkingTags) {
    const size_t at = prompt.rfind(start);
    const bool open = at != std::string_view::npos && prompt.find(end, at) == std::string::npos;
    if (open && (continued || StripSpace(prompt).ends_with(start))) return end;
  }
  return "";
}

Response SplitReasoning(const Completion& completion, bool opened, const Tokenizer* tokenizer,
                        const StopRules& decoding) {
  const TagFinder find(completion, tokenizer, decoding);
  // If the tags are tokens, the same tag spelled out in text is only a mention, and ends nothing.
  const auto end_of = [&](std::string_view tag, bool started_by_token) {
    const std::optional<TagPlace> token = find.AsToken(tag);
    return token || (started_by_token && find.IsToken(tag)) ? token : find.AsText(tag);
  };
  for (const auto& [start, end] : kThinkingTags) {
    if (const auto token = find.AsToken(start); find.ComesFirst(token))
      return Split(completion.text, token->end, end_of(end, /*started_by_token=*/true));
    if (const auto text = find.AsText(start); find.ComesFirst(text))
      return Split(completion.text, text->end, end_of(end, /*started_by_token=*/false));
  }
  if (!opened) return {completion.text};
  for (const ThinkingTags& tags : kThinkingTags) {
    if (const auto end = end_of(tags.end, /*started_by_token=*/true))
      return Split(completion.text, 0, end);
  }
  return Split(completion.text, 0, std::nullopt);
}

}  // namespace chorus
