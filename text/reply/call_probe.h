// Learns how a model writes calls, by having its chat template print some.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/chat_template.h"
#include "text/reply/response_template.h"

namespace chorus::reply {

// The probe is a call of this tool with one argument, made twice where the template allows that.
inline constexpr std::string_view kProbeTool = "probe_tool";
inline constexpr std::string_view kProbeKey = "probe_key";
inline constexpr std::string_view kProbeValue = "probe_value";
// A call's id is this and a digit: Mistral's templates want nine letters or digits.
inline constexpr std::string_view kProbeIdStem = "probe1d0";
// Stands for a call's number in a built-in format's sample.
inline constexpr std::string_view kProbeIndex = "90210";

// The model's turn with the probe, for each shape of message that the template prints it for.
std::vector<std::string> RenderProbes(const ChatTemplate& chat_template);

struct ProbeCalls {
  std::string text;        // from the first call's opening marker to the last one's closing marker
  bool ends_turn = false;  // nothing follows, so the closing marker may hold the end token
};

// The calls in `turn`, if `format` reads them back as the probe.
std::optional<ProbeCalls> FindProbeCalls(const ResponseTemplate& format, std::string_view turn);

// Whether `format` reads `text` as one or more calls of `tool` with the probe's argument.
bool ReadsAsProbe(const ResponseTemplate& format, std::string_view text, std::string_view tool);

}  // namespace chorus::reply
