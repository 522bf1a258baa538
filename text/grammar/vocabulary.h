// A tokenizer's tokens, arranged to find quickly those that a grammar allows.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/token.h"
#include "text/tokenizer/tokenizer.h"

namespace chorus::grammars {

inline void Allow(TokenId id, std::span<uint32_t> mask) { mask[id / 32] |= 1U << (id % 32); }

class Vocabulary {
 public:
  // A token's rank is its number of characters, if it is plain (see IsPlain) and short. A last
  // character that is unfinished counts.
  static constexpr int kLongRank = 25;  // of all plain tokens with that many or more
  static constexpr int kNotPlainRank = kLongRank + 1;

  // Of the tree of the tokens' bytes. It is stored depth first, without its root.
  struct Node {
    uint8_t byte;
    uint8_t rank;    // the highest of the tokens that end here or below
    uint16_t depth;  // how many bytes come before
    int32_t end;     // the first node that is not below this one
    TokenId token;   // that ends here, or kNoToken
  };
  static constexpr TokenId kNoToken = -1;

  // Has the ids below `size`, whether or not the tokenizer does.
  Vocabulary(const Tokenizer& tokenizer, int size);

  int size() const { return std::ssize(texts_); }
  // Empty for a token that matches no text: a special one, or one that the tokenizer lacks.
  std::string_view TextOf(TokenId id) const { return texts_[id]; }
  std::span<const Node> tree() const { return tree_; }
  size_t longest() const { return longest_; }  // in bytes
  // The mask of the tokens of at most that rank, which is at most kLongRank.
  std::span<const uint32_t> PlainMask(int rank) const { return plain_masks_[rank]; }

 private:
  void Add(TokenId id, std::string_view previous, std::vector<int32_t>& path);

  std::vector<std::string> texts_;
  std::vector<Node> tree_;
  size_t longest_ = 0;
  std::vector<std::vector<uint32_t>> plain_masks_;
};

}  // namespace chorus::grammars
