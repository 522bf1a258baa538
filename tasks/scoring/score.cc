#include "tasks/scoring/score.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "tasks/generate/row_settings.h"
#include "tasks/scoring/assistant_turns.h"
#include "tasks/scoring/continuation.h"
#include "tasks/scoring/scored_part.h"
#include "tasks/scoring/settings.h"
#include "util/display.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// Enough to see where a continuation starts, however many choices repeat it.
constexpr size_t kContextBytesShown = 1000;

// The results for one sequence's scored tokens.
struct SequenceScores {
  double sum() const { return std::accumulate(logprobs.begin(), logprobs.end(), 0.0); }

  std::span<const float> logprobs;
  std::span<const std::vector<ScoredToken>> alternatives;
};

// The text of each scored token, and of what comes before the first.
void AddTokenTexts(const ScoredSequence& sequence, const Tokenizer& tokenizer,
                   wire::ScoredText& out) {
  const std::span<const TokenId> ids = sequence.ids;
  const std::vector<size_t> ends =
      tokenizer.TokenEnds(ids.subspan(sequence.first_of_text), sequence.text);
  const size_t unscored = sequence.first_scored - sequence.first_of_text;
  size_t byte = unscored > 0 ? ends[unscored - 1] : 0;
  const std::string context =
      tokenizer.Decode(ids.first(sequence.first_of_text), /*skip_special_tokens=*/false) +
      sequence.text.substr(0, byte);
  if (out.token_texts().empty()) out.set_context(Abbreviate(context, kContextBytesShown));
  for (const size_t end : std::span(ends).subspan(unscored)) {
    out.add_token_texts(std::string_view(sequence.text).substr(byte, end - byte));
    byte = end;
  }
}

// The turns of a chat add up to one text, which shows the context of the first.
void AddToScoredText(const ScoredSequence& sequence, SequenceScores scores, const TaskTools& tools,
                     wire::ScoredText& out) {
  const TaskOptions& options = tools.options;
  const std::span<const TokenId> scored = std::span(sequence.ids).subspan(sequence.first_scored);
  const bool is_first = out.num_tokens() == 0;
  out.set_logprob(out.logprob() + scores.sum());
  out.set_num_tokens(out.num_tokens() + std::ssize(scored));
  out.set_is_greedy((is_first || out.is_greedy()) &&
                    std::ranges::equal(scored, scores.alternatives, {}, {},
                                       [](const auto& best) { return best[0].id; }));
  if (options.response.token_ids) {
    if (is_first)
      SetIds(std::span(sequence.ids).first(sequence.first_scored), *out.mutable_context_ids());
    out.mutable_token_ids()->Add(scored.begin(), scored.end());
  }
  if (options.scoring.per_token) {
    AddTokenTexts(sequence, *tools.text.tokenizer, out);
    PackScores(scores.logprobs, scores.alternatives, *out.mutable_scores());
  } else if (options.sampling.return_log_probs == true) {
    PackScores(scores.logprobs, {}, *out.mutable_scores());
  }
}

class ScoreWork final : public ScoringWork {
 public:
  ScoreWork(const TaskTools& tools, bool has_choices)
      : tools_(tools), has_choices_(has_choices), requests_(wire::kScore, tools) {}

  void ScoreAsSampled(const SamplingParams& sampling, LogprobsMode mode) {
    requests_.ScoreAsSampled(sampling, mode);
  }

  // Each sequence is a choice, or else a further part of the row's one text.
  absl::Status Add(ScoredSequence sequence) {
    RETURN_IF_ERROR(tools_.prompts.CheckIds(sequence.ids));
    RETURN_IF_ERROR(CheckTokensOfRow(prompt_tokens += std::ssize(sequence.ids)));
    if (std::ssize(sequence.ids) > tools_.max_sequence_length + 1) {
      tools_.console.Notice(
          absl::StrCat("some rows are longer than the context of ", tools_.max_sequence_length,
                       " tokens, and are scored in windows that leave out what came before"));
    }
    RETURN_IF_ERROR(requests_.Add(sequence.ids, sequence.first_scored));
    if (sequences_.empty()) prompt.ids = sequence.ids;
    sequences_.push_back(std::move(sequence));
    return absl::OkStatus();
  }

