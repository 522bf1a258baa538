#include "runtime/engine/drafter.h"

#include <algorithm>

namespace chorus {
namespace {

constexpr int kPlacesTried = 32;
constexpr size_t kLongestDraft = 8;
constexpr float kLearningRate = 1.0F / 16;
constexpr float kUsualForcedChance = 0.95F;

}  // namespace

void TextIndex::Link(TokenId token) {
  int32_t& latest = latest_.try_emplace(token, kNone).first->second;
  earlier_.push_back(latest);
  latest = static_cast<int32_t>(earlier_.size()) - 1;
}

void TextIndex::Append(std::span<const TokenId> text) {
  Link(text.back());
  if (match_.length > 0 && text[match_.next] == text.back()) {
    match_ = {match_.next + 1, std::min(match_.length + 1, kLongestMatch)};
  } else {
    match_ = {};
  }
  Search(text);
}

void TextIndex::CatchUp(std::span<const TokenId> text) {
  for (const TokenId token : text.subspan(size())) Link(token);
  match_ = {};
  Search(text);
}

// Among equals, the match that it has been following stays, and else the latest wins.
void TextIndex::Search(std::span<const TokenId> text) {
  int32_t place = earlier_.back();
  for (int tried = 0; place != kNone && tried < kPlacesTried && match_.length < kLongestMatch;
       ++tried, place = earlier_[place]) {
    int length = 1;
    while (length < kLongestMatch && length <= place &&
           text[place - length] == text[text.size() - 1 - length]) {
      ++length;
    }
    if (length > match_.length) match_ = {place + 1, length};
  }
}

Drafter::Drafter(const DraftCosts& costs) : costs_(costs), forced_chance_(kUsualForcedChance) {
  // Until it knows better: a fifth for one token, and nine tenths for twelve.
  for (int length = 1; length <= TextIndex::kLongestMatch; ++length) {
    const auto weight = static_cast<float>(length);
    chances_[length] = (weight - 0.6F) / (weight + 0.8F);
  }
}

void Drafter::Observe(const Row& row) {
  TextIndex& index = *row.index;
  // Rows are indexed only while steps are small. What came before says little about now.
  if (index.size() == 0 || row.text.size() > index.size() + kLongestDraft + 1) {
    return index.CatchUp(row.text);
  }
  while (index.size() < row.text.size()) {
    if (const auto [next, length] = index.match(); length > 0) {
      const float right = row.text[next] == row.text[index.size()] ? 1 : 0;
      chances_[length] += kLearningRate * (right - chances_[length]);
    }
    index.Append(row.text.first(index.size() + 1));
  }
}

void Drafter::ObserveForced(size_t drafted, size_t accepted) {
  for (size_t i = 0; i < std::min(drafted, accepted + 1); ++i)
    forced_chance_ += kLearningRate * ((i < accepted ? 1.0F : 0.0F) - forced_chance_);
}

bool Drafter::Propose(std::span<Row> rows, int64_t room, int64_t forced_room, int64_t step_rows) {
  const int64_t before = forced_room;
  float gain = DraftForced(rows, forced_room);
  if (room > 0) {
    for (const Row& row : rows) Observe(row);
    room -= before - forced_room;
    gain += DraftRepeats(rows, room);
  }
  if (gain > costs_.overhead * static_cast<float>(step_rows)) return true;
  for (const Row& row : rows) row.draft->clear();
  return false;
}

float Drafter::DraftForced(std::span<Row> rows, int64_t& room) {
  // Only drafts teach it, so after a run of misses it must come back by itself.
  forced_chance_ += kLearningRate * kLearningRate * (kUsualForcedChance - forced_chance_);
  float gain = 0;
  float chance = 1;
  for (size_t depth = 0; room > 0; ++depth) {
    chance *= forced_chance_;
    if (chance <= costs_.least_chance) break;
    const int64_t earlier_room = room;
    for (const Row& row : rows) {
      if (room <= 0 || depth >= row.forced.size() || std::ssize(*row.draft) >= row.most) continue;
      row.draft->push_back(row.forced[depth]);
      gain += chance - costs_.least_chance;
      --room;
    }
    if (room == earlier_room) break;
  }
  return gain;
}

float Drafter::DraftRepeats(std::span<Row> rows, int64_t& room) const {
  float gain = 0;
  for (size_t depth = 0; depth < kLongestDraft; ++depth) {
    for (Row& row : rows) {
      const auto [next, length] = row.index->match();
      if (room <= 0 || length == 0 || !row.forced.empty() || row.draft->size() < depth ||
          std::ssize(*row.draft) >= row.most) {
        continue;
      }
      row.chance *= chances_[std::min<size_t>(length + depth, TextIndex::kLongestMatch)];
      if (row.chance <= costs_.least_chance) continue;
      // A text that repeats its very end runs on into the draft.
      const size_t source = next + depth;
      row.draft->push_back(source < row.text.size() ? row.text[source]
                                                    : (*row.draft)[source - row.text.size()]);
      gain += row.chance - costs_.least_chance;
      --room;
    }
  }
  return gain;
}

}  // namespace chorus
