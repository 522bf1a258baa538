// Answers an HTTP request with JSON, or with an error in OpenAI's form.
#pragma once

#include <string>
#include <string_view>

#include "server/http/server.h"

namespace chorus::server {

inline constexpr int kOk = 200;
inline constexpr int kBadRequest = 400;
inline constexpr int kForbidden = 403;
inline constexpr int kNotFound = 404;
inline constexpr int kMethodNotAllowed = 405;
inline constexpr int kTooManyRequests = 429;
inline constexpr int kServerError = 500;
inline constexpr int kUnavailable = 503;

struct HttpError {
  int status;
  std::string message;
  std::string_view code = "";  // OpenAI's name for the cause, if it has one
};

std::string ErrorBody(const HttpError& error);

inline void RespondJson(http::Exchange& exchange, std::string json, int status = kOk) {
  exchange.Respond(status, "application/json", std::move(json));
}
inline void Refuse(http::Exchange& exchange, const HttpError& error) {
  RespondJson(exchange, ErrorBody(error), error.status);
}

}  // namespace chorus::server
