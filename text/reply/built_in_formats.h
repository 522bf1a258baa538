// Our response templates for the families of models that ship none.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "text/chat/chat_template.h"
#include "text/reply/reply.h"
#include "text/reply/response_template.h"
#include "text/tokenizer/thinking.h"

namespace chorus::reply {

// What a family has besides its response template.
struct FormatTraits {
  // Some chat templates describe calls to the model and can't print one. Such a template is of
  // this family if it has this text, and `sample` then shows the calls of call_probe.h.
  std::string_view sign;
  std::string_view sample;
  // The sign decides even if the template prints calls, since the model writes them otherwise.
  bool trusts_sign = false;
  // If the template has a field for thinking. Else the thinking is that of thinking_split.h.
  std::optional<ThinkingTags> channel;
  MessageHeaders headers;
  std::string_view call_end;  // a token that ends the turn after calls, and only there
};

struct BuiltInFormat {
  std::string_view name;
  ResponseTemplate format;
  FormatTraits traits;
};

// The first that fits a chat template is taken.
std::span<const BuiltInFormat> BuiltInFormats();

// These two compile no format, so they cost next to nothing.
//
// Whether the model thinks in a channel, as gpt-oss and Gemma 4 do. Such a reply is hard to read
// unless it is split: its markers are left out of the text, and the channels' names are not.
bool ThinksInChannel(const ChatTemplate& chat_template);
// The sample of the first family whose sign the template has, or nothing.
std::string_view SampleCallsFor(const ChatTemplate& chat_template);

}  // namespace chorus::reply
