#include "launch/scoring/lookahead.h"

#include <algorithm>

#include "launch/generate/result_format.h"
#include "launch/output/json_row.h"
#include "launch/scoring/settings.h"
#include "util/status.h"

namespace chorus {
namespace {

// The first request finds the branches. Each that goes on then has a request of its own.
class LookaheadWork final : public ScoringWork {
 public:
  LookaheadWork(const RowTools& tools, int depth)
      : tools_(tools), depth_(depth), ends_(BranchEnds(tools.options, tools.config)) {}

  std::vector<Request> NextRequests(std::span<const Completion> done) override {
    if (done.empty()) {
      return {{.prompt = prompt.ids,
               .max_new_tokens = 1,
               .alternatives = AlternativesNeeded(tools_.options),
               .will_be_continued = depth_ > 1}};
    }
    std::vector<Request> requests;
    if (done.size() > 1) return requests;
    for (const ScoredToken first : Branches(done[0])) {
      if (!GoesOn(first.id)) continue;
      requests.push_back({.prompt = prompt.ids,
                          .max_new_tokens = depth_ - 1,
                          .alternatives = AlternativesShown(tools_.options),
                          .is_continuation = true});
      requests.back().prompt.push_back(first.id);
    }
    return requests;
  }

  std::string Format(std::span<const Completion> done) const override {
    const Completion nothing;
    size_t next = 1;
    return ListText(Branches(done[0]), [&](ScoredToken first) {
      return BranchText(first, done[0].scores.alternatives[0],
                        GoesOn(first.id) ? done[next++] : nothing);
    });
  }

 private:
  bool IsEnd(TokenId token) const { return std::ranges::count(ends_, token) > 0; }
  bool GoesOn(TokenId first) const { return depth_ > 1 && !IsEnd(first); }

  std::span<const ScoredToken> Branches(const Completion& first_step) const {
    const std::span<const ScoredToken> best = first_step.scores.alternatives[0];
    return best.first(std::min<size_t>(best.size(), tools_.options.scoring.branches));
  }

  std::string BranchText(ScoredToken first, std::vector<ScoredToken> rivals,
                         const Completion& rest) const {
    const Tokenizer& tokenizer = *tools_.text.tokenizer;
    std::vector<TokenId> ids = rest.tokens;
    ids.insert(ids.begin(), first.id);
    const std::span<const TokenId> shown =
        std::span(ids).first(ids.size() - (IsEnd(ids.back()) ? 1 : 0));
    JsonObjectText branch;
    branch.AddText("text", tokenizer.Decode(shown, !tools_.options.output.keep_special_tokens,
                                            /*inside=*/true));
    branch.AddRaw("token_ids", IdListText(ids));
    branch.AddRaw("logprobs", ListText(rest.scores.logprobs, FloatText, FloatText(first.logprob)));
    if (const size_t count = AlternativesShown(tools_.options); count > 0) {
      const auto text_of = [&](const std::vector<ScoredToken>& best) {
        return AlternativesText(best, tokenizer);
      };
      rivals.resize(std::min(rivals.size(), count));
      branch.AddRaw("top_logprobs", ListText(rest.scores.alternatives, text_of, text_of(rivals)));
    }
    return std::move(branch).Close();
  }

  const RowTools& tools_;
  int depth_;
  std::vector<TokenId> ends_;
};

}  // namespace

PreparedWork PrepareLookahead(const InputRow& row, const RowTools& tools) {
  const ScoringOptions& options = tools.options.scoring;
  ASSIGN_OR_RETURN(Prompt prompt, tools.prompts.Build(row));
  RETURN_IF_ERROR(CheckRoomAfter(prompt, tools));
  const auto length = static_cast<int>(prompt.ids.size());
  RETURN_IF_ERROR(CheckTokensOfRow(int64_t{length} * options.branches));
  auto work = std::make_unique<LookaheadWork>(
      tools, std::min(options.depth, tools.max_sequence_length - length));
  work->prompt = std::move(prompt);
  work->prompt_tokens = length;
  return work;
}

}  // namespace chorus
