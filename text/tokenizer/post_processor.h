// The special tokens that a post-processor puts around a single text.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "text/token.h"
#include "text/tokenizer/component.h"

namespace chorus::tokenization {

struct PostProcessor {
  static absl::StatusOr<PostProcessor> Create(const Component& file, int vocab_size);

  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;
};

}  // namespace chorus::tokenization
