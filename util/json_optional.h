// nlohmann::json converts a std::optional itself only from 3.12 on, and chorus builds with 3.11.
#pragma once

#include <optional>

#include "util/json_text.h"

namespace chorus {

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace chorus
