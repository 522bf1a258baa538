// A stretch of text on its way through the normalizer and the pre-tokenizer.
#pragma once

#include <algorithm>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace chorus::tokenization {

// Byte offsets; `end` is exclusive.
struct Range {
  size_t begin;
  size_t end;
};

struct Fragment {
  std::string_view text;
  // How many leading bytes derive from the first character of the whole input. Metaspace's scheme
  // "first" marks a fragment only if some do.
  size_t head = 0;

  Fragment Slice(size_t begin, size_t end) const {
    return {text.substr(begin, end - begin), std::clamp(head, begin, end) - begin};
  }
};

// Receives non-empty fragments in order. The text is valid only during the call.
using FragmentSink = absl::FunctionRef<absl::Status(Fragment)>;

}  // namespace chorus::tokenization
