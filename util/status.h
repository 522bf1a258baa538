// Short ways to make, pass on and annotate absl::Status values.
#pragma once

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace chorus {

// Something that the user gave us is wrong. The pieces are joined as by absl::StrCat.
template <typename... Pieces>
absl::Status Invalid(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

// The input is fine, and chorus does not implement it.
template <typename... Pieces>
absl::Status Unsupported(const Pieces&... pieces) {
  return absl::UnimplementedError(absl::StrCat(pieces...));
}

// Puts "context: " before an error's message.
inline absl::Status Annotate(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

template <typename T>
absl::StatusOr<T> Annotate(absl::StatusOr<T> value, std::string_view context) {
  if (value.ok()) return value;
  return Annotate(value.status(), context);
}

}  // namespace chorus

#define RETURN_IF_ERROR(expression)                                       \
  do {                                                                    \
    if (absl::Status chorus_status = (expression); !chorus_status.ok()) { \
      return chorus_status;                                               \
    }                                                                     \
  } while (false)

#define CHORUS_JOIN_INNER(a, b) a##b
#define CHORUS_JOIN(a, b) CHORUS_JOIN_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define CHORUS_ASSIGN_OR_RETURN(result, target, ...)   \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSIGN_OR_RETURN(target, ...) \
  CHORUS_ASSIGN_OR_RETURN(CHORUS_JOIN(chorus_result_, __LINE__), target, __VA_ARGS__)
