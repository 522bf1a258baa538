#include "hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "util/file.h"
#include "util/status.h"

namespace chorus::hub {
namespace {

// A job's first token should come within a second of its start.
constexpr double kDefaultCheckSeconds = 0.5;
constexpr double kDefaultStallSeconds = 20;
constexpr double kMaxTimeoutSeconds = 24 * 3600;

// The value of the first of these variables that is set and not empty.
std::string FirstSet(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return "";
}

bool IsOn(std::initializer_list<const char*> names) {
  const std::string value = absl::AsciiStrToLower(FirstSet(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::string HomeFolder() {
  if (std::string home = FirstSet({"HOME"}); !home.empty()) return home;
  const passwd* user = getpwuid(getuid());
  return user != nullptr ? user->pw_dir : "~";
}

// Python's client expands a leading "~", and we must look where it does.
std::filesystem::path PathFrom(std::initializer_list<const char*> names,
                               const std::filesystem::path& fallback) {
  std::string path = FirstSet(names);
  if (path.empty()) path = fallback;
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, HomeFolder());
  return path;
}

absl::StatusOr<std::chrono::milliseconds> TimeoutFrom(const char* name, double seconds) {
  const std::string text = FirstSet({name});
  if (!text.empty() && !(absl::SimpleAtod(text, &seconds) && seconds > 0)) {
    return Invalid(name, " must be a positive number of seconds, not '", text, "'");
  }
  const double milliseconds = std::ceil(1000 * std::min(seconds, kMaxTimeoutSeconds));
  return std::chrono::milliseconds(static_cast<int64_t>(milliseconds));
}

}  // namespace

absl::StatusOr<Settings> ReadSettings() {
  Settings settings;
  settings.endpoint = FirstSet({"HF_ENDPOINT"});
  if (settings.endpoint.empty()) settings.endpoint = "https://huggingface.co";
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
    return Invalid("HF_ENDPOINT must start with https:// or http://");
  }

  const auto home = PathFrom({"HF_HOME"}, PathFrom({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  settings.cache = PathFrom({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  settings.token_file = PathFrom({"HF_TOKEN_PATH"}, home / "token");
  settings.ca_file = FirstSet({"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"});
  settings.ca_folder = FirstSet({"SSL_CERT_DIR"});
  settings.offline = IsOn({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  ASSIGN_OR_RETURN(settings.check_timeout,
                   TimeoutFrom("CHORUS_HUB_CHECK_TIMEOUT", kDefaultCheckSeconds));
  ASSIGN_OR_RETURN(settings.stall_timeout,
                   TimeoutFrom("HF_HUB_DOWNLOAD_TIMEOUT", kDefaultStallSeconds));
  return settings;
}

absl::StatusOr<std::string> FindToken(const std::string& given, const Settings& settings) {
  std::string token = given;
  std::string source = "the given Hub token";
  if (token.empty() && IsOn({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return token;
  if (token.empty()) {
    token = FirstSet({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
    source = "HF_TOKEN";
  }
  if (token.empty() && PathExists(settings.token_file)) {
    ASSIGN_OR_RETURN(token, ReadTextFile(settings.token_file));
    source = settings.token_file;
  }
  absl::StripAsciiWhitespace(&token);
  // A line break would start another HTTP header.
  if (!std::ranges::all_of(token, absl::ascii_isgraph)) {
    return Invalid(source, " holds a character that no token has; copy the token again");
  }
  return token;
}

}  // namespace chorus::hub
