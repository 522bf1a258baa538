#include "hub/remote_repo.h"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "hub/checksum.h"
#include "util/json.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::hub {
namespace {

constexpr int kMaxRetries = 5;
constexpr std::chrono::milliseconds kFirstBackoff(500);
constexpr uint32_t kMaxWaitSeconds = 300;  // the length of the Hub's rate-limit window

constexpr size_t kMaxAnswerBytes = 16 << 20;  // a page of 1,000 files is about 300 kB
constexpr int kMaxListingPages = 500;
constexpr size_t kMaxListingBytes = 128 << 20;
constexpr size_t kMaxServerMessageBytes = 300;

absl::Status Clear(File& file) {
  return ftruncate(file.descriptor(), 0) == 0 ? absl::OkStatus() : ErrnoError("write", file.name());
}

}  // namespace

RemoteRepo::RemoteRepo(const HubRequest& request, const Settings& settings,
                       const std::string& token)
    : request_(request), settings_(settings), token_(token), http_(settings, token) {}

absl::StatusOr<std::string> RemoteRepo::ResolveRevision(const std::string& revision,
                                                        Patience patience) {
  const std::string url = absl::StrCat(settings_.endpoint, api(), "/revision/",
                                       EscapeUrl(revision, /*keep_slashes=*/false), "?expand=sha");
  ASSIGN_OR_RETURN(const std::string answer, GetText(url, patience));
  absl::StatusOr<std::string> commit = ParseCommit(answer);
  if (!commit.ok()) return UnexpectedAnswer(commit.status());
  return commit;
}

absl::StatusOr<Listing> RemoteRepo::List(const std::string& commit, const std::string& revision,
                                         Patience patience) {
  absl::StatusOr<Listing> listing = ListTree(commit, patience);
  if (!absl::IsNotFound(listing.status()) || revision == commit) return listing;

  // Some mirrors list only a branch or tag. That is the commit's listing if it hasn't moved since.
  ASSIGN_OR_RETURN(listing, ListTree(revision, patience));
  ASSIGN_OR_RETURN(const std::string now, ResolveRevision(revision, patience));
  if (now == commit) return listing;
  return absl::UnavailableError(absl::StrCat(revision, " changed while ",
                                             HostOf(settings_.endpoint),
                                             " listed its files; run the same command again"));
}

absl::StatusOr<Listing> RemoteRepo::ListTree(const std::string& revision, Patience patience) {
  const std::string url = absl::StrCat(settings_.endpoint, api(), "/tree/",
                                       EscapeUrl(revision, /*keep_slashes=*/false), "?");
  Listing listing;
  std::string query = "recursive=true&expand=false";
  size_t bytes = 0;
  for (int page = 0; page < kMaxListingPages && bytes <= kMaxListingBytes; ++page) {
    ASSIGN_OR_RETURN(const std::string answer, GetText(url + query, patience));
    bytes += answer.size();
    absl::StatusOr<Listing> files = ParseTreePage(answer);
    if (!files.ok()) return UnexpectedAnswer(files.status());
    listing.merge(*files);
    // Take only the query: the link may name another host, which must not get the token.
    query = NextPageQuery(http_.Header("Link"));
    if (query.empty()) return listing;
  }
  return UnexpectedAnswer(Invalid("its list of files does not end"));
}

absl::StatusOr<bool> RemoteRepo::IsPublic() {
  const std::string url = absl::StrCat(settings_.endpoint, api(), "/revision/main?expand=private");
  ASSIGN_OR_RETURN(const std::string answer, GetText(url, Patience::kRetry));
  const absl::StatusOr<Json> info = ParseJson(answer);
  if (!info.ok()) return UnexpectedAnswer(info.status());
  const Json* is_private = FindMember(*info, "private");
  return is_private != nullptr && *is_private == false;
}

std::string RemoteRepo::FileUrl(const std::string& commit, const std::string& name) const {
  return absl::StrCat(settings_.endpoint, page(), "/resolve/", commit, "/",
                      EscapeUrl(name, /*keep_slashes=*/true));
}

