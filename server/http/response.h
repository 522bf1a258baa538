// The bytes of responses.
#pragma once

#include <string>
#include <string_view>

namespace chorus::http {

// What a request says about the form of its response.
struct Framing {
  bool http11 = true;  // else HTTP/1.0, which has no chunks
  bool head_only = false;
  bool keep_alive = false;
};

inline constexpr std::string_view kContinueResponse = "HTTP/1.1 100 Continue\r\n\r\n";

std::string FormatResponse(const Framing& framing, int status, std::string_view content_type,
                           std::string_view body);

// A stream of server-sent events.
std::string FormatStreamStart(const Framing& framing);
std::string FormatEvent(const Framing& framing, std::string_view data);
std::string FormatStreamEnd(const Framing& framing);

}  // namespace chorus::http
