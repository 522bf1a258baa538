#include "server/http/response.h"

#include <boost/beast/http/status.hpp>
#include <ctime>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace chorus::http {
namespace {

std::string DateField() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  gmtime_r(&now, &parts);
  char text[64];
  return {text, std::strftime(text, sizeof text, "Date: %a, %d %b %Y %H:%M:%S GMT\r\n", &parts)};
}

// The status line, and the fields that don't describe the body.
std::string CommonHeader(const Framing& framing, int status) {
  const auto reason =
      boost::beast::http::obsolete_reason(boost::beast::http::int_to_status(status));
  std::string header =
      absl::StrCat("HTTP/1.1 ", status, " ", std::string_view(reason.data(), reason.size()), "\r\n",
                   DateField(), "Connection: ", framing.keep_alive ? "keep-alive" : "close",
                   "\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n");
  if (status == 401) header += "WWW-Authenticate: Bearer\r\n";
  if (status == 429 || status == 503) header += "Retry-After: 1\r\n";
  return header;
}

}  // namespace

std::string FormatResponse(const Framing& framing, int status, std::string_view content_type,
                           std::string_view body) {
  std::string response = CommonHeader(framing, status);
  if (status == 204) return response + "\r\n";
  if (!content_type.empty()) absl::StrAppend(&response, "Content-Type: ", content_type, "\r\n");
  absl::StrAppend(&response, "Content-Length: ", body.size(), "\r\n\r\n");
  if (!framing.head_only) response += body;
  return response;
}

std::string FormatStreamStart(const Framing& framing) {
  // X-Accel-Buffering keeps a proxy such as nginx from holding events back.
  return absl::StrCat(CommonHeader(framing, 200),
                      "Content-Type: text/event-stream; charset=utf-8\r\nX-Accel-Buffering: no\r\n",
                      framing.http11 ? "Transfer-Encoding: chunked\r\n" : "", "\r\n");
}

std::string FormatEvent(const Framing& framing, std::string_view data) {
  if (framing.head_only) return "";
  constexpr std::string_view kNextLine = "\ndata: ";
  std::string event = absl::StrCat(
      "data: ",
      absl::StrReplaceAll(data, {{"\r\n", kNextLine}, {"\r", kNextLine}, {"\n", kNextLine}}),
      "\n\n");
  if (!framing.http11) return event;
  return absl::StrCat(absl::Hex(event.size()), "\r\n", event, "\r\n");
}

std::string FormatStreamEnd(const Framing& framing) {
  return framing.http11 && !framing.head_only ? "0\r\n\r\n" : "";
}

}  // namespace chorus::http
