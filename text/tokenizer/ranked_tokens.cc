#include "text/tokenizer/ranked_tokens.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "text/tokenizer/byte_level.h"

namespace chorus::tokenization {
namespace {

std::string InByteAlphabet(std::string_view bytes) {
  std::string text;
  AppendInByteAlphabet(bytes, text);
  return text;
}

}  // namespace

void AddRankedTokens(std::span<const std::string> ranked, BpeTables& tables) {
  absl::flat_hash_map<std::string_view, size_t> ranks;
  for (const std::string& bytes : ranked) ranks.emplace(bytes, ranks.size());
  for (const std::string_view bytes : ranked) {
    tables.ids.push_back(static_cast<TokenId>(tables.tokens.size()));
    tables.tokens.Add(InByteAlphabet(bytes));
    std::vector<size_t> cuts;
    for (size_t cut = 1; cut < bytes.size(); ++cut) {
      if (ranks.contains(bytes.substr(0, cut)) && ranks.contains(bytes.substr(cut)))
        cuts.push_back(cut);
    }
    std::ranges::sort(cuts, {}, [&](size_t cut) { return ranks.at(bytes.substr(0, cut)); });
    for (const size_t cut : cuts) {
      tables.merges.Add(InByteAlphabet(bytes.substr(0, cut)));
      tables.merges.Add(InByteAlphabet(bytes.substr(cut)));
    }
  }
}

}  // namespace chorus::tokenization
