// Tokens that are cut out of the text whole before the model sees it, such as "<|im_start|>".
#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "text/token.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/component.h"
#include "text/tokenizer/fragment.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pattern.h"

namespace chorus::tokenization {

inline constexpr size_t kMaxAddedTokenBytes = 1024;

class AddedTokens {
 public:
  // Each token is looked for either before or after the normalizer.
  enum class Stage { kRaw, kNormalized };

  static absl::StatusOr<AddedTokens> Create(const Component& file, const Bpe& model,
                                            const Normalizer& normalizer);

  // In order, appends the tokens that it finds to `ids` and passes the text between them on.
  absl::Status Extract(Stage stage, Fragment fragment, std::vector<TokenId>& ids,
                       FragmentSink sink) const;

  std::optional<TokenId> Find(std::string_view content) const;
  std::optional<std::string_view> Text(TokenId id) const;
  bool IsSpecial(std::string_view text) const { return special_.contains(text); }
  int id_limit() const { return id_limit_; }

 private:
  struct Token {
    std::string text;  // after the normalizer, if it is matched there
    Stage stage;
    bool single_word;
    bool lstrip;
    bool rstrip;
  };

  class Trie {
   public:
    void Insert(std::string_view text, TokenId id);
    // The longest token that starts `text`, which is not empty.
    std::optional<TokenId> LongestPrefix(std::string_view text) const;

   private:
    std::bitset<256> first_bytes_;
    absl::flat_hash_map<uint64_t, uint32_t> children_;  // by node and byte; the root is 0
    std::vector<std::optional<TokenId>> tokens_ = {std::nullopt};  // by node
  };

  absl::Status Add(const Component& entry, const Bpe& model, const Normalizer& normalizer);
  absl::StatusOr<bool> TouchesWord(std::string_view text, Range range) const;

  absl::flat_hash_map<std::string, TokenId> ids_;
  absl::flat_hash_map<TokenId, Token> tokens_;
  absl::flat_hash_set<std::string> special_;
  Trie raw_;
  Trie normalized_;
  std::optional<Pattern> word_character_;  // only if some token is a single_word
  TokenId next_id_ = 0;
  int id_limit_ = 0;
};

}  // namespace chorus::tokenization
