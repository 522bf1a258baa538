// Takes JSON apart as text, which keeps what a parser would round: long numbers, NaN and Infinity.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace chorus {

struct JsonMember {
  std::string key;
  std::string_view value;  // without the space around it
  std::string_view text;   // all of the member, as it was written
};

// These take valid JSON of the kind that they name, without space around it.
std::vector<JsonMember> SplitJsonObject(std::string_view object);
std::vector<std::string_view> SplitJsonArray(std::string_view array);
std::string UnquoteJson(std::string_view string);

// As QuoteJson, and faster. `text` is UTF-8.
void AppendQuotedJson(std::string_view text, std::string& json);

// The shortest digits that give `value` back, always with a point or an exponent: a reader that
// infers types must not see an integer.
std::string FloatText(float value);

// Each line break between tokens, with the indent after it, becomes a space.
std::string JsonOnOneLine(std::string_view json);

}  // namespace chorus
