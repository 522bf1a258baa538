#include "server/http/guard.h"

#include <arpa/inet.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace chorus::http {
namespace {

// `host` is the value of a Host header. Its port may be any, as that of an ssh tunnel is.
bool NamesThisMachine(std::string_view host) {
  const size_t colon = host.rfind(':');
  if (colon != std::string_view::npos && !host.ends_with(']')) {
    if (!std::ranges::all_of(host.substr(colon + 1), absl::ascii_isdigit)) return false;
    host = host.substr(0, colon);
  }
  if (host.starts_with('[') && host.ends_with(']')) {
    return absl::StrContains(host, ':') && IsLoopbackAddress(host.substr(1, host.size() - 2));
  }
  return absl::EqualsIgnoreCase(host, "localhost") ||
         (!absl::StrContains(host, ':') && IsLoopbackAddress(host));
}

bool ComesFromAPage(const Field& field, bool has_key) {
  const auto is = [&](std::string_view name) { return absl::EqualsIgnoreCase(field.name, name); };
  if (is("Origin")) return true;
  // A page's images and links send no Origin. "none" is an address that the user typed, or else a
  // prefetch, which has a Sec-Purpose.
  if (is("Sec-Fetch-Site")) return field.value != "none";
  if (is("Sec-Purpose")) return true;
  // Older browsers show themselves only by these, and cannot add a key to such a request.
  return !has_key && (is("Referer") || (is("Accept") && field.value.starts_with("image/")));
}

// The time that this takes does not tell how much of a guess is right.
bool EqualsSecret(std::string_view guess, std::string_view secret) {
  volatile size_t difference = guess.size() ^ secret.size();
  for (size_t i = 0; i < guess.size(); ++i) {
    difference = difference | static_cast<unsigned char>(guess[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

bool CarriesKey(const Head& head, std::string_view api_key) {
  constexpr std::string_view kScheme = "Bearer ";
  // Only the first counts, or one request could make many guesses.
  const auto field = std::ranges::find_if(head.fields, [](const Field& each) {
    return absl::EqualsIgnoreCase(each.name, "Authorization");
  });
  return field != head.fields.end() && absl::StartsWithIgnoreCase(field->value, kScheme) &&
         EqualsSecret(absl::StripAsciiWhitespace(field->value.substr(kScheme.size())), api_key);
}

}  // namespace

std::optional<Refusal> Guard(const Head& head, std::string_view api_key) {
  const bool has_key = !api_key.empty();
  for (const Field& field : head.fields) {
    if (ComesFromAPage(field, has_key)) {
      return Refusal{403, "requests from web pages are refused, and this one's " +
                              absl::AsciiStrToLower(field.name) + " header marks it as one"};
    }
    // A page can make its own domain resolve to this machine. Only Host then gives it away.
    if (!has_key && absl::EqualsIgnoreCase(field.name, "Host") && !NamesThisMachine(field.value)) {
      return Refusal{403,
                     "the Host header must be localhost or a loopback address, unless the server "
                     "is started with --api-key"};
    }
  }
  // A probe has no body. If it could, a stranger could use up the memory that is meant for bodies.
  const bool is_probe =
      head.path == "/health" && (head.method == "GET" || head.method == "HEAD") && !head.has_body;
  if (has_key && !is_probe && !CarriesKey(head, api_key)) {
    return Refusal{401, "the API key is missing or wrong; send it as Authorization: Bearer KEY"};
  }
  return std::nullopt;
}

bool IsLoopbackAddress(std::string_view address) {
  if (absl::StrContains(address, '\0')) return false;
  const std::string text(address);
  if (in_addr v4{}; inet_pton(AF_INET, text.c_str(), &v4) == 1) {
    return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  in6_addr v6{};
  if (inet_pton(AF_INET6, text.c_str(), &v6) != 1) return false;
  return IN6_IS_ADDR_LOOPBACK(&v6) ||
         (IN6_IS_ADDR_V4MAPPED(&v6) && v6.s6_addr[12] == IN_LOOPBACKNET);
}

}  // namespace chorus::http
