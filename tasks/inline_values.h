// For flags that take either a file or what the file would hold.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace chorus {

// Whether `given` is the text itself. A mistyped path must not pass for text.
bool IsInlineValue(std::string_view flag, const std::string& given);

// That text, or the file's.
absl::StatusOr<std::string> ReadFlagText(std::string_view flag, const std::string& given);

}  // namespace chorus
