#include "tasks/scoring/continuation.h"

#include <algorithm>

#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// What Python's str.rstrip gives.
std::string_view WithoutLastSpaces(std::string_view text) {
  const std::string_view core = StripSpace(text);
  return core.empty() ? core : text.substr(0, core.data() - text.data() + core.size());
}

}  // namespace

absl::StatusOr<ScoredSequence> ScoreContext::Whole() const {
  ScoredSequence sequence{.ids = prompt_.ids, .text = tools_.prompts.TextOf(prompt_)};
  if (plain()) {
    ASSIGN_OR_RETURN(sequence.ids,
                     tools_.text.tokenizer->Encode(sequence.text, /*add_special_tokens=*/false));
  }
  if (sequence.ids.empty()) return Invalid("the prompt is empty");
  const bool has_bos = prompt_.chat ? tools_.text.begin_token.has_value()
                                    : !tools_.text.tokenizer->special_prefix().empty();
  RETURN_IF_ERROR(AddStart(sequence, /*unless_it_has_one=*/has_bos));
  return sequence;
}

absl::StatusOr<ScoredSequence> ScoreContext::Continue(const std::string& continuation) {
  if (continuation.empty()) return Invalid("the continuation is empty");
  const bool has_text = plain() && !prompt_.text.value_or("").empty();
  ASSIGN_OR_RETURN(ScoredSequence sequence,
                   has_text ? JoinAsText(continuation) : JoinAsIds(continuation));
  if (sequence.first_scored == sequence.ids.size()) return Invalid("the continuation has no token");
  if (sequence.first_scored == 0) RETURN_IF_ERROR(AddStart(sequence, /*unless_it_has_one=*/true));
  return sequence;
}

absl::StatusOr<ScoredSequence> ScoreContext::ContinueByIds(std::span<const TokenId> ids) const {
  if (ids.empty()) return Invalid("the continuation is empty");
  const size_t context = prompt_.ids.size();
  ScoredSequence sequence{
      prompt_.ids, context, context,
      tools_.text.tokenizer->Decode(ids, /*skip_special_tokens=*/false, /*inside=*/true)};
  sequence.ids.insert(sequence.ids.end(), ids.begin(), ids.end());
  if (context == 0) RETURN_IF_ERROR(AddStart(sequence, /*unless_it_has_one=*/false));
  return sequence;
}

absl::StatusOr<std::vector<ScoredSequence>> ScoreContext::FromSharedTokens(
    std::span<const ScoredSequence> choices) const {
  // If any choice needed BOS because its first token spans the join, the others need BOS too.
  const auto by_start = std::ranges::max_element(choices, {}, &ScoredSequence::first_of_text);
  std::vector<ScoredSequence> all;
  for (const ScoredSequence& choice : choices) {
    ScoredSequence& copy = all.emplace_back(choice.ids, choice.first_scored);
    if (choice.first_of_text < by_start->first_of_text)
      RETURN_IF_ERROR(AddStart(copy, /*unless_it_has_one=*/true));
  }
  const size_t shared = std::ranges::min(all, {}, &ScoredSequence::first_scored).first_scored;
  for (ScoredSequence& sequence : all) sequence.first_scored = shared;
  return all;
}

absl::StatusOr<ScoredSequence> ScoreContext::JoinAsText(const std::string& continuation) {
  const std::string context = tools_.prompts.TextOf(prompt_);
  // Add BOS by hand, as the tokenizer might also append EOS.
  const std::span<const TokenId> start = tools_.prompts.StartOf(context);
  const auto encode = [&](std::string_view text) {
    auto ids = tools_.text.tokenizer->Encode(text, /*add_special_tokens=*/false);
    if (ids.ok()) ids->insert(ids->begin(), start.begin(), start.end());
    return ids;
  };
  if (!stripped_ids_) {
    ASSIGN_OR_RETURN(stripped_ids_, encode(WithoutLastSpaces(context)));
  }
  ScoredSequence sequence{.first_of_text = start.size(), .text = context + continuation};
  ASSIGN_OR_RETURN(sequence.ids, encode(sequence.text));
  // Scoring starts at the first difference, which includes a token that spans the join.
  sequence.first_scored =
      std::ranges::mismatch(sequence.ids, *stripped_ids_).in1 - sequence.ids.begin();
  return sequence;
}

absl::StatusOr<ScoredSequence> ScoreContext::JoinAsIds(const std::string& continuation) {
  const auto encode = [&](std::string_view text) {
    return tools_.text.tokenizer->Encode(text, /*add_special_tokens=*/false);
  };
  // Encode with the context: alone, the continuation might get the tokenizer's leading space.
  const std::string context = tools_.prompts.TextOf(prompt_);
  if (!text_ids_) {
    ASSIGN_OR_RETURN(text_ids_, encode(context));
  }
  ASSIGN_OR_RETURN(std::vector<TokenId> more, encode(context + continuation));
  if (const auto [left, first] = std::ranges::mismatch(*text_ids_, more);
      left == text_ids_->end()) {
    more.erase(more.begin(), first);
  } else {  // a token spans the join, but the prompt's ids must not change
    ASSIGN_OR_RETURN(more, encode(continuation));
  }
  ScoredSequence sequence{prompt_.ids, prompt_.ids.size(), prompt_.ids.size(), continuation};
  sequence.ids.insert(sequence.ids.end(), more.begin(), more.end());
  return sequence;
}

absl::Status ScoreContext::AddStart(ScoredSequence& sequence, bool unless_it_has_one) const {
  std::optional<TokenId> start =
      tools_.text.begin_token ? tools_.text.begin_token : tools_.text.end_token;
  if (!start && !tools_.config.end_tokens.empty()) start = tools_.config.end_tokens[0];
  if (!start)
    return Invalid(
        "the model has neither BOS nor EOS to put before the first token; give a prompt and a "
        "continuation");
  if (!unless_it_has_one || sequence.ids[0] != *start || sequence.ids.size() == 1) {
    sequence.ids.insert(sequence.ids.begin(), *start);
    ++sequence.first_of_text;
  }
  sequence.first_scored = 1;
  return absl::OkStatus();
}

}  // namespace chorus
