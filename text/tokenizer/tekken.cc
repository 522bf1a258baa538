#include "text/tokenizer/tekken.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/component.h"
#include "text/tokenizer/ranked_tokens.h"
#include "text/tokenizer/side_files.h"
#include "util/status.h"

namespace chorus::tokenization {
namespace {

// The special tokens of a file from before version 7, which doesn't list them.
constexpr auto kFirstTekkenSpecials = std::to_array<std::string_view>({"<unk>",
                                                                       "<s>",
                                                                       "</s>",
                                                                       "[INST]",
                                                                       "[/INST]",
                                                                       "[AVAILABLE_TOOLS]",
                                                                       "[/AVAILABLE_TOOLS]",
                                                                       "[TOOL_RESULTS]",
                                                                       "[/TOOL_RESULTS]",
                                                                       "[TOOL_CALLS]",
                                                                       "[IMG]",
                                                                       "<pad>",
                                                                       "[IMG_BREAK]",
                                                                       "[IMG_END]",
                                                                       "[PREFIX]",
                                                                       "[MIDDLE]",
                                                                       "[SUFFIX]",
                                                                       "[SYSTEM_PROMPT]",
                                                                       "[/SYSTEM_PROMPT]",
                                                                       "[TOOL_CONTENT]"});

// The special tokens, which take the first `count` ids.
absl::StatusOr<std::vector<std::string>> ReadTekkenSpecials(const Component& file, size_t count) {
  std::vector<std::string> names(count);
  for (size_t id = 0; id < count; ++id) names[id] = absl::StrCat("<SPECIAL_", id, ">");
  if (!file.Find("special_tokens")) {
    std::copy_n(kFirstTekkenSpecials.begin(), std::min(count, kFirstTekkenSpecials.size()),
                names.begin());
    return names;
  }
  ASSIGN_OR_RETURN(const std::vector<Component> entries, file.List("special_tokens"));
  for (const Component& entry : entries) {
    ASSIGN_OR_RETURN(const size_t rank, entry.Count("rank"));
    if (rank >= count) return Invalid(entry.name(), ".rank is not below ", count);
    ASSIGN_OR_RETURN(names[rank], entry.String("token_str"));
  }
  return names;
}

absl::StatusOr<BareTokenizer> DescribeTekken(const Component& file) {
  ASSIGN_OR_RETURN(const Component config, file.Member("config"));
  ASSIGN_OR_RETURN(const std::string pattern, config.String("pattern"));
  ASSIGN_OR_RETURN(const size_t size, config.Count("default_vocab_size"));
  ASSIGN_OR_RETURN(const size_t specials, config.Count("default_num_special_tokens"));
  if (size > kMaxVocabSize || specials > size)
    return Invalid("config: expected at most ", kMaxVocabSize, " tokens, special ones included");

  BareTokenizer bare{.add_bos = true};
  ASSIGN_OR_RETURN(bare.special, ReadTekkenSpecials(file, specials));
  for (const std::string& name : bare.special) {
    bare.tables.ids.push_back(static_cast<TokenId>(bare.tables.tokens.size()));
    bare.tables.tokens.Add(name);
  }
  ASSIGN_OR_RETURN(const std::vector<Component> entries, file.List("vocab"));
  std::vector<std::string> ranked(std::min(entries.size(), size - specials));
  for (size_t rank = 0; rank < ranked.size(); ++rank) {
    ASSIGN_OR_RETURN(const std::string text, entries[rank].String("token_bytes"));
    if (!absl::Base64Unescape(text, &ranked[rank]) || ranked[rank].size() > kMaxAddedTokenBytes) {
      return Invalid(entries[rank].name(), ".token_bytes is not the Base64 of up to ",
                     kMaxAddedTokenBytes, " bytes");
    }
  }
  AddRankedTokens(ranked, bare.tables);
  bare.settings = SplitThenBytes(pattern, /*add_prefix_space=*/false);
  bare.settings["model"]["ignore_merges"] = true;
  bare.named = {
      {"bos_token", "<s>"}, {"eos_token", "</s>"}, {"pad_token", "<pad>"}, {"unk_token", "<unk>"}};
  return bare;
}

}  // namespace

absl::StatusOr<TokenizerFile> ReadTekken(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const SideFiles side, SideFiles::Read(path.parent_path()));
  ASSIGN_OR_RETURN(const Json json, ReadJsonObject(path));
  ASSIGN_OR_RETURN(BareTokenizer bare, Annotate(DescribeTekken({json, ""}), path.string()));
  return side.Complete(std::move(bare));
}

}  // namespace chorus::tokenization
