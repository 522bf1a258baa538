#include "text/tokenizer/tokenizer.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/alignment.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/decode_stream.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/locate.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/post_processor.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/sentence_piece.h"
#include "text/tokenizer/side_files.h"
#include "text/tokenizer/tekken.h"
#include "text/tokenizer/tiktoken.h"
#include "text/tokenizer/tokenizer_file.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/vocab_and_merges.h"
#include "util/file.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {

using tokenization::AddedTokens;
using tokenization::Bpe;
using tokenization::Component;
using tokenization::Decoder;
using tokenization::Fragment;
using tokenization::Normalizer;
using tokenization::PostProcessor;
using tokenization::PreTokenizer;
using tokenization::SentencePiece;
using tokenization::TokenizerFile;

namespace {

// The file's text is freed on return, before the tables are indexed.
absl::StatusOr<TokenizerFile> ReadTokenizerFile(const std::filesystem::path& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(file));
  return Annotate(tokenization::ParseTokenizerFile(text), file.string());
}

}  // namespace

struct Tokenizer::Parts {
  static absl::StatusOr<std::unique_ptr<Parts>> Create(TokenizerFile file) {
    const Component root(*file.settings, "");
    ASSIGN_OR_RETURN(const Component model, root.Member("model"));
    ASSIGN_OR_RETURN(Bpe bpe, Bpe::Create(model, std::move(file.tables)));
    auto parts = std::make_unique<Parts>(Parts{std::move(bpe)});
    ASSIGN_OR_RETURN(parts->normalizer, Normalizer::Create(root));
    ASSIGN_OR_RETURN(parts->added, AddedTokens::Create(root, parts->model, parts->normalizer));
    ASSIGN_OR_RETURN(parts->pre_tokenizer, PreTokenizer::Create(root));
    ASSIGN_OR_RETURN(parts->post_processor, PostProcessor::Create(root, parts->vocab_size()));
    ASSIGN_OR_RETURN(parts->decoder, Decoder::Create(root));
    parts->named = std::move(file.named);
    parts->settings = DumpJson(*file.settings);
    return parts;
  }

  int vocab_size() const { return std::max(model.id_limit(), added.id_limit()); }

  Bpe model;
  Normalizer normalizer;
  AddedTokens added;
  PreTokenizer pre_tokenizer;
  PostProcessor post_processor;
  Decoder decoder;
  SpecialTokens named;
  std::string settings;
  std::unique_ptr<SentencePiece> sentence_piece;  // if set, `model` only lists its pieces
};

Tokenizer::Tokenizer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Tokenizer::~Tokenizer() = default;

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::Load(const std::filesystem::path& file) {
  const TokenizerSource source = IdentifyTokenizer(file);
  std::string name = source.file.string();
  std::unique_ptr<SentencePiece> sentence_piece;
  TokenizerFile content;
  switch (source.kind) {
    case TokenizerSource::Kind::kTokenizerJson: {
      ASSIGN_OR_RETURN(content, ReadTokenizerFile(file));
      if (content.tables.ids.empty() && name.ends_with("vocab.json")) {
        return Invalid(name, " has no merges.txt beside it, whose name starts in the same way");
      }
      // A file of another name may lie beside the settings of another tokenizer.
      if (file.filename() == "tokenizer.json") {
        ASSIGN_OR_RETURN(const auto side, tokenization::SideFiles::Read(file.parent_path()));
        RETURN_IF_ERROR(side.Amend(content));
      }
      break;
    }
    case TokenizerSource::Kind::kTekken: {
      ASSIGN_OR_RETURN(content, tokenization::ReadTekken(file));
      break;
    }
    case TokenizerSource::Kind::kTiktoken: {
      ASSIGN_OR_RETURN(content, tokenization::ReadTiktoken(file));
      break;
    }
    case TokenizerSource::Kind::kSentencePiece: {
      ASSIGN_OR_RETURN(sentence_piece, SentencePiece::Load(file));
      ASSIGN_OR_RETURN(content, sentence_piece->Describe());
      break;
    }
    case TokenizerSource::Kind::kVocabAndMerges: {
      ASSIGN_OR_RETURN(content, tokenization::ReadVocabAndMerges(source.file, source.merges));
      absl::StrAppend(&name, " with ", source.merges.filename().string());
      break;
    }
  }
  ASSIGN_OR_RETURN(auto parts, Annotate(Parts::Create(std::move(content)), name));
  if (sentence_piece) parts->decoder = sentence_piece->MakeDecoder();
  parts->sentence_piece = std::move(sentence_piece);
  return std::unique_ptr<Tokenizer>(new Tokenizer(std::move(parts)));
}

