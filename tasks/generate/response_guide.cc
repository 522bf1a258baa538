#include "tasks/generate/response_guide.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

constexpr int kMostLineBreaks = 2;

// The tokens that `text` has after `context`. None if one token spans both.
std::vector<TokenId> TokensAfter(std::string_view context, std::string_view text,
                                 const Tokenizer& tokenizer) {
  const std::string joined = absl::StrCat(context, text);
  if (FindInvalidUtf8(joined) != std::string::npos) return {};
  std::vector<TokenId> ids =
      tokenizer.Encode(joined, /*add_special_tokens=*/false).value_or(std::vector<TokenId>());
  auto first = ids.end();
  for (std::string_view left = text; !left.empty();) {
    if (first == ids.begin()) return {};
    const std::string bytes = tokenizer.TokenBytes(*--first);
    if (!left.ends_with(bytes)) return {};
    left.remove_suffix(bytes.size());
  }
  return {first, ids.end()};
}

// As in the middle of a text, where a tokenizer adds no space of its own.
std::vector<TokenId> TokensInside(std::string_view text, const Tokenizer& tokenizer) {
  for (const std::string_view context : {"", "\n", "0"}) {
    std::vector<TokenId> ids = TokensAfter(context, text, tokenizer);
    if (!ids.empty()) return ids;
  }
  return {};
}

void SetAllowed(std::span<MaskWord> mask, TokenId token, bool allowed) {
  const MaskWord bit = MaskWord{1} << (token % kMaskWordBits);
  MaskWord& word = mask[token / kMaskWordBits];
  word = allowed ? word | bit : word & ~bit;
}

}  // namespace

ResponseGuide::ResponseGuide(const Tokenizer& tokenizer, int vocab_size, GuideRules rules,
                             std::shared_ptr<const FutureConstraint> constraint)
    : tokenizer_(tokenizer),
      vocab_size_(vocab_size),
      rules_(std::move(rules)),
      constraint_(std::move(constraint)),
      state_{Phase::kAnswer} {}

std::optional<absl::Status> ResponseGuide::Prepare(std::chrono::milliseconds patience) {
  if (constraint_ == nullptr) return absl::OkStatus();
  if (constraint_->wait_for(patience) != std::future_status::ready) return std::nullopt;
  const absl::StatusOr<CompiledConstraint>& compiled = constraint_->get();
  if (compiled.ok()) compiled_ = &*compiled;
  return compiled.status();
}

void ResponseGuide::Start() {
  started_ = true;
  if (compiled_ != nullptr && compiled_->grammar() != nullptr)
    matcher_.emplace(compiled_->grammar());
  const auto tokens_of = [&](std::string_view text) {
    if (text.empty()) return std::vector<TokenId>();
    const std::optional<TokenId> whole = tokenizer_.FindToken(text);
    std::vector<TokenId> ids = whole ? std::vector{*whole} : TokensInside(text, tokenizer_);
    // A tokenizer may have tokens that the model lacks.
    if (std::ranges::any_of(ids, [&](TokenId id) { return id >= vocab_size_; })) ids.clear();
    return ids;
  };
  if (rules_.thinking == Thinking::kNone) {
    header_ = tokens_of(rules_.headers.answer);
    return Enter(header_.empty() ? Phase::kAnswer : Phase::kHeader);
  }
  header_ = tokens_of(absl::StrCat(rules_.headers.next, rules_.headers.answer));
  opening_ = tokens_of(rules_.tags.start);
  closing_ = tokens_of(rules_.tags.end);
  for (const char* text : {"\n", "\n\n"})
    std::ranges::copy(tokens_of(text), std::back_inserter(line_breaks_));
  Enter(rules_.thinking == Thinking::kOpen ? Phase::kThinking : Phase::kStart);
}

void ResponseGuide::CatchUp(std::span<const TokenId> generated) {
  if (!started_) Start();
  while (followed_ < generated.size()) Append(generated[followed_++]);
}

