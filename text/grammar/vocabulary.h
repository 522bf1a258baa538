// A tokenizer's tokens, arranged to find quickly those that a grammar allows.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/alphabets.h"
#include "text/token.h"
#include "text/tokenizer/tokenizer.h"

namespace chorus::grammars {

inline void Allow(TokenId id, std::span<uint32_t> mask) { mask[id / 32] |= 1U << (id % 32); }

// The tokens that are spelled in `alphabet` and have at most `length` characters. A last character
// that is unfinished counts.
struct Slice {
  static constexpr int kAnyLength = 33;  // stands for all lengths from this one on

  Alphabet alphabet = Alphabet::kLine;
  int length = 0;
};

class Vocabulary {
 public:
  static constexpr TokenId kNoToken = -1;

  // Of the tree of the tokens' bytes. It is stored depth first, without its root.
  struct Node {
    uint8_t byte;
    // For each alphabet, the length of the shortest slice with all tokens here and below. Above
    // kAnyLength if there is none.
    std::array<uint8_t, std::size(kAlphabets)> lengths;
    uint32_t depth;  // how many bytes come before
    int32_t end;     // the first node that is not below this one
    TokenId token;   // that ends here, or kNoToken

    bool IsWithin(Slice slice) const {
      return lengths[static_cast<int>(slice.alphabet)] <= slice.length;
    }
  };

  // Has the ids below `size`, whether or not the tokenizer does.
  Vocabulary(const Tokenizer& tokenizer, int size);

  int size() const { return std::ssize(texts_); }
  // Empty for a token that matches no text: a special one, or one that the tokenizer lacks.
  std::string_view TextOf(TokenId id) const { return texts_[id]; }
  std::span<const Node> tree() const { return tree_; }
  size_t longest() const { return longest_; }  // in bytes

  std::span<const uint32_t> MaskOf(Slice slice) const { return slices_[IndexOf(slice)].mask; }
  int CountOf(Slice slice) const { return slices_[IndexOf(slice)].count; }

 private:
  struct Tokens {
    std::vector<uint32_t> mask;
    int count = 0;
  };

  static size_t IndexOf(Slice slice) {
    return static_cast<int>(slice.alphabet) * (Slice::kAnyLength + 1) + slice.length;
  }
  void Add(TokenId id, std::string_view previous, std::vector<int32_t>& path);

  std::vector<std::string> texts_;
  std::vector<Node> tree_;
  size_t longest_ = 0;
  std::vector<Tokens> slices_;
};

}  // namespace chorus::grammars