  // Call after adding all choices. Scores again those that start at a later token than others do.
  absl::Status MakeComparable(const ScoreContext& context) {
    const auto starts_like_first = [&](const ScoredSequence& choice) {
      return choice.first_scored == sequences_[0].first_scored &&
             choice.first_of_text == sequences_[0].first_of_text;
    };
    if (std::ranges::all_of(sequences_, starts_like_first)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::vector<ScoredSequence> fair, context.FromSharedTokens(sequences_));
    for (size_t i = 0; i < fair.size(); ++i) {
      const size_t count = fair[i].ids.size() - fair[i].first_scored;
      if (count == sequences_[i].ids.size() - sequences_[i].first_scored) continue;
      RETURN_IF_ERROR(requests_.Add(fair[i].ids, fair[i].first_scored));
      rescored_.push_back({i, count});
    }
    return absl::OkStatus();
  }

  std::vector<Request> NextRequests(std::span<const Completion>) override {
    return requests_.Take();
  }

  void SetAnswer(std::span<const Completion> done, wire::Result& result) const override {
    const TokenScores all = ScoreRequests::Join(done);
    wire::Score& answer = *result.mutable_score();
    std::vector<double> sums;
    size_t first = 0;
    for (const ScoredSequence& sequence : sequences_) {
      const size_t count = sequence.ids.size() - sequence.first_scored;
      const SequenceScores scores{std::span(all.logprobs).subspan(first, count),
                                  std::span(all.alternatives).subspan(first, count)};
      if (has_choices_ || first == 0) answer.add_texts();
      AddToScoredText(sequence, scores, tools_, *answer.mutable_texts()->rbegin());
      sums.push_back(scores.sum());
      first += count;
    }
    if (!has_choices_) return;
    for (const auto [choice, count] : rescored_) {
      sums[choice] = SequenceScores{std::span(all.logprobs).subspan(first, count)}.sum();
      first += count;
    }
    answer.set_best_choice(static_cast<int32_t>(std::ranges::max_element(sums) - sums.begin()));
  }

 private:
  // A choice that is scored again from an earlier token, only to find the best.
  struct Rescored {
    size_t choice;
    size_t tokens;
  };

  const TaskTools& tools_;
  bool has_choices_;
  ScoreRequests requests_;
  std::vector<ScoredSequence> sequences_;
  std::vector<Rescored> rescored_;
};

// Whether generate took the row's prompt for a chat, and so gave it the model's sampling settings.
absl::StatusOr<bool> WasChat(const Row& row, const TaskTools& tools) {
  const Json* source = tools.prompts.FindSource(row);
  if (source == nullptr) return false;
  if (source->is_array() && tools.options.prompt.prompt_template.empty())
    return !source->empty() && (*source)[0].is_object();
  ASSIGN_OR_RETURN(const Prompt prompt, tools.prompts.Build(row, PromptUse::kContinuedByIds));
  return prompt.chat;
}

absl::StatusOr<Prompt> PromptBefore(const ScoredPart& part, const Row& row,
                                    const TaskTools& tools) {
  if (part.prompt_ids) {
    bool chat = false;
    if (ScoredMode(tools.options) != LogprobsMode::kRaw) {
      ASSIGN_OR_RETURN(chat, WasChat(row, tools));
    }
    return Prompt{
        .column = tools.options.scoring.continuation_column, .chat = chat, .ids = *part.prompt_ids};
  }
  return tools.prompts.Build(row, part.ids                   ? PromptUse::kContinuedByIds
                                  : !part.messages.is_null() ? PromptUse::kContinuedByMessages
                                  : part.texts.empty()       ? PromptUse::kScoredAlone
                                                             : PromptUse::kContinuedByText);
}

