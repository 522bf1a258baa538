// Sorts the regions of a reply into answer, reasoning and calls, so that no text is lost.
#pragma once

#include "text/reply/control_tokens.h"
#include "text/reply/reply.h"
#include "text/reply/response_template.h"

namespace chorus::reply {

// Unlike transformers' parser it never fails, and keeps every text: that of several regions of one
// field, that of no field, and that of fields other than content, thinking and calls. If nothing is
// taken out of the text, the answer is that text byte for byte.
Reply ReadReply(const ResponseTemplate& format, const MarkedText& marked, const ReplyInput& input);

}  // namespace chorus::reply
