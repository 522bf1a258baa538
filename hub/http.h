// Makes HTTP GET requests with libcurl, one at a time, over connections that stay open.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "hub/settings.h"

namespace chorus::hub {

// The URL's host and port, without any password: fit for a message.
std::string HostOf(std::string_view url);

// Percent-encodes `text`; slashes too, unless `keep_slashes`.
std::string EscapeUrl(std::string_view text, bool keep_slashes);

// The query of the rel="next" URL in a Link header; empty if there is none.
std::string NextPageQuery(std::string_view link);

class HttpClient {
 public:
  struct Request {
    std::string url;
    uint64_t first_byte = 0;
    std::chrono::milliseconds time_limit{0};  // 0: only the stall timeout applies
  };

  // Takes the next piece of a successful answer's body, which starts `offset` bytes into the
  // resource. A server may ignore Request::first_byte and start at 0.
  using Sink = absl::FunctionRef<absl::Status(uint64_t offset, std::string_view bytes)>;

  // `token` goes only to the scheme, host and port of a request's own URL, not along redirects.
  HttpClient(const Settings& settings, std::string token);

  // Follows redirects and returns the last status code. A transient failure is kUnavailable; an
  // error from `sink` is returned unchanged.
  absl::StatusOr<int> Get(const Request& request, Sink sink);

  // A header of the last answer; empty if it had none.
  std::string Header(const char* name) const;

 private:
  void Prepare(const Request& request);

  Settings settings_;
  std::string token_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

}  // namespace chorus::hub
