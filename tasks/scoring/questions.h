// Reads the questions of chorus decide.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "util/json.h"

namespace chorus {

// Each option is labelled with a letter, A-Z or a-z.
inline constexpr size_t kMaxOptions = 52;

struct Question {
  enum class Kind { kYesNo, kChoice, kRating };
  struct Option {
    std::string name;  // "true" and "false", a choice's key, or a level from 0
    std::string description;
  };

  std::string name;
  std::string type;  // as it was written
  Kind kind = Kind::kYesNo;
  std::string instructions;
  std::vector<Option> options;
};

// A typed table pads each row with the keys of all rows, as nulls. With `padded`, null options are
// skipped.
absl::StatusOr<std::vector<Question>> ReadQuestions(const Json& questions, bool padded);

// Text as it is, and any other value as JSON.
std::string PlainText(const Json& value);

}  // namespace chorus
