#include "data/output/scored_text.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "data/input/input_row.h"
#include "tasks/scoring/scoring_work.h"
#include "util/display.h"

namespace chorus {
namespace {

Json MetaOf(const Json& row, const OutputOptions& options) {
  return Unpacked(row.at(options.column + "_meta"));
}

bool HasResult(const Json& row, const OutputOptions& options) {
  return MetaOf(row, options).at("finish_reason") == NameOf(FinishReason::kLength);
}

std::string ListAlternatives(const Json& token) {
  constexpr size_t kMostShown = 20;
  const Json& texts = token.at("topk_tokens");
  std::string lines;
  for (size_t i = 0; i < std::min(texts.size(), kMostShown); ++i) {
    absl::StrAppendFormat(&lines, "\n%5.1f%% %s",
                          100 * std::exp(token.at("topk_logprobs").at(i).get<double>()),
                          DumpJson(texts[i]));
  }
  return lines;
}

ScoredText ReadScoredText(const Json& score, const std::string& name) {
  ScoredText text{
      absl::StrFormat("%s: log-probability %.2f, %s, perplexity %.4g", name,
                      score.at("logprob").get<double>(), Counted(score.at("num_tokens"), "token"),
                      score.at("perplexity").get<double>()),
      score.at("context")};
  for (const Json& token : score.at("tokens")) {
    if (text.pieces.empty() || !text.pieces.back().text.empty())
      text.pieces.push_back({.alternatives = ListAlternatives(token)});
    text.pieces.back().text = token.at("token");
    text.pieces.back().loss += token.at("token_loss").get<double>();
  }
  return text;
}

}  // namespace

int ShadedPiece::shade() const {
  return static_cast<int>(std::clamp<double>(loss / kLossOfShade, 0, kShades - 1));
}

std::string RowHeading(const Json& row, const OutputOptions& options) {
  const Json meta = MetaOf(row, options);
  std::string name = "row " + DumpJson(meta.at("index"));
  if (HasResult(row, options)) return name;
  return absl::StrCat(name, ": ", meta.at("finish_reason").get<std::string>(), ": ",
                      meta.at("error").get<std::string>());
}

std::vector<ScoredText> ReadScoredTexts(const Json& row, const OutputOptions& options) {
  const std::string name = RowHeading(row, options);
  if (!HasResult(row, options)) return {{name}};
  const Json score = Unpacked(row.at(options.column));
  if (!score.contains("choices")) return {ReadScoredText(score, name)};
  std::vector<ScoredText> texts;
  for (const Json& choice : score.at("choices")) {
    const bool best = score.at("best") == texts.size();
    texts.push_back(ReadScoredText(
        choice, absl::StrCat(name, ", choice ", texts.size(), best ? " (best)" : "")));
  }
  return texts;
}

}  // namespace chorus
