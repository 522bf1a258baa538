#include "text/reply/reply_stream.h"

#include <optional>
#include <vector>

#include "text/reply/region_stream.h"
#include "text/reply/thinking_stream.h"
#include "util/utf8.h"

namespace chorus {

// Follows the steps of ReplyFormat::Parse.
class ReplyStream::Parser {
 public:
  Parser(const ReplyFormat& format, const Tokenizer& tokenizer, const ReplyInput& input)
      : tokenizer_(tokenizer),
        controls_(format.controls()),
        template_(format.TemplateFor(input)),
        input_(input),
        thinking_(tokenizer, input.prefix) {}

  // `stream` has just had `id`.
  void Append(TokenId id, const ResponseStream& stream) {
    ids_.push_back(id);
    if (controls_.Places(id)) lost_ = lost_ || !Place(id, stream);
    // Without a template, the tokens no longer matter once the answer has begun.
    if (lost_ && (template_ != nullptr || !thinking_.answers())) return;

    // A stop word may yet cut a token in two, which makes plain text of its first part.
    std::string_view text = stream.text();
    while (whole_tokens_ < placed_.size() && placed_[whole_tokens_].end <= text.size())
      ++whole_tokens_;
    if (whole_tokens_ < placed_.size()) text = text.substr(0, placed_[whole_tokens_].begin);
    const auto tokens = std::span<const reply::PlacedToken>(placed_).first(whole_tokens_);

    if (!thinking_.answers()) ReadThinking(text, tokens);
    if (thinking_.answers()) ReadAnswer(text, tokens.subspan(thinking_.first_answer_token()));
  }

  std::string_view answer() const { return answer_; }
  std::string_view reasoning() const { return reasoning_.text(); }

 private:
  // As ControlTokens::Place will. False if that depends on later tokens, as it does inside a
  // character.
  bool Place(TokenId id, const ResponseStream& stream) {
    const std::string_view decoded = stream.decoded();
    const bool skipped = !input_.keeps_special_tokens && tokenizer_.IsSpecial(id);
    const std::string shown = skipped ? "" : controls_.Spelling(id);
    if (!stream.is_settled() || !decoded.ends_with(shown)) return false;
    placed_.push_back({id, decoded.size() - shown.size(), decoded.size()});
    return true;
  }

  // The part of `text` from `begin` to `end` that has not been taken yet.
  std::string_view Take(std::string_view text, size_t begin, size_t end) {
    begin = std::max(begin, taken_);
    taken_ = std::max(begin, end);
    return text.substr(begin, taken_ - begin);
  }

  void ReadThinking(std::string_view text, std::span<const reply::PlacedToken> tokens) {
    thinking_.Read(text, tokens);
    if (input_.splits_reasoning) {
      reasoning_.Append(Take(text, thinking_.thought_begin(), thinking_.thought_end()));
    } else {
      answer_ += Take(text, 0, thinking_.before_answer());
    }
  }

  void ReadAnswer(std::string_view text, std::span<const reply::PlacedToken> tokens) {
    if (template_ == nullptr) {
      answer_ += Take(text, thinking_.before_answer(), text.size());
      return;
    }
    if (!sorted_ || !regions_) {
      regions_.emplace(*template_, controls_,
                       thinking_.has_thinking() ? "" : RepairUtf8(input_.prefix),
                       thinking_.before_answer(), sorted_.emplace(*template_, input_, reasoning_));
    }
    regions_->Read({.tokens = ids_, .text = text}, tokens);
    const std::string_view sorted = sorted_->answer();
    answer_ += sorted.substr(sorted_bytes_);
    sorted_bytes_ = sorted.size();
  }

  const Tokenizer& tokenizer_;
  const reply::ControlTokens& controls_;
  const reply::ResponseTemplate* template_;  // null if only the thinking is split off
  const ReplyInput input_;

  std::vector<TokenId> ids_;
  std::vector<reply::PlacedToken> placed_;
  size_t whole_tokens_ = 0;  // of those, how many the certain text has
  bool lost_ = false;        // a token could not be placed

  std::string answer_;
  reply::Passages reasoning_{reply::Passages::Trim::kBoth, "\n\n"};
  size_t taken_ = 0;  // in the text
  reply::ThinkingStream thinking_;
  std::optional<reply::SortedText> sorted_;
  std::optional<reply::RegionStream> regions_;
  size_t sorted_bytes_ = 0;  // that `answer_` has
};

ReplyStream::ReplyStream(const ReplyFormat* format, const Tokenizer& tokenizer,
                         std::span<const std::string> stop_words, const ReplyInput& input)
    : text_(tokenizer, stop_words, !input.keeps_special_tokens, input.continues_text) {
  if (format != nullptr && (input.splits_reasoning || format->TemplateFor(input) != nullptr))
    parser_ = std::make_unique<Parser>(*format, tokenizer, input);
}

ReplyStream::~ReplyStream() = default;

void ReplyStream::Append(TokenId id) {
  text_.Append(id);
  if (parser_ != nullptr) parser_->Append(id, text_);
}

std::string_view ReplyStream::answer() const {
  return parser_ != nullptr ? parser_->answer() : text_.text();
}

std::string_view ReplyStream::reasoning() const {
  return parser_ != nullptr ? parser_->reasoning() : "";
}

}  // namespace chorus