// A null continuation is an error, or the prompt's score would be mistaken for its score. A `text`
// column is exempt, since a table may mix whole texts with pairs.
absl::Status RefuseNullContinuation(const Row& row, const Prompt& prompt) {
  for (const char* name : {"continuation", "continuation_token_ids", "choices"}) {
    if (row.FindColumn(name) != nullptr && prompt.column != "text")
      return Invalid("the column ", name, " is null");
  }
  return absl::OkStatus();
}

absl::Status AddTexts(const ScoredPart& part, ScoreContext& context, ScoreWork& work) {
  for (size_t i = 0; i < part.texts.size(); ++i) {
    absl::StatusOr<ScoredSequence> sequence = context.Continue(part.texts[i]);
    if (!sequence.ok())
      return part.are_choices ? Annotate(sequence.status(), absl::StrCat("choice ", i))
                              : sequence.status();
    RETURN_IF_ERROR(work.Add(*std::move(sequence)));
  }
  return work.MakeComparable(context);
}

std::string DescribePart(const ScoredPart& part) {
  if (part.are_choices) return Counted(part.texts.size(), "choice") + " after the prompt";
  if (part.ids) return "the continuation's token ids after the prompt";
  if (!part.messages.is_null()) return "the assistant's turns in the continuation";
  return part.texts.empty() ? "every token of the prompt, as the row has no continuation or choices"
                            : "the continuation after the prompt";
}

}  // namespace

PreparedWork PrepareScore(const Row& row, const TaskTools& tools) {
  ASSIGN_OR_RETURN(ScoredPart part, ReadScoredPart(row, tools.options.scoring));
  ASSIGN_OR_RETURN(const Prompt prompt, PromptBefore(part, row, tools));
  auto work = std::make_unique<ScoreWork>(tools, part.are_choices);
  work->prompt = {.column = prompt.column, .chat = prompt.chat};
  if (const LogprobsMode mode = ScoredMode(tools.options); mode != LogprobsMode::kRaw) {
    ASSIGN_OR_RETURN(const RowSettings settings,
                     SettleRow(tools.options.sampling, prompt.chat, tools.options, tools.config));
    work->ScoreAsSampled(settings.sampling, mode);
  } else if (part.ids || !part.messages.is_null()) {
    work->ScoreAsSampled({}, mode);  // dynamic rope tells a response from its prompt
  }

  ScoreContext context(prompt, tools);
  if (part.ids) {
    ASSIGN_OR_RETURN(ScoredSequence sequence, context.ContinueByIds(*part.ids));
    RETURN_IF_ERROR(work->Add(std::move(sequence)));
  } else if (!part.messages.is_null()) {
    ASSIGN_OR_RETURN(auto turns, AssistantTurns(prompt, std::move(part.messages), tools));
    for (ScoredSequence& turn : turns) RETURN_IF_ERROR(work->Add(std::move(turn)));
  } else if (!part.texts.empty()) {
    RETURN_IF_ERROR(AddTexts(part, context, *work));
  } else {
    RETURN_IF_ERROR(RefuseNullContinuation(row, prompt));
    ASSIGN_OR_RETURN(ScoredSequence whole, context.Whole());
    RETURN_IF_ERROR(work->Add(std::move(whole)));
  }
  return work;
}

std::string DescribeScored(const Row& row, bool chat, const TaskOptions& options,
                           const ModelConfig& config) {
  std::string text = DescribePart(ReadScoredPart(row, options.scoring).value_or(ScoredPart()));
  if (ScoredMode(options) != LogprobsMode::kRaw)
    absl::StrAppend(&text, ", as sampled with ",
                    DumpJson(ScoredDistribution(options, chat, config)));
  return text;
}

}  // namespace chorus
