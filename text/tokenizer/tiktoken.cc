#include "text/tokenizer/tiktoken.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/ranked_tokens.h"
#include "text/tokenizer/side_files.h"
#include "util/file.h"
#include "util/status.h"

namespace chorus::tokenization {
namespace {

constexpr std::string_view kKimiClass = "TikTokenTokenizer";
// They follow the ranks. Those that tokenizer_config.json doesn't list get a placeholder.
constexpr int kKimiAddedTokens = 256;

// Han characters make words of their own. Kimi takes them out of its classes of letters with "&&",
// which we can't translate, so these classes list what they leave out.
std::string KimiPattern() {
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string upper = R"([^\p{Ll}\p{Han}\p{N}\p{P}\p{S}\p{Z}\p{C}])";
  const std::string lower = R"([^\p{Lu}\p{Lt}\p{Han}\p{N}\p{P}\p{S}\p{Z}\p{C}])";
  const std::string ending = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?";
  return absl::StrCat(R"(\p{Han}+|)", lead, upper, "*", lower, "+", ending, "|", lead, upper, "+",
                      lower, "*", ending,
                      R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
}

// Each line is a token's bytes in Base64, a space, and its rank.
absl::StatusOr<std::vector<std::string>> ParseRanks(std::string_view text) {
  std::vector<std::string> ranked;
  absl::flat_hash_set<std::string> seen;
  for (const std::string_view line :
       absl::StrSplit(text, absl::ByAnyChar("\r\n"), absl::SkipEmpty())) {
    const std::pair<std::string_view, std::string_view> words =
        absl::StrSplit(line, absl::MaxSplits(' ', 1));
    const size_t expected = ranked.size();
    if (expected + kKimiAddedTokens >= kMaxVocabSize)
      return Invalid("it has more than the limit of ", kMaxVocabSize, " tokens");
    std::string& bytes = ranked.emplace_back();
    size_t rank = 0;
    if (!absl::Base64Unescape(words.first, &bytes) || bytes.empty() ||
        bytes.size() > kMaxAddedTokenBytes || !absl::SimpleAtoi(words.second, &rank) ||
        rank != expected) {
      return Invalid("line ", expected + 1, " is not the Base64 of 1 to ", kMaxAddedTokenBytes,
                     " bytes followed by the rank ", expected);
    }
    if (!seen.insert(bytes).second) return Invalid("line ", expected + 1, " repeats a token");
  }
  if (std::ranges::count(ranked, 1U, &std::string::size) != 256)
    return Invalid("it lacks a token for some byte; the file may be cut short");
  return ranked;
}

}  // namespace

absl::StatusOr<TokenizerFile> ReadTiktoken(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const SideFiles side, SideFiles::Read(path.parent_path()));
  if (side.TokenizerClass() != kKimiClass) {
    return Unsupported(path.string(),
                       " doesn't say how to split text, and chorus knows that only for Kimi's, "
                       "whose tokenizer_config.json has the tokenizer_class ",
                       kKimiClass, "; give a tokenizer.json");
  }
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  ASSIGN_OR_RETURN(const std::vector<std::string> ranked,
                   Annotate(ParseRanks(text), path.string()));

  BareTokenizer bare;
  AddRankedTokens(ranked, bare.tables);
  for (int i = 0; i < kKimiAddedTokens; ++i) {
    const auto id = static_cast<TokenId>(ranked.size()) + i;
    bare.placeholders[id] = absl::StrCat("<|reserved_token_", id, "|>");
  }
  bare.settings = SplitThenBytes(KimiPattern(), /*add_prefix_space=*/false);
  bare.settings["model"]["ignore_merges"] = true;
  bare.named = {{"bos_token", "[BOS]"}, {"eos_token", "[EOS]"}};
  return side.Complete(std::move(bare));
}

}  // namespace chorus::tokenization
