#include "tasks/generate/piece_maker.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "tasks/results.h"
#include "util/utf8.h"

namespace chorus {
namespace {

ReplyInput StreamedInput(const PreparedRow& row) {
  const ReplyPlan& plan = row.reply;
  return {.keeps_special_tokens = row.settings->stop.keep_special_tokens,
          .continues_text = row.settings->stop.continues_text,
          .prefix = plan.prefix,
          .splits_reasoning = plan.splits_reasoning,
          .parses_calls = plan.parses_calls && plan.has_place_for_calls};
}

}  // namespace

PieceMaker::PieceMaker(const PreparedRow& row, const TaskTools& tools, const ResponseGuide* guide)
    : row_(row),
      tools_(tools),
      guide_(guide),
      reply_(row.reply.format, *tools.text.tokenizer, row.settings->stop.stop_words,
             StreamedInput(row)) {}

wire::Piece PieceMaker::Next(const Completion& so_far) {
  wire::Piece piece;
  const size_t position = tokens_++;
  if (position == 0) AddPrompt(so_far, piece);
  piece.add_tokens(so_far.tokens[position]);
  if (const auto& [logprobs, alternatives] = so_far.scores; position < logprobs.size()) {
    PackScores({&logprobs[position], 1},
               alternatives.empty() ? std::span(alternatives)
                                    : std::span(alternatives).subspan(position, 1),
               *piece.mutable_scores());
  }
  reply_.Append(so_far.tokens[position]);
  AddText(piece);
  return piece;
}

void PieceMaker::AddPrompt(const Completion& so_far, wire::Piece& piece) const {
  piece.set_prompt_tokens(std::ssize(row_.prompt.ids));
  piece.set_continues_text(row_.settings->stop.continues_text);
  if (row_.shows_prompt_ids()) SetIds(row_.prompt.ids, *piece.mutable_prompt_ids());
  if (const TokenScores& scores = so_far.prompt_scores; !scores.logprobs.empty())
    PackScores(scores.logprobs, scores.alternatives, *piece.mutable_prompt_scores());
  if (row_.options.echo()) piece.set_prompt_text(tools_.prompts.TextOf(row_.prompt));
}

void PieceMaker::AddText(wire::Piece& piece) {
  std::string_view answer = reply_.answer().substr(answer_bytes_);
  std::string_view reasoning = reply_.reasoning().substr(reasoning_bytes_);
  const CompiledConstraint* constraint = guide_ != nullptr ? guide_->constraint() : nullptr;
  // Such a response has its grammar's text as the answer if it reaches its end token, and else the
  // parser's. So only what both have is certain. See TakeGuidedAnswer.
  if (constraint != nullptr && constraint->grammar() != nullptr && !constraint->may_call()) {
    if (!guide_->has_thought() && !reasoning.empty()) return;
    std::string_view taken = guide_->answer_so_far();
    if (constraint->has_optional_space()) absl::ConsumePrefix(&taken, " ");
    taken.remove_prefix(std::min(answer_bytes_, taken.size()));
    size_t shared = std::ranges::mismatch(answer, taken).in1 - answer.begin();
    while (shared < answer.size() && IsContinuation(answer[shared])) --shared;
    answer = answer.substr(0, shared);
  }
  piece.set_answer(answer);
  piece.set_reasoning(reasoning);
  answer_bytes_ += answer.size();
  reasoning_bytes_ += reasoning.size();
}

}  // namespace chorus
