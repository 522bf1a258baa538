// Gives a call's arguments the types of the tool's schema. In many formats all values are text.
#pragma once

#include <string_view>

#include "util/json.h"

namespace chorus::reply {

struct CastRules {
  // The format tells strings from other values, so a string stays one where the schema allows it.
  bool typed = false;
  // transformers looks only at "type", "anyOf", "oneOf" and "nullable", which leaves a nested
  // pydantic model as text. This also follows "$ref" and "allOf", takes the types of an "enum" or a
  // "const", and strips the white space around a string that must have a fixed form.
  bool thorough = false;
};

// `tools` is OpenAI's list. A value that fits none of its types stays as it is.
void CastArguments(const Json& tools, std::string_view name, CastRules rules, Json& arguments);

}  // namespace chorus::reply
