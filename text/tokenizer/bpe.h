// The byte-pair model: a vocabulary, and the ranked merges that turn one word into its tokens.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "text/token.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/component.h"
#include "text/tokenizer/tokenizer_file.h"

namespace chorus::tokenization {

class Bpe {
  static constexpr uint32_t kNone = UINT32_MAX;
  static constexpr TokenId kNoToken = -1;

  struct Merge {
    uint32_t rank = kNone;
    TokenId result = kNoToken;
  };

  // A node of a linked list, which shrinks as neighbours merge.
  struct Symbol {
    TokenId id;
    uint32_t previous = kNone;
    uint32_t next = kNone;
    Merge with_next;
  };

 public:
  // Buffers that one thread reuses from word to word.
  struct Scratch {
    std::vector<Symbol> symbols;
    std::vector<uint64_t> heap;  // rank, then position
  };

  static absl::StatusOr<Bpe> Create(const Component& model, BpeTables tables);

  // A copy's maps would point into the original's strings.
  Bpe(Bpe&&) = default;
  Bpe& operator=(Bpe&&) = default;

  // Appends the word's tokens to `ids`, in time n log n.
  absl::Status Encode(std::string_view word, Scratch& scratch, std::vector<TokenId>& ids) const;

  std::optional<TokenId> Find(std::string_view token) const;
  std::optional<std::string_view> Text(TokenId id) const;

  // These two differ when the ids have gaps.
  int token_count() const { return ids_.size(); }
  int id_limit() const { return index_of_id_.size(); }

 private:
  Bpe() = default;

  absl::Status ReadOptions(const Component& model);
  void IndexTokens(const std::vector<TokenId>& ids);
  absl::Status IndexMerges(const StringList& merges);
  absl::Status SplitIntoSymbols(std::string_view word, std::vector<Symbol>& symbols) const;
  void MergeSymbols(Scratch& scratch) const;

  StringList tokens_;
  std::vector<uint32_t> index_of_id_;  // into `tokens_`
  absl::flat_hash_map<std::string_view, TokenId> ids_;
  absl::flat_hash_map<uint64_t, Merge> merges_;
  std::array<TokenId, kByteAlphabetEnd> low_characters_{};  // spares most hash lookups
  std::array<TokenId, 256> fallback_bytes_{};               // "<0x00>" and so on
  std::optional<std::string> unknown_token_;
  bool fuse_unknown_ = false;
  bool byte_fallback_ = false;
  bool ignore_merges_ = false;
};

}  // namespace chorus::tokenization
