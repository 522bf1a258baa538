// Tells the markers that a model wrote as tokens from the same text spelled out, a mere mention.
#pragma once

#include <bitset>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "text/chat/chat_template.h"
#include "text/reply/reply.h"
#include "text/tokenizer/tokenizer.h"

namespace chorus::reply {

// A token's bytes in a reply's text. The range is empty for one that the text leaves out.
struct PlacedToken {
  TokenId id = 0;
  size_t begin = 0;
  size_t end = 0;
  bool ends_reply = false;
};

// The tokens that give a chat its structure.
class ControlTokens {
 public:
  // Has none, and places only the tags of thinking. `tokenizer` outlives it, and may be null.
  explicit ControlTokens(const Tokenizer* tokenizer = nullptr);
  // As in transformers: the special tokens, and the other added tokens that `listed` has
  // ("chat_control_tokens") or else that the chat template has. Both may be null.
  ControlTokens(const Tokenizer& tokenizer, const ChatTemplate* chat_template, const Json* listed);

  const Tokenizer* tokenizer() const { return tokenizer_; }

  struct Found {
    TokenId id;
    size_t size;
  };
  // The longest that `text` starts with.
  std::optional<Found> Starting(std::string_view text) const;
  // Whether one of them starts with `text`, and goes on.
  bool HasLongerThan(std::string_view text) const;
  // Whether Place looks for it.
  bool Places(TokenId id) const { return placed_.contains(id); }
  bool Has(TokenId id) const { return spellings_.contains(id); }
  std::string Spelling(TokenId id) const;

  // The reply's control tokens, tags of thinking and end token, as far as its text goes.
  std::vector<PlacedToken> Place(const ReplyInput& input) const;

 private:
  const Tokenizer* tokenizer_;
  absl::flat_hash_set<TokenId> placed_;
  absl::flat_hash_map<TokenId, std::string> spellings_;
  absl::flat_hash_map<std::string, TokenId> ids_;
  std::set<std::string, std::less<>> in_order_;
  std::set<size_t, std::greater<>> sizes_;
  std::bitset<256> first_bytes_;
};

// The text that a response template is matched against: the prefix, and then the reply with its
// skipped tokens put back. Where the model spelled out a control token, a break (U+FDD2, which
// Unicode keeps for such use) stands between the characters, so that no marker matches there.
class MarkedText {
 public:
  // Takes `input.text` from `start` on. `tokens` are those of that part.
  MarkedText(const ControlTokens& controls, const ReplyInput& input, std::string_view prefix,
             size_t start, std::span<const PlacedToken> tokens);

  std::string_view text() const { return text_; }
  // Where the end token starts, or else the size.
  size_t reply_end() const { return reply_end_; }

  // A range of text() as the reply's text has it.
  std::string_view Visible(size_t begin, size_t end) const;
  // The same with the skipped tokens.
  std::string WithMarkers(size_t begin, size_t end) const;

 private:
  // A range of text() that the reply's text lacks, and the place in the reply where it would be.
  struct Insertion {
    size_t begin;
    size_t end;
    size_t place;
  };

  void Insert(std::string_view text);
  void CopyUntil(size_t place, const ControlTokens* breaking);
  size_t PlaceOf(size_t offset) const;

  std::string_view reply_;
  size_t copied_;
  std::string text_;
  std::vector<Insertion> insertions_;
  size_t reply_end_ = 0;
};

std::string WithoutBreaks(std::string_view text);
void RemoveBreaks(Json& value);

}  // namespace chorus::reply
