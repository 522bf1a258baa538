// The operations on strings that methods and filters share. Each takes a string value, and its
// result is markup if that was.
#pragma once

#include "text/chat/jinja/unicode.h"
#include "text/chat/jinja/value.h"

namespace chorus::jinja {

enum class Side { kLeft, kRight, kBoth };

// Strips white space if `characters` is null or None.
Value Strip(const Value& string, Side side, const Value* characters, Budget& budget);

Value ChangeCase(const Value& string, LetterCase letter_case, Budget& budget);

// A negative `limit` is none, here and below.
Value Replace(const Value& string, std::string_view old_text, std::string_view new_text,
              Integer limit, Budget& budget);

// Splits at runs of white space if `separator` is null or None.
Value Split(const Value& string, const Value* separator, Integer limit, bool from_right,
            Budget& budget);

Value SplitLines(const Value& string, bool keep_ends, Budget& budget);

// `side` is where the fill goes.
Value Pad(const Value& string, Side side, Integer width, std::string_view fill, Budget& budget);

// str.islower, or str.isupper.
bool IsAllInCase(const Value& string, bool upper, Budget& budget);

}  // namespace chorus::jinja
