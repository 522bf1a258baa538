// Reads the fields of a request's JSON object, and refuses any that nobody has read, so that none
// is ignored in silence.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "util/json.h"

namespace chorus::server {

// A field that is null counts as missing. So does one of the wrong type, and Finish then says so.
class Fields {
 public:
  // `object` outlives this. Errors put `prefix`, such as "sampling_params.", before a field's name.
  explicit Fields(const Json& object, std::string prefix = "");

  const Json* Any(std::string_view name);
  std::optional<bool> Bool(std::string_view name);
  std::optional<std::string> Text(std::string_view name);
  std::optional<int64_t> Count(std::string_view name, int64_t least, int64_t most);
  // For fields that have no bearing on the response.
  void Skip(std::initializer_list<std::string_view> names);
  // For a field of which only one value is supported.
  void Only(std::string_view name, const Json& value);

  // Records that a field's value is wrong. `expected` completes "expected ...".
  void Reject(std::string_view name, std::string_view expected);
  // The first error. An unread field is one too, unless it is empty, or a return_* that is false.
  absl::Status Finish() const;

 private:
  const Json& object_;
  std::string prefix_;
  std::vector<std::string_view> read_;
  absl::Status status_;
};

}  // namespace chorus::server
