// Guides a response through its thinking, which may have a budget, and then through its grammar.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/engine/guide.h"
#include "tasks/generate/constraint_cache.h"
#include "text/grammar/matcher.h"
#include "text/reply/reply.h"
#include "text/tokenizer/thinking.h"

namespace chorus {

// The same for all samples of a row.
struct GuideRules {
  Thinking thinking = Thinking::kNone;
  ThinkingTags tags;
  std::optional<int> thinking_budget;
  std::vector<TokenId> end_tokens;
  // What is forced before the answer, under a grammar or once the budget is spent.
  MessageHeaders headers;
};

class ResponseGuide final : public Guide {
 public:
  // `tokenizer` and the tags outlive it. `constraint` may be null. `vocab_size` is the model's.
  ResponseGuide(const Tokenizer& tokenizer, int vocab_size, GuideRules rules,
                std::shared_ptr<const FutureConstraint> constraint);

  std::optional<absl::Status> Prepare(std::chrono::milliseconds patience) override;
  void MakeMasks(std::span<const TokenId> generated, std::span<const TokenId> draft,
                 std::span<MaskWord> scratch, TakeMask take) override;
  std::vector<TokenId> ForcedTokens(std::span<const TokenId> generated) override;

  // Null if it has none, or if Prepare has not yet succeeded.
  const CompiledConstraint* constraint() const { return compiled_; }
  // For a response under a grammar, whose end token came after `generated`: the text that the
  // grammar took. Fails if it ended only because the grammar could not go on.
  absl::StatusOr<std::string> FinishedAnswer(std::span<const TokenId> generated);
  // These two are about the tokens that it has made masks after, so they may lag by a step.
  std::string_view answer_so_far() const {
    return std::string_view(answer_).substr(0, state_.answer_bytes);
  }
  // Whether the response has words of thinking, which the grammar has not taken.
  bool has_thought() const { return state_.has_thought; }

 private:
  enum class Phase {
    kStart,  // the model may begin to think
    kOpening,
    kThinking,
    kClosing,  // the budget is spent
    kHeader,   // of the answer's message
    kBeforeAnswer,
    kAnswer,
    kLost,  // the grammar has refused a token, so all that is left is to end
  };

  // With the matcher, all that the tokens so far have changed.
  struct State {
    Phase phase;
    int count = 0;             // of the phase's tokens
    std::string recent;        // text in which a tag may have begun
    bool spelled_out = false;  // the opening tag came as text, though it has a token
    bool has_thought = false;
    int matcher_steps = 0;
    size_t answer_bytes = 0;
  };

  void Start();
  void CatchUp(std::span<const TokenId> generated);
  void Enter(Phase phase);
  void EndThinking();
  void Append(TokenId token);
  void AppendAtStart(TokenId token);
  void AppendThought(TokenId token);
  bool AppendToAnswer(TokenId token);
  void NoteAccepted(std::string_view text);
  // Where the thinking is a message, it starts with the same token as the answer, and so a grammar
  // cannot wait to see which it will be. Such models always think anyway.
  bool must_think() const { return matcher_ && !header_.empty() && !opening_.empty(); }
  // The rest of the tag that is being forced. Empty in the other phases.
  std::span<const TokenId> RestOfTag() const;
  // False if every token is allowed.
  bool Fill(std::span<MaskWord> mask);
  void SetEndTokens(std::span<MaskWord> mask, bool allowed) const;

  const Tokenizer& tokenizer_;
  const int vocab_size_;
  const GuideRules rules_;
  const std::shared_ptr<const FutureConstraint> constraint_;
  const CompiledConstraint* compiled_ = nullptr;

  // A request may wait long for its first step, so these are only set then.
  bool started_ = false;
  std::optional<GrammarMatcher> matcher_;
  std::vector<TokenId> opening_;
  std::vector<TokenId> closing_;
  std::vector<TokenId> header_;
  std::vector<TokenId> line_breaks_;  // that may stand between the thinking and the answer
  State state_;
  std::string answer_;              // its first answer_bytes are what the matcher has taken
  bool may_have_given_up_ = false;  // perhaps only within a draft
  size_t followed_ = 0;             // how many of the generated tokens the state has seen
};

}  // namespace chorus
