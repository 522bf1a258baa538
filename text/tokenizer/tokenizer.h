// Turns text into token ids and back, as the `tokenizers` and SentencePiece libraries do.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "text/chat/special_tokens.h"
#include "text/token.h"

namespace chorus {

namespace tokenization {
struct Decoder;
}  // namespace tokenization

// Immutable once loaded, and safe to use from several threads.
class Tokenizer {
 public:
  // Reads a tokenizer.json, a SentencePiece model, a tekken.json or either of GPT-2's two files,
  // with the settings beside it. A component that we don't implement is refused by name.
  static absl::StatusOr<std::unique_ptr<Tokenizer>> Load(const std::filesystem::path& file);
  ~Tokenizer();

  // `text` is valid UTF-8. With `add_special_tokens`, the post-processor's tokens surround it.
  absl::StatusOr<std::vector<TokenId>> Encode(std::string_view text, bool add_special_tokens) const;

  // Whether `text` has far more than `limit` tokens. It takes little memory, and stops reading once
  // it knows. False may still be somewhat more than `limit`.
  bool IsFarLongerThan(std::string_view text, int64_t limit) const;

  // Always valid UTF-8. Ids that the tokenizer doesn't have are left out. With `inside`, the tokens
  // read as they do after other text, where no decoder drops their first space.
  std::string Decode(std::span<const TokenId> ids, bool skip_special_tokens,
                     bool inside = false) const;
  // What each token adds to that text, special ones too. A character belongs to the token that
  // completes it.
  std::vector<std::string> DecodeEach(std::span<const TokenId> ids, bool inside) const;
  // One token as it reads inside a text. Its bytes may be only a part of a character.
  std::string TokenText(TokenId id) const;
  std::string TokenBytes(TokenId id) const;
  bool IsSpecial(TokenId id) const;

  // For each of `ids`, which encode `text`, the byte of `text` at which it ends. These never fall,
  // and the last is the text's size. A character belongs to the token that completes it.
  std::vector<size_t> TokenEnds(std::span<const TokenId> ids, std::string_view text) const;

  std::optional<TokenId> FindToken(std::string_view token) const;

  // One past the highest id, added tokens included.
  int vocab_size() const;

  // The ids that `add_special_tokens` puts before the text: BOS, or nothing.
  std::span<const TokenId> special_prefix() const;

  // BOS, EOS and so on. Empty for a tokenizer.json, which does not say.
  const SpecialTokens& named_tokens() const;
  // All of its settings but the vocabulary and the merges, with what the side files changed.
  const std::string& settings() const;

 private:
  friend class StopMatcher;
  friend class ResponseStream;
  struct Parts;
  explicit Tokenizer(std::unique_ptr<Parts> parts);

  // What the decoder gets for `id`; nothing if it is unknown or skipped.
  std::optional<std::string_view> TokenToDecode(TokenId id, bool skip_special_tokens) const;
  const tokenization::Decoder& decoder() const;

  std::unique_ptr<Parts> parts_;
};

}  // namespace chorus
