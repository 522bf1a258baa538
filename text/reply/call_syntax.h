// Cuts the probe's calls into the pieces from which any other calls of that format can be made.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "text/reply/reply.h"

namespace chorus::reply {

// Styles of arguments. The others are XGrammar's names for ways to put them between tags.
inline constexpr std::string_view kJsonStyle = "json";
inline constexpr std::string_view kKeywordStyle = "keywords";  // as in Python

// Calls are written: opening, head, arguments, then (separator, head, arguments)…, and closing.
struct CallSyntax {
  std::string opening;
  std::string head;  // from the tool's name on
  std::string arguments;
  std::optional<std::string> separator;
  std::string closing;
  std::string_view style;
};

// `text` is that of ProbeCalls. None if its arguments are in no style that we know.
std::optional<CallSyntax> CutProbe(std::string_view text);

// For kJsonStyle. Without a separator, each call is written whole.
std::string WriteCalls(const CallSyntax& syntax, std::span<const ToolCall> calls);

}  // namespace chorus::reply