absl::StatusOr<std::vector<TokenId>> Tokenizer::Encode(std::string_view text,
                                                       bool add_special_tokens) const {
  if (const size_t at = FindInvalidUtf8(text); at != std::string_view::npos) {
    return Invalid("the text is not UTF-8 at byte ", at);
  }
  const Parts& parts = *parts_;
  std::vector<TokenId> ids;
  if (add_special_tokens) ids = parts.post_processor.prefix;

  Bpe::Scratch scratch;
  const auto encode_word = [&](Fragment word) {
    return parts.model.Encode(word.text, scratch, ids);
  };
  const auto encode_normalized = [&](Fragment fragment) {
    return parts.sentence_piece ? parts.sentence_piece->Encode(fragment, ids)
                                : parts.pre_tokenizer.Split(fragment, encode_word);
  };
  const auto encode_raw = [&](Fragment fragment) -> absl::Status {
    ASSIGN_OR_RETURN(const auto normalized, parts.normalizer.Apply(fragment));
    return parts.added.Extract(AddedTokens::Stage::kNormalized, normalized.view(), ids,
                               encode_normalized);
  };
  const Fragment whole = {text, tokenization::FirstCharacter(text).size()};
  RETURN_IF_ERROR(parts.added.Extract(AddedTokens::Stage::kRaw, whole, ids, encode_raw));

  if (add_special_tokens) {
    ids.insert(ids.end(), parts.post_processor.suffix.begin(), parts.post_processor.suffix.end());
  }
  return ids;
}

bool Tokenizer::IsFarLongerThan(std::string_view text, int64_t limit) const {
  constexpr size_t kSliceBytes = size_t{1} << 18;
  // Slicing changes only the few tokens at each cut, and doubling the limit leaves room for that.
  for (int64_t left = 2 * limit; text.size() > kSliceBytes && std::ssize(text) > left;) {
    size_t end = kSliceBytes;
    while (end > 1 && IsContinuation(text[end])) --end;
    const auto ids = Encode(text.substr(0, end), /*add_special_tokens=*/false);
    if (!ids.ok()) break;
    left -= std::ssize(*ids);
    if (left < 0) return true;
    text.remove_prefix(end);
  }
  return false;
}

std::string Tokenizer::Decode(std::span<const TokenId> ids, bool skip_special_tokens,
                              bool inside) const {
  tokenization::DecodeStream stream(parts_->decoder, inside);
  for (const TokenId id : ids) {
    if (const auto token = TokenToDecode(id, skip_special_tokens)) stream.Append(*token);
  }
  return std::move(stream).Finish();
}

std::vector<std::string> Tokenizer::DecodeEach(std::span<const TokenId> ids, bool inside) const {
  tokenization::DecodeStream stream(parts_->decoder, inside);
  std::vector<size_t> starts;
  for (const TokenId id : ids) {
    starts.push_back(stream.text().size());
    if (const auto token = TokenToDecode(id, /*skip_special_tokens=*/false)) stream.Append(*token);
  }
  return tokenization::CutAtStarts(std::move(stream).Finish(), starts);
}

std::string Tokenizer::TokenText(TokenId id) const {
  return Decode({&id, 1}, /*skip_special_tokens=*/false, /*inside=*/true);
}

std::string Tokenizer::TokenBytes(TokenId id) const {
  std::string text = TokenText(id);
  if (!absl::StrContains(text, kReplacementCharacter)) return text;
  const std::string_view token = *TokenToDecode(id, /*skip_special_tokens=*/false);
  if (parts_->decoder.bytes == Decoder::Bytes::kByteLevel) {
    text.clear();
    tokenization::AppendTokenBytes(token, text);
  } else if (const std::optional<uint8_t> byte = tokenization::FallbackByte(token)) {
    text = static_cast<char>(*byte);
  }
  return text;
}

bool Tokenizer::IsSpecial(TokenId id) const {
  const std::optional<std::string_view> token = parts_->added.Text(id);
  return token && parts_->added.IsSpecial(*token);
}

std::vector<size_t> Tokenizer::TokenEnds(std::span<const TokenId> ids,
                                         std::string_view text) const {
  tokenization::DecodeStream stream(parts_->decoder);
  std::vector<size_t> ends;
  for (const TokenId id : ids) {
    if (const auto token = TokenToDecode(id, /*skip_special_tokens=*/false)) stream.Append(*token);
    ends.push_back(stream.text().size());
  }
  tokenization::AlignOffsets(std::move(stream).Finish(), text, ends);
  if (!ends.empty()) ends.back() = text.size();
  return ends;
}

std::optional<std::string_view> Tokenizer::TokenToDecode(TokenId id,
                                                         bool skip_special_tokens) const {
  std::optional<std::string_view> token = parts_->added.Text(id);
  if (!token) token = parts_->model.Text(id);
  if (token && skip_special_tokens && parts_->added.IsSpecial(*token)) return std::nullopt;
  return token;
}

std::optional<TokenId> Tokenizer::FindToken(std::string_view token) const {
  const std::optional<TokenId> id = parts_->added.Find(token);
  return id ? id : parts_->model.Find(token);
}

int Tokenizer::vocab_size() const { return parts_->vocab_size(); }

std::span<const TokenId> Tokenizer::special_prefix() const { return parts_->post_processor.prefix; }

const SpecialTokens& Tokenizer::named_tokens() const { return parts_->named; }

const std::string& Tokenizer::settings() const { return parts_->settings; }

const Decoder& Tokenizer::decoder() const { return parts_->decoder; }

}  // namespace chorus
