// The regular expression of a `pattern`, searched for as ECMA-262 or Python's `re` would.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "text/schema/values.h"

struct pcre2_real_code_8;

namespace chorus::schema {

inline constexpr size_t kMaxSearchPatternBytes = 16 << 10;

class SearchPattern {
 public:
  static absl::StatusOr<SearchPattern> Compile(std::string_view source);

  // Whether some part of `text` matches. Takes its work out of `steps_left`, and gives no answer if
  // that runs out.
  std::optional<bool> Search(std::string_view text, Reading reading, int64_t& steps_left) const;

  const std::string& source() const { return source_; }

 private:
  std::string source_;
  std::array<std::shared_ptr<pcre2_real_code_8>, 2> codes_;  // by Reading
};

}  // namespace chorus::schema
