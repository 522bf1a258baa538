// A string or regular expression to search for, matched as Oniguruma would match it.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "text/tokenizer/component.h"
#include "text/tokenizer/fragment.h"

struct pcre2_real_code_8;

namespace chorus::tokenization {

inline constexpr size_t kMaxPatternBytes = size_t{1} << 16;

// Safe to use from several threads.
class Pattern {
 public:
  static absl::StatusOr<Pattern> Regex(std::string_view expression);
  static absl::StatusOr<Pattern> Literal(std::string_view text);
  // The "pattern" of a Split or a Replace.
  static absl::StatusOr<Pattern> Of(const Component& step);

  // The matches from left to right. `text` is valid UTF-8. Fails if the expression backtracks
  // out of proportion to the text.
  absl::StatusOr<std::vector<Range>> FindAll(std::string_view text) const;

 private:
  explicit Pattern(std::shared_ptr<const pcre2_real_code_8> code) : code_(std::move(code)) {}
  static absl::StatusOr<Pattern> Compile(std::string_view source, uint32_t options);

  std::shared_ptr<const pcre2_real_code_8> code_;
};

}  // namespace chorus::tokenization
