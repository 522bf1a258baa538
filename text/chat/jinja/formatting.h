// Python's two ways to fill a string: `%` and str.format.
#pragma once

#include "text/chat/jinja/call.h"
#include "text/chat/jinja/value.h"

namespace chorus::jinja {

Value FormatPercent(const Value& format, const Value& arguments, Budget& budget);

// `call.self` is the format.
Value FormatBraces(const Call& call);

}  // namespace chorus::jinja