void ResponseGuide::Enter(Phase phase) {
  state_.phase = phase;
  state_.count = 0;
  state_.recent.clear();
  if (phase == Phase::kOpening && opening_.size() == 1) return Enter(Phase::kThinking);
  if (phase == Phase::kThinking && rules_.thinking_budget == 0) return Enter(Phase::kClosing);
  if (phase == Phase::kClosing && closing_.empty()) Enter(Phase::kLost);
}

void ResponseGuide::EndThinking() {
  const bool is_steered = matcher_ || state_.phase == Phase::kClosing;
  Enter(is_steered && !header_.empty() ? Phase::kHeader : Phase::kBeforeAnswer);
}

void ResponseGuide::Append(TokenId token) {
  switch (state_.phase) {
    case Phase::kStart:
      return AppendAtStart(token);
    case Phase::kOpening:
    case Phase::kClosing:
    case Phase::kHeader:
      ++state_.count;
      if (!RestOfTag().empty()) return;
      if (state_.phase == Phase::kClosing) return EndThinking();
      return Enter(state_.phase == Phase::kOpening ? Phase::kThinking : Phase::kAnswer);
    case Phase::kThinking:
      return AppendThought(token);
    case Phase::kBeforeAnswer:
      if (std::ranges::count(line_breaks_, token) > 0) {
        if (++state_.count == kMostLineBreaks) Enter(Phase::kAnswer);
        return;
      }
      [[fallthrough]];
    case Phase::kAnswer:
      state_.phase = AppendToAnswer(token) ? Phase::kAnswer : Phase::kLost;
      return;
    case Phase::kLost:
      return;
  }
}

void ResponseGuide::AppendAtStart(TokenId token) {
  const bool begins_tag = !opening_.empty() && token == opening_[0];
  if (begins_tag && opening_.size() == 1) return Enter(Phase::kThinking);
  if (must_think()) return Enter(Phase::kOpening);
  // Under a grammar, a token that begins both the tag and an answer begins the answer.
  if (matcher_) {
    return Enter(AppendToAnswer(token) ? Phase::kAnswer
                 : begins_tag          ? Phase::kOpening
                                       : Phase::kLost);
  }
  state_.recent += tokenizer_.TokenBytes(token);
  absl::StripLeadingAsciiWhitespace(&state_.recent);
  if (state_.recent.starts_with(rules_.tags.start)) {
    state_.spelled_out = true;
    Enter(Phase::kThinking);
  } else if (!rules_.tags.start.starts_with(state_.recent)) {
    Enter(Phase::kAnswer);
  }
}

void ResponseGuide::AppendThought(TokenId token) {
  const std::string_view tag = rules_.tags.end;
  if (closing_.size() == 1 && token == closing_[0]) return EndThinking();
  state_.has_thought = state_.has_thought || (!tokenizer_.IsSpecial(token) &&
                                              !StripSpace(tokenizer_.TokenText(token)).empty());
  // A model that has a token for the tag may spell it out only to talk about it.
  if (closing_.size() != 1 || state_.spelled_out) {
    std::string& recent = state_.recent += tokenizer_.TokenBytes(token);
    if (const size_t at = recent.find(tag); at != std::string::npos) {
      // The tag's last token may go on into the answer.
      const size_t answer = recent.find_first_not_of(kSpaceBeforeAnswer, at + tag.size());
      if (answer == std::string::npos || !matcher_) return EndThinking();
      const std::string_view text = std::string_view(recent).substr(answer);
      const bool accepted = matcher_->AcceptText(text);
      if (accepted) NoteAccepted(text);
      return Enter(accepted ? Phase::kAnswer : Phase::kLost);
    }
    recent.erase(0, recent.size() - std::min(recent.size(), tag.size() - 1));
  }
  if (++state_.count == rules_.thinking_budget) Enter(Phase::kClosing);
}

bool ResponseGuide::AppendToAnswer(TokenId token) {
  if (!matcher_) return true;
  if (!matcher_->Accept(token)) return false;
  NoteAccepted(tokenizer_.TokenBytes(token));
  return true;
}

