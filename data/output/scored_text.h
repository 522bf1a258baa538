// Parses an output row of chorus score, for the HTML page and the terminal to show.
#pragma once

#include <string>
#include <vector>

#include "data/options.h"

namespace chorus {

inline constexpr int kShades = 8;
inline constexpr double kLossOfShade = 1.5;

// A token, or the tokens that make one character together.
struct ShadedPiece {
  int shade() const;

  std::string text;
  double loss = 0;
  std::string alternatives;  // a line for each
};

struct ScoredText {
  std::string heading;
  std::string context;
  std::vector<ShadedPiece> pieces;
};

// "row 3", and why it has no result if it has none.
std::string RowHeading(const Json& row, const OutputOptions& options);

// One for each choice. A row with no result gives only a heading.
std::vector<ScoredText> ReadScoredTexts(const Json& row, const OutputOptions& options);

}  // namespace chorus
