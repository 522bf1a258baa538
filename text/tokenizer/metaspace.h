// The settings that the Metaspace pre-tokenizer and decoder share.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "text/tokenizer/component.h"

namespace chorus::tokenization {

struct Metaspace {
  enum class Prepend { kAlways, kFirst, kNever };

  static absl::StatusOr<Metaspace> Read(const Component& step);

  std::string marker;  // the character that stands for a space
  Prepend prepend;
  bool split;
};

}  // namespace chorus::tokenization
