#include "launch/scoring/score.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "launch/input/earlier_job.h"
#include "launch/output/json_row.h"
#include "launch/scoring/continuation.h"
#include "launch/scoring/settings.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// Enough to see where a continuation starts, however many choices repeat it.
constexpr size_t kContextBytesShown = 1000;

// The column that a flag names, or else the usual one unless the other flag is given.
const Json* FindScored(const InputRow& row, const std::string& named, std::string_view usual,
                       const std::string& rival) {
  const Json* value = rival.empty() ? row.FindColumn(named.empty() ? usual : named) : nullptr;
  return value == nullptr || value->is_null() ? nullptr : value;
}

const Json* FindChoices(const InputRow& row, const ScoringOptions& options) {
  const Json* value =
      FindScored(row, options.choices_column, "choices", options.continuation_column);
  const bool empty_cell = value != nullptr && row.kind == RowKind::kCells && *value == Json("");
  return empty_cell ? nullptr : value;
}

// None if the prompt itself is scored.
absl::StatusOr<std::vector<std::string>> ReadContinuations(const InputRow& row,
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

int64_t CountCodePoints(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, IsContinuation);
}

// The results for one sequence's scored tokens.
struct SequenceScores {
  double sum() const { return std::accumulate(logprobs.begin(), logprobs.end(), 0.0); }

  std::span<const float> logprobs;
  std::span<const std::vector<ScoredToken>> alternatives;
};

void AddTokens(const ScoredSequence& sequence, SequenceScores scores, const Options& options,
               const Tokenizer& tokenizer, JsonObjectText& object) {
  const std::span<const TokenId> ids = sequence.ids;
  const auto text_of = [&](const ScoredToken& token) {
    return QuoteJson(tokenizer.TokenText(token.id));
  };
  std::string list;
  const std::vector<size_t> ends =
      tokenizer.TokenEnds(ids.subspan(sequence.first_of_text), sequence.text);
  const size_t unscored = sequence.first_scored - sequence.first_of_text;
  size_t byte = unscored > 0 ? ends[unscored - 1] : 0;
  const std::string context =
      tokenizer.Decode(ids.first(sequence.first_of_text), /*skip_special_tokens=*/false) +
      sequence.text.substr(0, byte);
  int64_t offset = 0;
  for (size_t i = 0; i < scores.logprobs.size(); ++i) {
    const std::string_view text =
        std::string_view(sequence.text).substr(byte, ends[unscored + i] - byte);
    const std::span<const ScoredToken> best = scores.alternatives[i];
    const auto shown = best.first(std::min<size_t>(best.size(), AlternativesShown(options)));
    JsonObjectText token;
    token.AddRaw("start", offset);
    offset += CountCodePoints(text);
    byte += text.size();
    token.AddRaw("end", offset);
    token.AddText("token", text);
    token.AddRaw("token_loss", FloatText(0 - scores.logprobs[i]));
    token.AddRaw("most_likely_token", text_of(best[0]));
    token.AddRaw("topk_tokens", ListText(shown, text_of));
    token.AddRaw("topk_logprobs",
                 ListText(shown, [](ScoredToken other) { return FloatText(other.logprob); }));
    absl::StrAppend(&list, i > 0 ? "," : "", std::move(token).Close());
  }
  object.AddText("context", Abbreviate(context, kContextBytesShown));
  object.AddRaw("tokens", "[" + list + "]");
}

