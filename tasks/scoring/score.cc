#include "tasks/scoring/score.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "tasks/earlier_job.h"
#include "tasks/scoring/continuation.h"
#include "util/display.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// Enough to see where a continuation starts, however many choices repeat it.
constexpr size_t kContextBytesShown = 1000;

// The column `named`, or `usual` if that is empty. Null if the competing flag, `rival`, is given.
const Json* FindScored(const Row& row, const std::string& named, std::string_view usual,
                       const std::string& rival) {
  const Json* value = rival.empty() ? row.FindColumn(named.empty() ? usual : named) : nullptr;
  return value == nullptr || value->is_null() ? nullptr : value;
}

const Json* FindChoices(const Row& row, const ScoringOptions& options) {
  const Json* value =
      FindScored(row, options.choices_column, "choices", options.continuation_column);
  const bool empty_cell = value != nullptr && row.kind == RowKind::kCells && *value == Json("");
  return empty_cell ? nullptr : value;
}

// Empty if the prompt itself is scored.
absl::StatusOr<std::vector<std::string>> ReadContinuations(const Row& row,
                                                           const ScoringOptions& options) {
  const Json* one =
      FindScored(row, options.continuation_column, "continuation", options.choices_column);
  if (const Json* several = FindChoices(row, options)) {
    if (one != nullptr && *one != Json("")) {
      return Invalid(
          "the row has both a continuation and choices; name one with --continuation-column or "
          "--choices-column");
    }
    const Json list = Unpacked(*several);
    if (!list.is_array() || list.empty() || !std::ranges::all_of(list, &Json::is_string))
      return Invalid("the choices are ", PreviewJson(list), "; expected a list of texts");
    return list.get<std::vector<std::string>>();
  }
  if (one != nullptr) {
    if (!one->is_string())
      return Invalid("the continuation is ", PreviewJson(*one), "; expected text");
    return std::vector{one->get<std::string>()};
  }
  const std::string named = options.continuation_column + options.choices_column;
  if (!named.empty()) return Invalid("the column ", named, " is missing or null");
  return std::vector<std::string>();
}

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
  out.set_context(Abbreviate(context, kContextBytesShown));
  for (const size_t end : std::span(ends).subspan(unscored)) {
    out.add_token_texts(std::string_view(sequence.text).substr(byte, end - byte));
    byte = end;
  }
}

void SetScoredText(const ScoredSequence& sequence, SequenceScores scores, const TaskTools& tools,
                   wire::ScoredText& out) {
  const std::span<const TokenId> scored = std::span(sequence.ids).subspan(sequence.first_scored);
  out.set_logprob(scores.sum());
  out.set_num_tokens(std::ssize(scored));
  out.set_is_greedy(std::ranges::equal(scored, scores.alternatives, {}, {},
                                       [](const auto& best) { return best[0].id; }));
  if (tools.options.response.token_ids) {
    SetIds(std::span(sequence.ids).first(sequence.first_scored), *out.mutable_context_ids());
    SetIds(scored, *out.mutable_token_ids());
  }
  if (!tools.options.scoring.per_token) return;
  AddTokenTexts(sequence, *tools.text.tokenizer, out);
  PackScores(scores.logprobs, scores.alternatives, *out.mutable_scores());
}

class ScoreWork final : public ScoringWork {
 public:
  ScoreWork(const TaskTools& tools, bool has_choices)
      : tools_(tools), has_choices_(has_choices), requests_(wire::kScore, tools) {}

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
      SetScoredText(sequence, scores, tools_, *answer.add_texts());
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

}  // namespace

PreparedWork PrepareScore(const Row& row, const TaskTools& tools) {
  RETURN_IF_ERROR(CheckEarlierResult(row, tools.options.scoring.continuation_column));
  ASSIGN_OR_RETURN(const std::vector<std::string> continuations,
                   ReadContinuations(row, tools.options.scoring));
  ASSIGN_OR_RETURN(const Prompt prompt,
                   tools.prompts.Build(row, continuations.empty() ? PromptUse::kScoredAlone
                                                                  : PromptUse::kContinuedByText));
  const bool has_choices = FindChoices(row, tools.options.scoring) != nullptr;
  auto work = std::make_unique<ScoreWork>(tools, has_choices);
  work->prompt = {.column = prompt.column, .chat = prompt.chat};
  ScoreContext context(prompt, tools);
  if (continuations.empty()) {
    // A null continuation is an error, or the prompt's score would be mistaken for its score. A
    // `text` column is exempt, since a table may mix whole texts with pairs.
    for (const char* name : {"continuation", "choices"}) {
      if (row.FindColumn(name) != nullptr && prompt.column != "text")
        return Invalid("the column ", name, " is null");
    }
    ASSIGN_OR_RETURN(ScoredSequence whole, context.Whole());
    RETURN_IF_ERROR(work->Add(std::move(whole)));
  }
  for (size_t i = 0; i < continuations.size(); ++i) {
    absl::StatusOr<ScoredSequence> sequence = context.Continue(continuations[i]);
    if (!sequence.ok())
      return has_choices ? Annotate(sequence.status(), absl::StrCat("choice ", i))
                         : sequence.status();
    RETURN_IF_ERROR(work->Add(*std::move(sequence)));
  }
  RETURN_IF_ERROR(work->MakeComparable(context));
  return work;
}

std::string DescribeScored(const Row& row, const ScoringOptions& options) {
  const size_t count = ReadContinuations(row, options).value_or(std::vector<std::string>()).size();
  if (count == 0) return "every token of the prompt, as the row has no continuation or choices";
  return FindChoices(row, options) != nullptr ? Counted(count, "choice") + " after the prompt"
                                              : "the continuation after the prompt";
}

bool IsRowOfChoices(const Row& row, const ScoringOptions& options, bool by_default) {
  if (!options.choices_column.empty() || FindChoices(row, options) != nullptr) return true;
  return by_default && FindScored(row, options.continuation_column, "continuation", "") == nullptr;
}

bool StartsWithChoices(const RowPreview& rows, const ScoringOptions& options) {
  const auto first = std::ranges::find_if(rows, [](const Row& row) { return row.error.ok(); });
  return first != rows.end() && FindChoices(*first, options) != nullptr;
}

}  // namespace chorus
