#include "text/grammar/vocabulary.h"

#include <algorithm>
#include <functional>

namespace chorus::grammars {
namespace {

// That of the shortest slice with `text`, or above kAnyLength if it isn't spelled in `alphabet`.
uint8_t SliceLengthOf(std::string_view text, Alphabet alphabet) {
  Utf8Place place = Utf8Place::kBetween;
  int characters = 0;
  for (const uint8_t byte : text) {
    if (!IsIn(alphabet, place, byte)) return Slice::kAnyLength + 1;
    if (place == Utf8Place::kBetween) ++characters;
    place = StepUtf8(place, byte);
  }
  return std::min(characters, Slice::kAnyLength);
}

}  // namespace

Vocabulary::Vocabulary(const Tokenizer& tokenizer, int size)
    : texts_(size),
      slices_(std::size(kAlphabets) * (Slice::kAnyLength + 1),
              Tokens{std::vector<uint32_t>((size + 31) / 32)}) {
  std::vector<TokenId> sorted;
  for (TokenId id = 0; id < std::min(size, tokenizer.vocab_size()); ++id) {
    if (!tokenizer.IsSpecial(id)) texts_[id] = tokenizer.TokenBytes(id);
    if (!texts_[id].empty()) sorted.push_back(id);
    longest_ = std::max(longest_, texts_[id].size());
  }
  std::ranges::sort(sorted, {}, [this](TokenId id) { return TextOf(id); });

  std::vector<int32_t> path;
  std::string_view previous;
  for (const TokenId id : sorted) {
    Add(id, previous, path);
    previous = texts_[id];
  }
  // So far each slice has only its longest tokens.
  for (const Alphabet alphabet : kAlphabets) {
    for (int length = 1; length <= Slice::kAnyLength; ++length) {
      const Tokens& shorter = slices_[IndexOf({alphabet, length - 1})];
      Tokens& tokens = slices_[IndexOf({alphabet, length})];
      std::ranges::transform(tokens.mask, shorter.mask, tokens.mask.begin(), std::bit_or());
      tokens.count += shorter.count;
    }
  }
}

// `path` holds the nodes of `previous`, the token that was added last.
void Vocabulary::Add(TokenId id, std::string_view previous, std::vector<int32_t>& path) {
  const std::string_view text = texts_[id];
  // Two tokens may have the same text. The second then gets a last node of its own.
  const size_t shared = std::ranges::mismatch(text, previous).in1 - text.begin();
  path.resize(std::min(shared, text.size() - 1));
  while (path.size() < text.size()) {
    tree_.push_back({.byte = static_cast<uint8_t>(text[path.size()]),
                     .depth = static_cast<uint32_t>(path.size()),
                     .token = kNoToken});
    path.push_back(std::ssize(tree_) - 1);
  }
  tree_.back().token = id;
  for (const int32_t node : path) tree_[node].end = std::ssize(tree_);

  for (const Alphabet alphabet : kAlphabets) {
    const uint8_t length = SliceLengthOf(text, alphabet);
    for (const int32_t node : path) {
      uint8_t& longest = tree_[node].lengths[static_cast<int>(alphabet)];
      longest = std::max(longest, length);
    }
    if (length > Slice::kAnyLength) continue;
    Tokens& tokens = slices_[IndexOf({alphabet, length})];
    Allow(id, tokens.mask);
    ++tokens.count;
  }
}

}  // namespace chorus::grammars
