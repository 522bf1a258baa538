// Reads the YAML file that --config names into keys and values. config_flags.h interprets them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace chorus {

inline constexpr size_t kMaxConfigBytes = size_t{1} << 20;  // also after expanding aliases

struct ConfigEntry {
  enum class Kind { kScalar, kList, kObject };

  std::string place;  // "FILE, line N"
  std::string key;
  Kind kind = Kind::kScalar;
  // Scalars are text as it was typed, since only the flag knows whether 010 or no is a number, a
  // switch or a word. An object is one value, as JSON.
  std::vector<std::string> values;
};

// `name` is for messages, which never show a value: it may be a secret.
absl::StatusOr<std::vector<ConfigEntry>> ParseConfigEntries(std::string_view text,
                                                            const std::string& name);
absl::StatusOr<std::vector<ConfigEntry>> ReadConfigEntries(const std::string& path);

// true, yes or on, and their opposites, in any case.
std::optional<bool> ParseYamlBool(std::string_view text);

}  // namespace chorus
