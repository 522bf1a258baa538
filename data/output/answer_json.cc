#include "data/output/answer_json.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tasks/generate/row_settings.h"
#include "tasks/results.h"
#include "tasks/scoring/settings.h"
#include "util/json_text.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// For each position, a list of `{id, token, logprob}`.
std::string AlternativesText(const wire::Scores& scores, const Tokenizer* tokenizer,
                             std::string_view first = "") {
  const auto token_text = [&](const ScoredToken& token) {
    return absl::StrCat("{\"id\":", token.id,
                        ",\"token\":", QuoteJson(tokenizer->TokenText(token.id)),
                        ",\"logprob\":", FloatText(token.logprob), "}");
  };
  return ListText(
      ScoresIn(scores).alternatives,
      [&](const auto& tokens) { return ListText(tokens, token_text); }, first);
}

// Offsets count code points, as Python's do.
std::string ScoredTokensText(const wire::ScoredText& text, size_t listed,
                             const Tokenizer& tokenizer) {
  const auto text_of = [&](ScoredToken token) { return QuoteJson(tokenizer.TokenText(token.id)); };
  const TokenScores scores = ScoresIn(text.scores());
  int position = 0;
  int64_t offset = 0;
  return ListText(scores.alternatives, [&](std::span<const ScoredToken> best) {
    const std::string& piece = text.token_texts(position);
    const auto shown = best.first(std::min(best.size(), listed));
    JsonObjectText token;
    token.AddRaw("start", offset);
    offset += CountCodePoints(piece);
    token.AddRaw("end", offset);
    token.AddText("token", piece);
    token.AddRaw("token_loss", FloatText(0 - text.scores().logprobs(position++)));
    token.AddRaw("most_likely_token", text_of(best[0]));
    token.AddRaw("topk_tokens", ListText(shown, text_of));
    token.AddRaw("topk_logprobs",
                 ListText(shown, [](ScoredToken other) { return FloatText(other.logprob); }));
    return std::move(token).Close();
  });
}

std::string ScoredTextJson(const wire::ScoredText& text, const TaskOptions& job,
                           const Tokenizer& tokenizer) {
  const double perplexity = std::exp(-text.logprob() / static_cast<double>(text.num_tokens()));
  JsonObjectText object;
  object.AddRaw("logprob", DumpJson(text.logprob()));
  object.AddRaw("num_tokens", text.num_tokens());
  object.AddRaw("perplexity", FloatText(static_cast<float>(std::min<double>(
                                  perplexity, std::numeric_limits<float>::max()))));
  object.AddRaw("is_greedy", text.is_greedy() ? "true" : "false");
  if (job.response.token_ids) {
    object.AddRaw("context_token_ids", IdListText(text.context_ids()));
    object.AddRaw("token_ids", IdListText(text.token_ids()));
  }
  if (job.sampling.return_log_probs == true)
    object.AddRaw("logprobs", ListText(text.scores().logprobs(), FloatText));
  if (job.scoring.per_token) {
    object.AddText("context", text.context());
    object.AddRaw("tokens",
                  ScoredTokensText(text, AlternativesShown(wire::kScore, job), tokenizer));
  }
  return std::move(object).Close();
}

std::string AnswerJson(const wire::Decision::Answer& answer, const TaskOptions& job) {
  JsonObjectText probabilities;
  for (const wire::Decision::Option& option : answer.options())
    probabilities.AddRaw(option.name(), FloatText(option.probability()));
  JsonObjectText object;
  object.AddText("type", answer.type());
  if (answer.has_yes()) object.AddRaw("noul", FloatText(answer.yes()));
  if (answer.has_choice()) object.AddText("choice", answer.choice());
  if (answer.has_level()) object.AddRaw("score", FloatText(answer.level()));
  object.AddRaw("probabilities", std::move(probabilities).Close());
  object.AddRaw("confidence", FloatText(answer.confidence()));
  object.AddRaw("label_mass", FloatText(answer.label_mass()));
  if (job.response.token_ids) {
    object.AddRaw("prompt_token_ids", IdListText(answer.prompt_ids()));
    object.AddRaw("label_token_ids", IdListText(answer.label_ids()));
  }
  return std::move(object).Close();
}

}  // namespace