absl::StatusOr<std::string> RemoteRepo::ReadText(const std::string& commit,
                                                 const std::string& name) {
  return GetText(FileUrl(commit, name), Patience::kRetry);
}

absl::Status RemoteRepo::Download(const std::string& commit, const std::string& name,
                                  const RepoFile& file, File& partial, Progress progress) {
  const std::string url = FileUrl(commit, name);
  // A second round starts from nothing, in case what an earlier run left was damaged.
  for (int round = 0; round < 2; ++round) {
    RETURN_IF_ERROR(Retry([&] { return GetRest(url, file.size, partial, progress); },
                          [&] { return partial.Size().value_or(0); }));
    ASSIGN_OR_RETURN(const bool intact, HasContent(partial, file));
    if (intact) return absl::OkStatus();
    RETURN_IF_ERROR(Clear(partial));
  }
  return absl::DataLossError(absl::StrCat("what ", HostOf(settings_.endpoint),
                                          " sent does not match its checksum; check HF_ENDPOINT "
                                          "and any proxy, or try again later"));
}

absl::Status RemoteRepo::GetRest(const std::string& url, uint64_t size, File& partial,
                                 Progress progress) {
  ASSIGN_OR_RETURN(uint64_t done, partial.Size());
  RETURN_IF_ERROR(progress(done));
  if (done >= size) return absl::OkStatus();

  const auto append = [&](uint64_t offset, std::string_view bytes) -> absl::Status {
    if (offset == 0 && done > 0) {
      RETURN_IF_ERROR(Clear(partial));
      done = 0;
    }
    if (offset != done) return UnexpectedAnswer(Invalid("it is the wrong part of the file"));
    if (bytes.size() > size - done) {
      RETURN_IF_ERROR(Clear(partial));
      return UnexpectedAnswer(Invalid("it is longer than the listed ", size, " bytes"));
    }
    RETURN_IF_ERROR(partial.Write(bytes));
    done += bytes.size();
    return progress(done);
  };
  RETURN_IF_ERROR(Get({.url = url, .first_byte = done}, append));
  if (done == size) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat(HostOf(settings_.endpoint), " sent only ", done, " of ", size, " bytes"));
}

absl::StatusOr<std::string> RemoteRepo::GetText(const std::string& url, Patience patience) {
  HttpClient::Request request{.url = url};
  if (patience == Patience::kOneQuickTry) request.time_limit = settings_.check_timeout;
  std::string text;
  const auto attempt = [&] {
    text.clear();
    return Get(request, [&](uint64_t /*offset*/, std::string_view bytes) {
      text += bytes;
      if (text.size() <= kMaxAnswerBytes) return absl::OkStatus();
      return UnexpectedAnswer(Invalid("it is longer than ", kMaxAnswerBytes >> 20, " MiB"));
    });
  };
  RETURN_IF_ERROR(patience == Patience::kRetry ? Retry(attempt, [] { return 0; }) : attempt());
  return text;
}

absl::Status RemoteRepo::Get(const HttpClient::Request& request, HttpClient::Sink sink) {
  requested_wait_.reset();
  absl::Status sink_status;
  const absl::StatusOr<int> code = http_.Get(request, [&](uint64_t offset, std::string_view bytes) {
    return sink_status = sink(offset, bytes);
  });
  RETURN_IF_ERROR(sink_status);
  if (!code.ok()) return Annotate(code.status(), "no answer from " + HostOf(settings_.endpoint));
  if (*code == 200 || *code == 206) return absl::OkStatus();
  requested_wait_ = RequestedWait();
  return ExplainStatusCode(*code);
}

absl::Status RemoteRepo::Retry(absl::FunctionRef<absl::Status()> attempt,
                               absl::FunctionRef<uint64_t()> progress) {
  uint64_t furthest = progress();
  for (int failures = 0;; ++failures) {
    absl::Status status = attempt();
    if (!absl::IsUnavailable(status)) return status;
    if (const uint64_t reached = progress(); reached > furthest) {
      furthest = reached;
      failures = 0;
    }
    if (failures == kMaxRetries) {
      return absl::UnavailableError(absl::StrCat(
          status.message(), ", after ", kMaxRetries + 1,
          " tries. Check the network and run the same command again; it resumes the download"));
    }
    const std::chrono::milliseconds wait =
        requested_wait_ ? *requested_wait_ : kFirstBackoff * (1 << failures);
    if (request_.on_notice) {
      request_.on_notice(
          absl::StrCat(status.message(), "; trying again in ", wait.count() / 1000.0, " s"));
    }
    std::this_thread::sleep_for(wait);
  }
}

