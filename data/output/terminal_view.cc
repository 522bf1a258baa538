#include "data/output/terminal_view.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "data/output/scored_text.h"
#include "util/console.h"
#include "util/display.h"

namespace chorus {
namespace {

// Of the 256 colours, from white through yellow to red.
constexpr std::array<int, kShades> kShadeColours = {231, 230, 229, 222, 215, 209, 203, 196};
constexpr size_t kSurprisesListed = 3;

// Styles each line separately, or the background colour would run to the terminal's edge.
std::string Styled(std::string_view text, std::string_view style) {
  const char* no_colour = std::getenv("NO_COLOR");
  const bool plain = no_colour != nullptr && *no_colour != '\0';
  return absl::StrJoin(
      absl::StrSplit(text, '\n'), "\n", [&](std::string* out, std::string_view line) {
        *out += plain || line.empty()
                    ? Printable(line)
                    : absl::StrCat("\x1b[", style, "m", Printable(line), "\x1b[0m");
      });
}

std::string DescribeScoredText(ScoredText text) {
  std::string lines = Printable(text.heading) + "\n";
  if (text.pieces.empty()) return lines;
  lines += Styled(text.context, "2");
  for (const ShadedPiece& piece : text.pieces)
    lines += Styled(piece.text, absl::StrCat("38;5;16;48;5;", kShadeColours[piece.shade()]));
  lines += "\n";
  std::ranges::stable_sort(text.pieces, std::greater(), &ShadedPiece::loss);
  text.pieces.resize(std::min(text.pieces.size(), kSurprisesListed));
  for (const ShadedPiece& piece : text.pieces) {
    lines +=
        Printable(absl::StrFormat("  %s loss %.2f; likeliest:%s", QuoteJson(piece.text), piece.loss,
                                  absl::StrReplaceAll(piece.alternatives, {{"\n", " "}}))) +
        "\n";
  }
  return lines;
}

std::string DescribeBranch(const Json& branch) {
  return absl::StrFormat("  %5.1f%% %s", 100 * std::exp(branch.at("logprobs").at(0).get<double>()),
                         DumpJson(branch.at("text")));
}

std::string DescribeAnswer(const std::string& name, const Json& answer) {
  std::string line = absl::StrCat("  ", name, ":");
  if (answer.contains("score"))
    absl::StrAppendFormat(&line, " level %.2f;", answer.at("score").get<double>());
  for (const auto& [option, probability] : answer.at("probabilities").items())
    absl::StrAppendFormat(&line, " %s %.1f%%,", option, 100 * probability.get<double>());
  absl::StrAppendFormat(&line, " of the %.1f%% that fell on labels",
                        100 * answer.at("label_mass").get<double>());
  return line;
}

}  // namespace

std::string DescribeForTerminal(std::string_view row, TaskKind kind, const OutputOptions& output) {
  const Json parsed = ParseJson(row).value_or(Json());
  std::string lines;
  if (kind == wire::kScore) {
    for (ScoredText& text : ReadScoredTexts(parsed, output))
      lines += DescribeScoredText(std::move(text));
    return lines;
  }
  lines = Printable(RowHeading(parsed, output)) + "\n";
  for (const auto& [name, item] : parsed.at(output.column).items()) {
    lines +=
        Printable(kind == wire::kLookahead ? DescribeBranch(item) : DescribeAnswer(name, item)) +
        "\n";
  }
  return lines;
}

}  // namespace chorus
