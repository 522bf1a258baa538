#include "text/tokenizer/vocab_and_merges.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "text/tokenizer/side_files.h"
#include "util/file.h"
#include "util/status.h"

namespace chorus::tokenization {
namespace {

constexpr std::string_view kQwen2Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

absl::Status ReadVocab(const std::filesystem::path& path, BpeTables& tables) {
  ASSIGN_OR_RETURN(const Json vocab, ReadJsonObject(path));
  if (vocab.empty()) return Invalid(path.string(), " has no tokens");
  for (const auto& [token, id] : vocab.items()) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= kMaxVocabSize) {
      return Invalid(path.string(), ": the id of ", Quoted(token), " must be a whole number below ",
                     kMaxVocabSize);
    }
    tables.tokens.Add(token);
    tables.ids.push_back(id.get<TokenId>());
  }
  return absl::OkStatus();
}

absl::Status ReadMerges(const std::filesystem::path& path, BpeTables& tables) {
  ASSIGN_OR_RETURN(std::string text, ReadTextFile(path));
  if (text.empty()) return Invalid(path.string(), " is empty");
  // Byte-level tokens contain no white space, so line endings and padding can be normalized.
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
  int64_t number = 0;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.starts_with("#version")) continue;
    const size_t space = line.find(' ');
    if (space == std::string_view::npos || space != line.rfind(' ')) {
      return Invalid(path.string(), ": line ", number, " is not a pair of tokens");
    }
    tables.merges.Add(line.substr(0, space));
    tables.merges.Add(line.substr(space + 1));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TokenizerFile> ReadVocabAndMerges(const std::filesystem::path& vocab,
                                                 const std::filesystem::path& merges) {
  ASSIGN_OR_RETURN(const SideFiles side, SideFiles::Read(vocab.parent_path()));
  const std::string name = side.TokenizerClass();
  const bool add_prefix_space = side.Flag("add_prefix_space", false);
  BareTokenizer bare;
  if (name.starts_with("Qwen2Tokenizer")) {
    bare.settings = SplitThenBytes(kQwen2Pattern, add_prefix_space);
    bare.settings["normalizer"]["type"] = "NFC";
  } else if (name.empty() || name.starts_with("GPT2Tokenizer")) {
    bare.settings["pre_tokenizer"] = {{"type", "ByteLevel"},
                                      {"add_prefix_space", add_prefix_space}};
    bare.settings["decoder"]["type"] = "ByteLevel";
    bare.named["bos_token"] = "<|endoftext|>";
  } else {
    // Other classes keep the same two files, and split text in a way that only their code knows.
    return Unsupported(vocab.string(), " belongs to a ", Quoted(name),
                       ", which does not split text as GPT-2 does; give its tokenizer.json");
  }
  bare.named["eos_token"] = bare.named["unk_token"] = "<|endoftext|>";
  RETURN_IF_ERROR(ReadVocab(vocab, bare.tables));
  RETURN_IF_ERROR(ReadMerges(merges, bare.tables));
  return side.Complete(std::move(bare));
}

}  // namespace chorus::tokenization
