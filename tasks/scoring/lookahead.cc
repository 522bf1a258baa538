#include "tasks/scoring/lookahead.h"

#include <algorithm>

#include "tasks/scoring/settings.h"
#include "util/status.h"

namespace chorus {
namespace {

// The first request finds the branches. Each branch that continues then gets its own request.
class LookaheadWork final : public ScoringWork {
 public:
  LookaheadWork(const TaskTools& tools, int depth)
      : tools_(tools), depth_(depth), ends_(BranchEnds(tools.options, tools.config)) {}

  std::vector<Request> NextRequests(std::span<const Completion> done) override {
    if (done.empty()) {
      return {{.prompt = prompt.ids,
               .max_new_tokens = 1,
               .alternatives = AlternativesNeeded(wire::kLookahead, tools_.options),
               .will_be_continued = depth_ > 1}};
    }
    std::vector<Request> requests;
    if (done.size() > 1) return requests;
    for (const ScoredToken first : Branches(done[0])) {
      if (!GoesOn(first.id)) continue;
      requests.push_back({.prompt = prompt.ids,
                          .max_new_tokens = depth_ - 1,
                          .alternatives = AlternativesShown(wire::kLookahead, tools_.options),
                          .is_continuation = true});
      requests.back().prompt.push_back(first.id);
    }
    return requests;
  }

  void SetAnswer(std::span<const Completion> done, wire::Result& result) const override {
    wire::Lookahead& answer = *result.mutable_lookahead();
    const Completion nothing;
    size_t next = 1;
    for (const ScoredToken first : Branches(done[0])) {
      SetBranch(first, done[0].scores.alternatives[0], GoesOn(first.id) ? done[next++] : nothing,
                *answer.add_branches());
    }
  }

 private:
  bool IsEnd(TokenId token) const { return std::ranges::count(ends_, token) > 0; }
  bool GoesOn(TokenId first) const { return depth_ > 1 && !IsEnd(first); }

  std::span<const ScoredToken> Branches(const Completion& first_step) const {
    const std::span<const ScoredToken> best = first_step.scores.alternatives[0];
    return best.first(std::min<size_t>(best.size(), tools_.options.scoring.branches));
  }

  // `rivals` are the likeliest tokens at the position of `first`.
  void SetBranch(ScoredToken first, std::vector<ScoredToken> rivals, const Completion& rest,
                 wire::Lookahead::Branch& branch) const {
    std::vector<TokenId> ids = rest.tokens;
    ids.insert(ids.begin(), first.id);
    const std::span<const TokenId> shown =
        std::span(ids).first(ids.size() - (IsEnd(ids.back()) ? 1 : 0));
    branch.set_text(tools_.text.tokenizer->Decode(
        shown, !tools_.options.response.keep_special_tokens, /*inside=*/true));
    SetIds(ids, *branch.mutable_tokens());
    const size_t listed = AlternativesShown(wire::kLookahead, tools_.options);
    rivals.resize(std::min(rivals.size(), listed));
    PackScores({&first.logprob, 1}, {&rivals, listed > 0 ? 1U : 0U}, *branch.mutable_scores());
    PackScores(rest.scores.logprobs, rest.scores.alternatives, *branch.mutable_scores());
  }

  const TaskTools& tools_;
  int depth_;
  std::vector<TokenId> ends_;
};

}  // namespace

PreparedWork PrepareLookahead(const Row& row, const TaskTools& tools) {
  const ScoringOptions& options = tools.options.scoring;
  ASSIGN_OR_RETURN(Prompt prompt, tools.prompts.Build(row));
  RETURN_IF_ERROR(CheckRoomAfter(prompt, tools));
  const auto length = static_cast<int>(prompt.ids.size());
  RETURN_IF_ERROR(CheckTokensOfRow(int64_t{length} * options.branches));
  auto work = std::make_unique<LookaheadWork>(
      tools, std::min(options.depth, tools.max_sequence_length - length));
  work->prompt = std::move(prompt);
  work->prompt_tokens = length;
  work->shows_prompt_ids = true;
  return work;
}

}  // namespace chorus
