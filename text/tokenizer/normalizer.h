// Rewrites text before it is split into words.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "text/tokenizer/component.h"
#include "text/tokenizer/fragment.h"

namespace chorus::tokenization {

// Chained replacements could otherwise grow a text exponentially. NFKC needs 11.
inline constexpr size_t kMaxTextGrowth = 64;

struct NormalizedText {
  std::string text;
  size_t head = 0;  // as in Fragment

  Fragment view() const { return {text, head}; }
};

class Normalizer {
 public:
  // `max_bytes` bounds the result of a step that can multiply the text.
  using Step = std::function<absl::Status(NormalizedText& value, size_t max_bytes)>;

  static absl::StatusOr<Normalizer> Create(const Component& file);

  absl::StatusOr<NormalizedText> Apply(Fragment fragment) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace chorus::tokenization