void ResponseGuide::NoteAccepted(std::string_view text) {
  ++state_.matcher_steps;
  answer_.replace(state_.answer_bytes, std::string::npos, text);
  state_.answer_bytes = answer_.size();
}

std::span<const TokenId> ResponseGuide::RestOfTag() const {
  if (state_.phase == Phase::kStart && must_think()) return opening_;
  if (state_.phase == Phase::kHeader) return std::span(header_).subspan(state_.count);
  if (state_.phase == Phase::kOpening) return std::span(opening_).subspan(1 + state_.count);
  if (state_.phase == Phase::kClosing) return std::span(closing_).subspan(state_.count);
  return {};
}

void ResponseGuide::SetEndTokens(std::span<MaskWord> mask, bool allowed) const {
  for (const TokenId token : rules_.end_tokens) SetAllowed(mask, token, allowed);
}

bool ResponseGuide::Fill(std::span<MaskWord> mask) {
  const Phase phase = state_.phase;
  if (const std::span<const TokenId> tag = RestOfTag(); !tag.empty()) {
    std::ranges::fill(mask, 0);
    SetAllowed(mask, tag[0], true);
    return true;
  }
  if (!matcher_) return false;
  if (phase == Phase::kThinking) {
    // To end here would leave no answer.
    std::ranges::fill(mask, ~MaskWord{0});
    SetEndTokens(mask, false);
    return true;
  }
  if (phase == Phase::kLost) {
    std::ranges::fill(mask, 0);
  } else {
    may_have_given_up_ |= !matcher_->FillMask(mask);
    SetEndTokens(mask, matcher_->IsComplete());
  }
  if (phase == Phase::kStart && !opening_.empty()) SetAllowed(mask, opening_[0], true);
  if (phase == Phase::kBeforeAnswer) {
    for (const TokenId token : line_breaks_) SetAllowed(mask, token, true);
  }
  // If the vocabulary cannot go on, the row ends, and then fails its check.
  if (std::ranges::all_of(mask, [](MaskWord word) { return word == 0; })) SetEndTokens(mask, true);
  return true;
}

void ResponseGuide::MakeMasks(std::span<const TokenId> generated, std::span<const TokenId> draft,
                              std::span<MaskWord> scratch, TakeMask take) {
  CatchUp(generated);
  const State before = state_;
  for (size_t drafted = 0;; Append(draft[drafted++])) {
    take(drafted, Fill(scratch) ? scratch : std::span<MaskWord>());
    if (drafted == draft.size()) break;
  }
  if (const int steps = state_.matcher_steps - before.matcher_steps; steps > 0)
    matcher_->Rollback(steps);
  state_ = before;
}

absl::StatusOr<std::string> ResponseGuide::FinishedAnswer(std::span<const TokenId> generated) {
  CatchUp(generated);
  std::vector<MaskWord> mask(may_have_given_up_ ? MaskWordsFor(vocab_size_) : 0);
  if (may_have_given_up_ && !matcher_->FillMask(mask))
    return Invalid("the constraint is too ambiguous: it can read the response in too many ways");
  if (state_.phase == Phase::kLost || !matcher_->IsComplete())
    return Invalid("the model has no token with which to go on as its constraint demands");
  return answer_.substr(0, state_.answer_bytes);
}

std::vector<TokenId> ResponseGuide::ForcedTokens(std::span<const TokenId> generated) {
  CatchUp(generated);
  if (const std::span<const TokenId> tag = RestOfTag(); !tag.empty())
    return {tag.begin(), tag.end()};
  if (!matcher_ || state_.phase != Phase::kAnswer || generated.empty()) return {};
  std::string text = matcher_->ForcedText();
  // A last space belongs to the token after it, which is not forced.
  if (text.ends_with(' ')) text.pop_back();
  if (text.empty()) return {};
  std::vector<TokenId> ids = TokensAfter(tokenizer_.TokenBytes(generated.back()), text, tokenizer_);
  if (ids.empty()) ids = TokensInside(text, tokenizer_);
  ids.erase(std::ranges::find_if(ids, [&](TokenId id) { return id >= vocab_size_; }), ids.end());
  return ids;
}

}  // namespace chorus
