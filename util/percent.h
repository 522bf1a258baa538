// Reads the percent escapes of URIs.
#pragma once

#include <string>
#include <string_view>

namespace chorus {

// Each %XX becomes its byte, so the result need not be UTF-8. Any other % stays as it is.
std::string DecodePercents(std::string_view text);

}  // namespace chorus
