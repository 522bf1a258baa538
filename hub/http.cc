#include "hub/http.h"

#include <curl/curl.h>

#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "util/status.h"

namespace chorus::hub {
namespace {

constexpr long kMaxRedirects = 10;
constexpr long kBufferBytes = 512 << 10;
constexpr size_t kMaxErrorPageBytes = 1 << 20;

using Clock = std::chrono::steady_clock;

std::string LastHeader(CURL* curl, const char* name) {
  curl_header* header = nullptr;
  return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value
                                                                                 : "";
}

int StatusCode(CURL* curl) {
  long code = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
  return static_cast<int>(code);
}

// What libcurl's callbacks share during one request.
struct Transfer {
  absl::Status Receive(std::string_view bytes) {
    last_heard = Clock::now();
    const int code = StatusCode(curl);
    if (code != 200 && code != 206) {
      error_page_bytes += bytes.size();
      return error_page_bytes <= kMaxErrorPageBytes
                 ? absl::OkStatus()
                 : absl::UnavailableError(absl::StrCat("HTTP ", code));
    }
    if (!offset) {
      ASSIGN_OR_RETURN(offset, code == 206 ? RangeStart() : 0);
    }
    RETURN_IF_ERROR(sink(*offset, bytes));
    *offset += bytes.size();
    last_heard = Clock::now();  // time spent writing to disk is not a network stall
    return absl::OkStatus();
  }

  // From "Content-Range: bytes FIRST-LAST/SIZE".
  absl::StatusOr<uint64_t> RangeStart() const {
    const std::string header = LastHeader(curl, "Content-Range");
    const std::string_view range = absl::StripPrefix(header, "bytes ");
    uint64_t first = 0;
    if (absl::SimpleAtoi(range.substr(0, range.find('-')), &first)) return first;
    return absl::DataLossError("the server sent part of the file without saying which");
  }

  static size_t OnBody(char* data, size_t /*one*/, size_t count, void* context) {
    auto& transfer = *static_cast<Transfer*>(context);
    transfer.status = transfer.Receive({data, count});
    return transfer.status.ok() ? count : count + 1;  // any other count aborts
  }

  // libcurl's own low-speed limit averages over several seconds, so it notices a stall late.
  static int OnTick(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    auto& transfer = *static_cast<Transfer*>(context);
    if (Clock::now() - transfer.last_heard <= transfer.stall_timeout) return 0;
    transfer.status = absl::UnavailableError(
        absl::StrCat("nothing came for ", transfer.stall_timeout.count() / 1000.0, " s"));
    return 1;
  }

  CURL* curl;
  HttpClient::Sink sink;
  std::chrono::milliseconds stall_timeout;
  Clock::time_point last_heard = Clock::now();
  std::optional<uint64_t> offset;
  size_t error_page_bytes = 0;
  absl::Status status;
};

// Uses only libcurl's fixed texts: its detailed ones can quote a signed URL.
absl::Status ToStatus(CURLcode code) {
  const std::string_view cause = curl_easy_strerror(code);
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return absl::FailedPreconditionError(absl::StrCat(
          cause, "; set SSL_CERT_FILE to a file with the certificates that this network needs"));
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_TOO_MANY_REDIRECTS:
      return absl::FailedPreconditionError(absl::StrCat(cause, "; check HF_ENDPOINT"));
    default:
      return absl::UnavailableError(cause);
  }
}

}  // namespace

std::string HostOf(std::string_view url) {
  if (const size_t at = url.find("://"); at != url.npos) url.remove_prefix(at + 3);
  if (const size_t at = url.rfind('@'); at != url.npos) url.remove_prefix(at + 1);
  return std::string(url.substr(0, url.find_first_of("/?#")));
}

std::string EscapeUrl(std::string_view text, bool keep_slashes) {
  std::string escaped;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || absl::StrContains("-._~", c) || (keep_slashes && c == '/')) {
      escaped += c;
    } else {
      absl::StrAppendFormat(&escaped, "%%%02X", static_cast<unsigned char>(c));
    }
  }
  return escaped;
}

std::string NextPageQuery(std::string_view link) {
  for (const std::string_view entry : absl::StrSplit(link, '<')) {
    const size_t query = entry.find('?');
    const size_t end = entry.find('>');
    if (end == entry.npos || query > end) continue;
    const std::string_view relation = entry.substr(end);
    if (absl::StrContains(relation, "rel=\"next\"") || absl::StrContains(relation, "rel=next")) {
      return std::string(entry.substr(query + 1, end - query - 1));
    }
  }
  return "";
}

HttpClient::HttpClient(const Settings& settings, std::string token)
    : settings_(settings), token_(std::move(token)), curl_(curl_easy_init(), curl_easy_cleanup) {}

void HttpClient::Prepare(const Request& request) {
  CURL* curl = curl_.get();
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "chorus/" CHORUS_VERSION);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, kBufferBytes);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, kMaxRedirects);
  curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR,
                   request.url.starts_with("https:") ? "https" : "http,https");
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, static_cast<long>(request.time_limit.count()));
#if CURL_AT_LEAST_VERSION(7, 87, 0)
  // Otherwise a timeout waits for a name lookup that hangs, as it does on many compute nodes.
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
#endif
  if (request.first_byte > 0) {
    curl_easy_setopt(curl, CURLOPT_RANGE, absl::StrCat(request.first_byte, "-").c_str());
  }
  if (!settings_.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, settings_.ca_file.c_str());
  if (!settings_.ca_folder.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAPATH, settings_.ca_folder.c_str());
  }
}

absl::StatusOr<int> HttpClient::Get(const Request& request, Sink sink) {
  CURL* curl = curl_.get();
  if (curl == nullptr) return absl::InternalError("libcurl cannot start");
  Prepare(request);

  // libcurl drops this header when a redirect changes the scheme, the host or the port.
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      token_.empty() ? nullptr
                     : curl_slist_append(nullptr, ("Authorization: Bearer " + token_).c_str()),
      curl_slist_free_all);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());

  Transfer transfer{.curl = curl, .sink = sink, .stall_timeout = settings_.stall_timeout};
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Transfer::OnBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, Transfer::OnTick);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  const CURLcode code = curl_easy_perform(curl);
  // Closing the connection later must not call into `transfer`.
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 1L);

  RETURN_IF_ERROR(transfer.status);
  if (code != CURLE_OK) return ToStatus(code);
  return StatusCode(curl);
}

std::string HttpClient::Header(const char* name) const { return LastHeader(curl_.get(), name); }

}  // namespace chorus::hub
