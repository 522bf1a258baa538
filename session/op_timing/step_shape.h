// A step whose sequences are all alike.
#pragma once

#include <string>

#include "absl/strings/str_cat.h"

namespace chorus::bench {

// Each of `rows` sequences has `context` tokens in the cache, and gets `tokens` more.
struct StepShape {
  int rows;
  int tokens;
  int context = 0;

  // As --steps takes it: "256x1@1024".
  std::string Name() const {
    return absl::StrCat(rows, "x", tokens, context > 0 ? absl::StrCat("@", context) : "");
  }
};

}  // namespace chorus::bench
