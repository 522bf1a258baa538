#include "server/replies.h"

#include "util/json.h"

namespace chorus::server {

std::string ErrorBody(const HttpError& error) {
  const char* type = error.status >= kServerError       ? "server_error"
                     : error.status == kTooManyRequests ? "rate_limit_error"
                                                        : "invalid_request_error";
  return DumpJson({{"error",
                    {{"message", error.message},
                     {"type", type},
                     {"param", nullptr},
                     {"code", error.code.empty() ? Json() : Json(error.code)}}}});
}

}  // namespace chorus::server
