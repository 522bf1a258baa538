// Writes the XGrammar format that lets a model do nothing but call tools.
#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "text/reply/call_probe.h"
#include "text/reply/control_tokens.h"
#include "text/reply/reply.h"
#include "text/reply/response_template.h"

namespace chorus::reply {

// The calls look like `probe`, with the tools' names and schemas in place of the probe's own.
// If the probe is a single call, the model's format has no place for several.
absl::StatusOr<Json> MakeCallGrammar(const ResponseTemplate& format, const ProbeCalls& probe,
                                     const ControlTokens& controls,
                                     std::span<const CallableTool> tools, bool several);

// `format` after `header`, whose control tokens are asked for as tokens.
Json WithHeader(std::string_view header, const ControlTokens& controls, Json format);

}  // namespace chorus::reply