void AddLogprobs(const wire::Generation& made, const TaskOptions& job, const Tokenizer* tokenizer,
                 JsonObjectText& meta) {
  const LogprobLists lists(job.sampling);
  // The prompt's lists have an entry for its first token too, which nothing predicts.
  const bool scored = made.has_prompt_scores();
  if (lists.generated) meta.AddRaw("logprobs", ListText(made.scores().logprobs(), FloatText));
  if (lists.prompt) {
    meta.AddRaw("prompt_logprobs",
                ListText(made.prompt_scores().logprobs(), FloatText, scored ? "null" : ""));
  }
  if (lists.alternatives == 0) return;
  meta.AddRaw("top_logprobs", AlternativesText(made.scores(), tokenizer));
  if (lists.prompt) {
    meta.AddRaw("prompt_top_logprobs",
                AlternativesText(made.prompt_scores(), tokenizer,
                                 scored && made.lists_alternatives() ? "[]" : ""));
  }
}

std::string RoutedExpertsJson(const wire::RoutedExperts& routes) {
  if (routes.ids().empty()) return "[]";
  const int per_token = routes.layers() * routes.per_layer();
  std::string text = "[[[";
  for (int i = 0; i < routes.ids_size(); ++i) {
    if (i > 0) text += i % per_token == 0 ? "]],[[" : i % routes.per_layer() == 0 ? "],[" : ",";
    absl::StrAppend(&text, routes.ids(i));
  }
  return text + "]]]";
}

std::string ToolCallsJson(const wire::Generation& made) {
  return ListText(made.tool_calls(), [](const wire::Generation::ToolCall& call) {
    JsonObjectText object;
    object.AddText("name", call.name());
    object.AddText("arguments", call.arguments());
    return std::move(object).Close();
  });
}

std::string ScoreJson(const wire::Score& score, const TaskOptions& job,
                      const Tokenizer& tokenizer) {
  const auto json_of = [&](const auto& text) { return ScoredTextJson(text, job, tokenizer); };
  if (!score.has_best_choice()) return json_of(score.texts(0));
  return absl::StrCat(R"({"choices":)", ListText(score.texts(), json_of), R"(,"best":)",
                      score.best_choice(), "}");
}

std::string FailedScoreJson(bool has_choices, const TaskOptions& job) {
  if (has_choices) return R"({"choices":null,"best":null})";
  return absl::StrCat(R"({"logprob":null,"num_tokens":null,"perplexity":null,"is_greedy":null)",
                      job.response.token_ids ? R"(,"context_token_ids":null,"token_ids":null)" : "",
                      job.sampling.return_log_probs == true ? R"(,"logprobs":null)" : "",
                      job.scoring.per_token ? R"(,"context":null,"tokens":null)" : "", "}");
}

std::string LookaheadJson(const wire::Lookahead& lookahead, const TaskOptions& job,
                          const Tokenizer& tokenizer) {
  return ListText(lookahead.branches(), [&](const wire::Lookahead::Branch& branch) {
    JsonObjectText object;
    object.AddText("text", branch.text());
    object.AddRaw("token_ids", IdListText(branch.tokens()));
    object.AddRaw("logprobs", ListText(branch.scores().logprobs(), FloatText));
    if (AlternativesShown(wire::kLookahead, job) > 0)
      object.AddRaw("top_logprobs", AlternativesText(branch.scores(), &tokenizer));
    return std::move(object).Close();
  });
}

std::string DecisionJson(const wire::Decision& decision, const TaskOptions& job) {
  JsonObjectText answers;
  for (const wire::Decision::Answer& answer : decision.answers())
    answers.AddRaw(answer.question(), AnswerJson(answer, job));
  return std::move(answers).Close();
}

}  // namespace chorus
