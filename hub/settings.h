// Where the Hub, its cache and the user's token are, as the environment says.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace chorus::hub {

struct Settings {
  std::string endpoint;  // with no slash at the end
  std::filesystem::path cache;
  std::filesystem::path token_file;
  std::string ca_file;  // empty: libcurl's default
  std::string ca_folder;
  bool offline = false;
  // How long to wait for the Hub to say whether a cached model is up to date.
  std::chrono::milliseconds check_timeout;
  // How long a connection may be silent.
  std::chrono::milliseconds stall_timeout;
};

absl::StatusOr<Settings> ReadSettings();

// `given`, else HF_TOKEN, else the saved login; empty if there is none.
absl::StatusOr<std::string> FindToken(const std::string& given, const Settings& settings);

}  // namespace chorus::hub
