#include "text/tokenizer/locate.h"

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "util/file.h"
#include "util/status.h"

namespace chorus {
namespace {

namespace fs = std::filesystem;
using Kind = TokenizerSource::Kind;

// How the names of a vocabulary and its merges end. The second pair is OpenAI's.
constexpr std::array<std::array<std::string_view, 2>, 2> kPairEndings = {
    {{"vocab.json", "merges.txt"}, {"encoder.json", "vocab.bpe"}}};

std::optional<TokenizerSource> PairOf(const fs::path& file) {
  for (const auto& [vocab, merges] : kPairEndings) {
    std::string_view stem = file.native();
    if (absl::ConsumeSuffix(&stem, vocab) || absl::ConsumeSuffix(&stem, merges)) {
      return TokenizerSource{Kind::kVocabAndMerges, absl::StrCat(stem, vocab),
                             absl::StrCat(stem, merges)};
    }
  }
  return std::nullopt;
}

// The protobuf opens with the tag of its first piece, a length, and the tag of that piece's text.
bool StartsLikeSentencePiece(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return false;
  const absl::StatusOr<File> file = File::OpenToRead(path);
  std::array<char, 3> head{};
  return file.ok() && file->ReadAt(0, std::as_writable_bytes(std::span(head))).ok() &&
         head[0] == '\n' && head[2] == '\n';
}

}  // namespace

TokenizerSource IdentifyTokenizer(const fs::path& file) {
  const bool json = file.extension() == ".json";
  if (json && absl::StrContains(file.stem().native(), "tekken")) return {Kind::kTekken, file};
  if (file.filename() == "tiktoken.model") return {Kind::kTiktoken, file};
  // With no merges beside it, a JSON file of any name is taken for a tokenizer.json.
  if (const auto pair = PairOf(file); pair && (!json || PathExists(pair->merges))) return *pair;
  if (file.extension() == ".model" || (!json && StartsLikeSentencePiece(file))) {
    return {Kind::kSentencePiece, file};
  }
  return {Kind::kTokenizerJson, file};
}

absl::StatusOr<TokenizerSource> FindTokenizer(const fs::path& folder) {
  for (const char* name :
       {"tokenizer.json", "tokenizer.model", "merges.txt", "tekken.json", "tiktoken.model"}) {
    if (PathExists(folder / name)) return IdentifyTokenizer(folder / name);
  }
  std::vector<fs::path> found;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path& path = entry->path();
    const std::optional<TokenizerSource> pair = PairOf(path);
    if (pair ? pair->merges == path : path.extension() == ".model") found.push_back(path);
  }
  if (found.empty()) {
    return absl::NotFoundError(
        absl::StrCat(folder.string(),
                     " has no tokenizer.json, tekken.json, SentencePiece model or vocab.json with ",
                     "merges.txt; give one with --tokenizer"));
  }
  std::ranges::sort(found);
  if (found.size() > 1) {
    return Invalid(folder.string(), " has several tokenizers, such as ",
                   found[0].filename().string(), " and ", found[1].filename().string(),
                   "; choose one with --tokenizer");
  }
  return IdentifyTokenizer(found[0]);
}

}  // namespace chorus
