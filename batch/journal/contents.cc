#include "batch/journal/contents.h"

namespace chorus::journal {
namespace {

void NoteInput(const RowKey& key, InputMark& furthest) {
  // Rows that were taken from a finished output have no digest.
  if (key.input_digest != 0 && key.index >= furthest.rows)
    furthest = {key.index + 1, key.input_digest};
}

// Ignores tokens that don't follow the saved ones: the record between them was lost to damage.
void Extend(const RowProgress& stretch, std::map<int64_t, RowProgress>& partial) {
  if (stretch.first_token == 0) {
    partial[stretch.key.place] = stretch;
  } else if (const auto row = partial.find(stretch.key.place);
             row != partial.end() && row->second.end_token == stretch.first_token) {
    row->second.bytes += stretch.bytes;
    row->second.end_token = stretch.end_token;
  }
}

}  // namespace

const RowKey* FinishedPlaces::EndOfStretch(int64_t place) const {
  const auto after = last_by_first_.upper_bound(place);
  if (after == last_by_first_.begin()) return nullptr;
  const RowKey& last = std::prev(after)->second;
  return place <= last.place ? &last : nullptr;
}

bool FinishedPlaces::Add(const RowKey& key) {
  if (EndOfStretch(key.place) != nullptr) return false;
  RowKey last = key;
  if (const auto next = last_by_first_.extract(key.place + 1)) last = next.mapped();
  const auto after = last_by_first_.upper_bound(key.place);
  if (after != last_by_first_.begin() && std::prev(after)->second.place + 1 == key.place) {
    std::prev(after)->second = last;
  } else {
    last_by_first_.emplace(key.place, last);
  }
  return true;
}

void Contents::Add(const Record& record) {
  if (const auto* row = std::get_if<FinishedRow>(&record)) {
    if (!finished.Add(row->key)) return;
    partial.erase(row->key.place);
    totals.Add(row->counts);
    NoteInput(row->key, furthest);
  } else if (const auto* progress = std::get_if<RowProgress>(&record)) {
    if (finished.EndOfStretch(progress->key.place) != nullptr) return;
    Extend(*progress, partial);
    NoteInput(progress->key, furthest);
  } else if (const auto* tally = std::get_if<Tally>(&record)) {
    static_cast<Tally&>(totals) = *tally;
  } else if (const auto* run = std::get_if<Run>(&record)) {
    last_run = *run;
  } else if (const auto* output = std::get_if<ReplaceableOutput>(&record)) {
    replaceable_outputs.insert(output->digest);
  }
}

int64_t Contents::partial_tokens() const {
  int64_t tokens = 0;
  for (const auto& [place, row] : partial) tokens += row.end_token;
  return tokens;
}

}  // namespace chorus::journal
