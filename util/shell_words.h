// Writes commands that a user can paste into a shell, and reads them back.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"

namespace chorus {

inline std::string QuoteForShell(const std::string& word) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("-_./=:,+@%").find(c) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  return "'" + absl::StrReplaceAll(word, {{"'", "'\\''"}}) + "'";
}

// So that it isn't taken for a flag either.
inline std::string QuotePath(const std::string& path) {
  return QuoteForShell(path.starts_with('-') && path != "-" ? "./" + path : path);
}

// Of a command whose words QuoteForShell wrote.
inline std::vector<std::string> SplitShellWords(std::string_view command) {
  std::vector<std::string> words(1);
  bool quoted = false;
  for (size_t i = 0; i < command.size(); ++i) {
    if (command[i] == '\'') {
      quoted = !quoted;
    } else if (!quoted && command[i] == ' ') {
      words.emplace_back();
    } else {
      if (!quoted && command[i] == '\\' && i + 1 < command.size()) ++i;
      words.back() += command[i];
    }
  }
  return words;
}

}  // namespace chorus
