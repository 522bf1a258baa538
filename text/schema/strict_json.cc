#include "text/schema/strict_json.h"

#include "util/status.h"

namespace chorus::schema {

absl::StatusOr<Json> ParseStrictJson(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF"))
    return Invalid("not valid JSON at byte 1 (a byte order mark)");
  ASSIGN_OR_RETURN(Json value, ParseJson(text, INT64_MAX, LongIntegers::kKept));
  if (!Json::accept(text)) return Invalid("not valid JSON (JSON has no NaN or Infinity)");
  return value;
}

}  // namespace chorus::schema
