// Our response templates for the families of models that ship none.
#pragma once

#include <span>
#include <string_view>

#include "text/reply/response_template.h"

namespace chorus::reply {

struct BuiltInFormat {
  std::string_view name;
  // Has only calls and content: these families' thinking is that of thinking_split.h.
  ResponseTemplate format;
  // Some chat templates describe calls to the model and can't print one. Such a template is of
  // this family if it has this text, and `sample` then shows the calls of call_probe.h.
  std::string_view sign;
  std::string_view sample;
};

// The first that fits a chat template is taken.
std::span<const BuiltInFormat> BuiltInFormats();

}  // namespace chorus::reply
