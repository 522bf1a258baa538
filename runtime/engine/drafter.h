// Guesses how rows go on: by what their grammar forces, or else from where their latest tokens
// stood earlier in their own text.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/draft_costs.h"
#include "text/token.h"

namespace chorus {

// Finds the earlier place in a growing text that ends like the text itself.
class TextIndex {
 public:
  static constexpr int kLongestMatch = 12;

  struct Match {
    int32_t next = 0;  // the position after it
    int length = 0;    // at most kLongestMatch; 0 for none
  };

  size_t size() const { return earlier_.size(); }
  const Match& match() const { return match_; }

  // `text` is what it has seen, and one more token.
  void Append(std::span<const TokenId> text);
  // Likewise for any number of tokens, with less work.
  void CatchUp(std::span<const TokenId> text);

 private:
  static constexpr int32_t kNone = -1;

  void Link(TokenId token);
  void Search(std::span<const TokenId> text);

  absl::flat_hash_map<TokenId, int32_t> latest_;
  std::vector<int32_t> earlier_;  // for each position, the one before that has the same token
  Match match_;
};

// It checks its guess against every token that a row gets, drafted or not. So it learns at no cost
// how often a match of each length goes on, and backs off where drafts would miss.
class Drafter {
 public:
  struct Row {
    std::span<const TokenId> text;
    TextIndex* index;
    int32_t most;                 // tokens that it has room for
    std::vector<TokenId>* draft;  // empty at first
    std::vector<TokenId> forced;  // the row's Guide::ForcedTokens
    float chance = 1;             // that all of the draft is right
  };

  explicit Drafter(const DraftCosts& costs);

  // Drafts for a step of `step_rows` sequences, and says whether it did. All drafts together fit in
  // `room` tokens, or if they are forced, in `forced_room`.
  bool Propose(std::span<Row> rows, int64_t room, int64_t forced_room, int64_t step_rows);
  // A text can be split into tokens in several ways, so even a forced draft can be wrong.
  void ObserveForced(size_t drafted, size_t accepted);

 private:
  void Observe(const Row& row);
  // These give the tokens that they expect to gain, and take what they draft off `room`.
  float DraftForced(std::span<Row> rows, int64_t& room);
  float DraftRepeats(std::span<Row> rows, int64_t& room) const;

  DraftCosts costs_;
  std::array<float, TextIndex::kLongestMatch + 1> chances_{};  // by the length of a match
  float forced_chance_;
};

}  // namespace chorus