std::string ScoreText(const ScoredSequence& sequence, SequenceScores scores, const Options& options,
                      const Tokenizer& tokenizer) {
  const std::span<const TokenId> scored = std::span(sequence.ids).subspan(sequence.first_scored);
  const double perplexity = std::exp(-scores.sum() / static_cast<double>(scored.size()));
  const bool greedy = std::ranges::equal(scored, scores.alternatives, {}, {},
                                         [](const auto& best) { return best[0].id; });
  JsonObjectText object;
  object.AddRaw("logprob", DumpJson(scores.sum()));
  object.AddRaw("num_tokens", scored.size());
  object.AddRaw("perplexity", FloatText(static_cast<float>(std::min<double>(
                                  perplexity, std::numeric_limits<float>::max()))));
  object.AddRaw("is_greedy", greedy ? "true" : "false");
  if (options.output.token_ids) {
    object.AddRaw("context_token_ids",
                  IdListText(std::span(sequence.ids).first(sequence.first_scored)));
    object.AddRaw("token_ids", IdListText(scored));
  }
  if (options.scoring.per_token) AddTokens(sequence, scores, options, tokenizer, object);
  return std::move(object).Close();
}

class ScoreWork final : public ScoringWork {
 public:
  ScoreWork(const RowTools& tools, bool has_choices)
      : tools_(tools), has_choices_(has_choices), requests_(tools) {}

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

  // Comes after all the choices.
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

  std::string Format(std::span<const Completion> done) const override {
    const TokenScores all = ScoreRequests::Join(done);
    std::string list;
    std::vector<double> sums;
    size_t first = 0;
    for (const ScoredSequence& sequence : sequences_) {
      const size_t count = sequence.ids.size() - sequence.first_scored;
      const SequenceScores scores{std::span(all.logprobs).subspan(first, count),
                                  std::span(all.alternatives).subspan(first, count)};
      absl::StrAppend(&list, first > 0 ? "," : "",
                      ScoreText(sequence, scores, tools_.options, *tools_.text.tokenizer));
      sums.push_back(scores.sum());
      first += count;
    }
    if (!has_choices_) return list;
    for (const auto [choice, count] : rescored_) {
      sums[choice] = SequenceScores{std::span(all.logprobs).subspan(first, count)}.sum();
      first += count;
    }
    return absl::StrCat(R"({"choices":[)", list, R"(],"best":)",
                        std::ranges::max_element(sums) - sums.begin(), "}");
  }

 private:
  // A choice that is scored again from an earlier token, only to find the best.
  struct Rescored {
    size_t choice;
    size_t tokens;
  };

  const RowTools& tools_;
  bool has_choices_;
  ScoreRequests requests_;
  std::vector<ScoredSequence> sequences_;
  std::vector<Rescored> rescored_;
};

}  // namespace

PreparedWork PrepareScore(const InputRow& row, const RowTools& tools) {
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
    // A table may mix texts with pairs. Otherwise the prompt's score would pass for the pair's.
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

std::string DescribeScored(const InputRow& row, const ScoringOptions& options) {
  const size_t count = ReadContinuations(row, options).value_or(std::vector<std::string>()).size();
  if (count == 0) return "every token of the prompt, as the row has no continuation or choices";
  return FindChoices(row, options) != nullptr ? Counted(count, "choice") + " after the prompt"
                                              : "the continuation after the prompt";
}

std::string EmptyScore(const InputRow& row, const Options& options) {
  const ScoringOptions& scoring = options.scoring;
  const bool says_nothing =
      FindScored(row, scoring.continuation_column, "continuation", "") == nullptr;
  const bool has_choices = !scoring.choices_column.empty() ||
                           FindChoices(row, scoring) != nullptr ||
                           (says_nothing && scoring.first_row_has_choices);
  if (has_choices) return R"({"choices":null,"best":null})";
  return absl::StrCat(
      R"({"logprob":null,"num_tokens":null,"perplexity":null,"is_greedy":null)",
      options.output.token_ids ? R"(,"context_token_ids":null,"token_ids":null)" : "",
      scoring.per_token ? R"(,"context":null,"tokens":null)" : "", "}");
}

bool StartsWithChoices(const std::deque<InputRow>& rows, const ScoringOptions& options) {
  const auto first = std::ranges::find_if(rows, [](const InputRow& row) { return row.error.ok(); });
  return first != rows.end() && FindChoices(*first, options) != nullptr;
}

}  // namespace chorus
