// An output row of score, lookahead or decide, for a person at a terminal.
#pragma once

#include <string>
#include <string_view>

#include "data/options.h"
#include "tasks/options.h"

namespace chorus {

// In colour, unless NO_COLOR is set. Control characters of the row are shown as escapes.
std::string DescribeForTerminal(std::string_view row, TaskKind kind, const OutputOptions& output);

}  // namespace chorus