absl::Status RemoteRepo::ExplainStatusCode(int code) const {
  const std::string kind = http_.Header("X-Error-Code");
  const std::string host = HostOf(settings_.endpoint);
  const std::string_view noun = is_dataset() ? "dataset" : "model";
  const std::string_view revision = is_dataset() ? "the revision after @" : "--revision";
  const std::string answer = absl::StrCat(" (HTTP ", code, ServerMessage(), ")");
  const std::string_view about_token =
      token_.empty() ? "give a token with --hf-token, HF_TOKEN or `hf auth login`"
                     : "check that your token is valid and may read it";
  const auto error = [](absl::StatusCode status, const auto&... pieces) {
    return absl::Status(status, absl::StrCat(pieces...));
  };
  using enum absl::StatusCode;
  if (code == 408 || code == 429 || code >= 500) {
    return error(kUnavailable, host, code == 429 ? " limits our requests" : " is failing", answer);
  }
  if (kind == "GatedRepo") {
    return error(kPermissionDenied, "the ", noun, " is gated", answer, ". Ask for access at ", host,
                 page(), ", and ", about_token);
  }
  if (kind == "RevisionNotFound") {
    return error(kNotFound, "it has no such branch, tag or commit", answer, "; check ", revision);
  }
  if (kind == "EntryNotFound") return error(kNotFound, host, " has no such file", answer);
  // The Hub doesn't tell strangers whether a private repository exists.
  if (code == 401 || kind == "RepoNotFound") {
    return error(kNotFound, host, " has no such ", noun, ", or it is private", answer,
                 ". Check the name; for a private ", noun, ", ", about_token);
  }
  if (code == 403)
    return error(kPermissionDenied, host, " refuses access", answer, "; ", about_token);
  if (code == 404) {
    return error(kNotFound, host, " does not have it", answer, "; check the name and ", revision);
  }
  return error(kFailedPrecondition, host, " refuses the request", answer);
}

absl::Status RemoteRepo::UnexpectedAnswer(const absl::Status& cause) const {
  // Redact the token: a parser's error may quote the response, which may echo the request.
  std::string detail(cause.message());
  if (!token_.empty()) absl::StrReplaceAll({{token_, "***"}}, &detail);
  return absl::FailedPreconditionError(absl::StrCat("unexpected answer from ",
                                                    HostOf(settings_.endpoint), ": ", detail,
                                                    "; check HF_ENDPOINT and any proxy"));
}

// ": what the server said", fit to print; or nothing.
std::string RemoteRepo::ServerMessage() const {
  std::string message = http_.Header("X-Error-Message");
  if (message.empty()) return message;
  if (!token_.empty()) absl::StrReplaceAll({{token_, "***"}}, &message);
  std::ranges::replace_if(message, [](char c) { return !absl::ascii_isprint(c); }, '?');
  return ": " + Abbreviate(message, kMaxServerMessageBytes);
}

// From "Retry-After: SECONDS", or from the Hub's `RateLimit: "api";r=0;t=SECONDS`.
std::optional<std::chrono::seconds> RemoteRepo::RequestedWait() const {
  std::string text = http_.Header("Retry-After");
  const std::string limit = absl::StrReplaceAll(http_.Header("RateLimit"), {{" ", ""}});
  constexpr std::string_view kUsedUp = ";r=0;t=";
  if (const size_t at = limit.find(kUsedUp); text.empty() && at != limit.npos) {
    text = limit.substr(at + kUsedUp.size());
    text = text.substr(0, text.find_first_of(";,"));
  }
  uint32_t seconds = 0;
  if (!absl::SimpleAtoi(text, &seconds)) return std::nullopt;
  return std::chrono::seconds(std::min(seconds, kMaxWaitSeconds));
}

}  // namespace chorus::hub
