#include "text/grammar/vocabulary.h"

#include <algorithm>
#include <limits>

#include "text/grammar/utf8_steps.h"

namespace chorus::grammars {
namespace {

uint8_t RankOf(std::string_view text) {
  Utf8Place place = Utf8Place::kBetween;
  int characters = 0;
  for (const uint8_t byte : text) {
    if (!IsPlain(place, byte)) return Vocabulary::kNotPlainRank;
    if (place == Utf8Place::kBetween) ++characters;
    place = StepUtf8(place, byte);
  }
  return std::min(characters, Vocabulary::kLongRank);
}

}  // namespace

Vocabulary::Vocabulary(const Tokenizer& tokenizer, int size)
    : texts_(size), plain_masks_(kLongRank + 1, std::vector<uint32_t>((size + 31) / 32)) {
  std::vector<TokenId> sorted;
  for (TokenId id = 0; id < std::min(size, tokenizer.vocab_size()); ++id) {
    if (tokenizer.IsSpecial(id)) continue;
    std::string text = tokenizer.TokenBytes(id);
    if (text.empty() || text.size() > std::numeric_limits<uint16_t>::max()) continue;
    longest_ = std::max(longest_, text.size());
    texts_[id] = std::move(text);
    sorted.push_back(id);
  }
  std::ranges::sort(sorted, {}, [this](TokenId id) { return TextOf(id); });

  std::vector<int32_t> path;
  std::string_view previous;
  for (const TokenId id : sorted) {
    Add(id, previous, path);
    previous = texts_[id];
  }
  for (int rank = 1; rank <= kLongRank; ++rank) {
    std::ranges::transform(plain_masks_[rank], plain_masks_[rank - 1], plain_masks_[rank].begin(),
                           std::bit_or());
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
                     .depth = static_cast<uint16_t>(path.size()),
                     .token = kNoToken});
    path.push_back(std::ssize(tree_) - 1);
  }
  tree_.back().token = id;

  const uint8_t rank = RankOf(text);
  if (rank != kNotPlainRank) Allow(id, plain_masks_[rank]);
  for (const int32_t node : path) {
    tree_[node].rank = std::max(tree_[node].rank, rank);
    tree_[node].end = std::ssize(tree_);
  }
}

}  // namespace chorus::grammars
