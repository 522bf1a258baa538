// Writes small tokenizer.json files for the tests.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/support/matchers.h"
#include "text/tokenizer/tokenizer.h"

namespace chorus {

// A token's id is its index. `tokens` need no JSON escapes. `members` and `model_members` are
// spliced into the file and its model, and each ends in a comma.
inline std::string ToyJson(const std::vector<std::string>& tokens, std::string_view members,
                           std::string_view model_members = R"("merges": [],)") {
  std::string vocab;
  for (size_t id = 0; id < tokens.size(); ++id) {
    absl::StrAppend(&vocab, id > 0 ? "," : "", "\"", tokens[id], "\":", id);
  }
  return absl::StrCat("{", members, R"("model": {)", model_members, R"("vocab": {)", vocab, "}}}");
}

inline absl::StatusOr<std::unique_ptr<Tokenizer>> LoadJson(std::string_view json) {
  return Tokenizer::Load(ScratchFolder().Write("tokenizer.json", json));
}

inline constexpr std::string_view kSpecialToken = R"("added_tokens": [{"id": 0, "content": "<s>",
    "special": true, "normalized": false, "single_word": false, "lstrip": false, "rstrip": false}],)";

}  // namespace chorus
