#include "runtime/cuda/vendor_plans.h"

#include <algorithm>
#include <array>
#include <functional>
#include <queue>

#include "runtime/cuda/least_length.h"

namespace chorus::cuda {
namespace {

// Contexts are split at multiples of this.
constexpr int32_t kPieceUnit = 256;
static_assert(kPieceUnit % kLatentTileKeys == 0);

// Gives each item to the worker that has least to do so far.
template <typename Item>
class Workers {
 public:
  explicit Workers(int count) : items_(count) {
    for (int worker = 0; worker < count; ++worker) loads_.emplace(0, worker);
  }

  void Give(const Item& item, int64_t cost) {
    const auto [load, worker] = loads_.top();
    loads_.pop();
    loads_.emplace(load + cost, worker);
    items_[worker].push_back(item);
    most_ = std::max(most_, load + cost);
    total_ += cost;
  }

  int64_t most_load() const { return most_; }
  int64_t mean_load() const { return total_ / std::ssize(items_); }

  // Where each worker's items start in a column, and where the last one's end.
  int32_t* PutStarts(Packer& packer) const {
    std::vector<int32_t> starts = {0};
    for (const auto& items : items_) starts.push_back(starts.back() + std::ssize(items));
    return packer.Put(starts).data();
  }

  // One value for each item, worker after worker.
  int32_t* PutColumn(Packer& packer, auto value_of, size_t room = 0) const {
    std::vector<int32_t> column;
    for (const auto& items : items_) {
      for (const Item& item : items) column.push_back(std::invoke(value_of, item));
    }
    return packer.Put(column, room).data();
  }

 private:
  using Load = std::pair<int64_t, int>;

  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads_;
  std::vector<std::vector<Item>> items_;
  int64_t most_ = 0;
  int64_t total_ = 0;
};

int32_t FirstBlockOf(const TokenRun& run, const SeatState& seats) {
  return run.seat * seats.blocks_per_seat;
}

MergeList PutMerges(const std::vector<PieceRange>& ranges, int room, Packer& packer) {
  const int32_t* count = packer.Put(std::array{static_cast<int32_t>(ranges.size())}).data();
  return {packer.Put(ranges, room).data(), count, room};
}

}  // namespace

PrefillPlan PlanPrefill(std::span<const PrefillRun> runs, const AttentionShape& shape, bool causal,
                        int multiprocessors, Packer& packer) {
  struct Tile : PrefillRun {
    int32_t number;
    int32_t keys_read;
    int32_t head = 0;
  };
  const int tile_tokens = PrefillTileTokens(shape.value_dim);
  std::vector<Tile> tiles;
  for (const PrefillRun& run : runs) {
    for (int32_t number = 0; number * tile_tokens < run.tokens; ++number) {
      const int32_t later_tokens = std::max(run.tokens - (number + 1) * tile_tokens, 0);
      const int32_t keys = causal ? run.keys - later_tokens : run.keys;
      tiles.push_back({run, number, shape.window > 0 ? std::min(keys, shape.window) : keys});
    }
  }
  std::ranges::stable_sort(tiles, std::greater(), &Tile::keys_read);

  // Key head by key head, so that the blocks that run together find their keys in the L2 cache.
  Workers<Tile> blocks(multiprocessors);
  const int group = shape.heads / shape.kv_heads;
  for (int first_head = 0; first_head < shape.heads; first_head += group) {
    for (Tile tile : tiles) {
      // Loading its queries and storing its results costs about as much as two keys for each.
      for (tile.head = first_head; tile.head < first_head + group; ++tile.head)
        blocks.Give(tile, tile.keys_read + 2 * tile_tokens);
    }
  }
  // On a full GPU this kernel is expected to be about 2.5 times as fast as ours.
  constexpr int64_t kShortContext = 4096;
  return {.lists = {.block_starts = blocks.PutStarts(packer),
                    .heads = blocks.PutColumn(packer, &Tile::head),
                    .tiles = blocks.PutColumn(packer, &Tile::number),
                    .first_tokens = blocks.PutColumn(packer, &Tile::first_token),
                    .tokens = blocks.PutColumn(packer, &Tile::tokens),
                    .first_keys = blocks.PutColumn(packer, &Tile::first_key),
                    .keys = blocks.PutColumn(packer, &Tile::keys)},
          .is_lopsided = blocks.most_load() > std::max(kShortContext, 5 * blocks.mean_load() / 2)};
}

Cascade FindCascade(const AttentionStep& step, const AttentionShape& shape) {
  const SeatState& seats = step.seats;
  const int tile_tokens = PrefillTileTokens(shape.value_dim);
  Cascade cascade;
  std::vector<int32_t> skipped_blocks(step.runs.size());
  std::vector<SharingGroup> groups;
  // A window would begin at another place in the prefix for each token.
  if (shape.window == 0) FindSharingGroups(step.runs, INT32_MAX, groups);
  for (SharingGroup group : groups) {
    const int32_t blocks = group.spans * kAttentionSpan / seats.block_size;
    // The first may be writing the prefix in this very step, and must not see its own future.
    const TokenRun& first = group.runs.front();
    if (first.keys - first.tokens < blocks * seats.block_size) group.runs = group.runs.subspan(1);
    int64_t tiles_apart = 0;
    for (const TokenRun& run : group.runs) tiles_apart += CeilDiv(run.tokens, tile_tokens);
    const bool saves_tiles = 4 * CeilDiv(group.tokens(), tile_tokens) <= 3 * tiles_apart;
    if (group.runs.front().kind() != RunKind::kLong || blocks == 0 || !saves_tiles) continue;
    cascade.prefixes.push_back({group.first_token(), group.tokens(),
                                FirstBlockOf(group.runs.front(), seats),
                                blocks * seats.block_size});
    std::fill_n(skipped_blocks.begin() + (group.runs.data() - step.runs.data()), group.runs.size(),
                blocks);
    for (int32_t token = group.first_token(); token < group.runs.back().end_token(); ++token)
      cascade.merges.push_back({token, token, 1});
  }
  for (size_t i = 0; i < step.runs.size(); ++i) {
    const TokenRun& run = step.runs[i];
    if (run.kind() != RunKind::kLong) continue;
    const bool has_prefix = skipped_blocks[i] > 0;
    // The kernel loads whole tiles, and its mask would not hide a NaN in a block that was freed.
    if (shape.window > 0)
      skipped_blocks[i] = std::max(run.keys - run.tokens + 1 - shape.window, 0) / seats.block_size;
    cascade.rests.push_back({run.first_token, run.tokens,
                             FirstBlockOf(run, seats) + skipped_blocks[i],
                             run.keys - skipped_blocks[i] * seats.block_size});
    if (!shape.sinks || has_prefix) continue;
    for (int32_t token = run.first_token; token < run.end_token(); ++token)
      cascade.merges.push_back({token, token, 0});
  }
  return cascade;
}

GatheredCascade GatherKeys(Cascade& cascade) {
  GatheredCascade gathered;
  for (std::vector<PrefillRun>* runs : {&cascade.prefixes, &cascade.rests}) {
    for (PrefillRun& run : *runs) {
      const auto first_row = static_cast<int32_t>(gathered.keys);
      gathered.contexts.push_back({run.first_key, first_row});
      run.first_key = first_row;
      gathered.keys += run.keys;
    }
  }
  return gathered;
}

SplitPlan<DecodeLists> PlanPagedDecode(const AttentionStep& step, const AttentionShape& shape,
                                       int multiprocessors, Packer& packer) {
  std::vector<TokenRun> runs;
  std::ranges::copy_if(step.runs, std::back_inserter(runs),
                       [](const TokenRun& run) { return run.kind() == RunKind::kSingle; });
  // The longest go first, so that short ones fill the gaps at the end.
  std::ranges::stable_sort(runs, std::greater(), &TokenRun::keys);
  const auto pieces_of = [&](const TokenRun& run, int32_t units) {
    const int32_t seen = shape.window > 0 ? std::min(run.keys, shape.window) : run.keys;
    return static_cast<int32_t>(CeilDiv(seen, int64_t{units} * kPieceUnit));
  };

  // Few rows are split until their blocks just fill the GPU. Among many, the longest are.
  const int concurrent = std::max(2 * multiprocessors / shape.kv_heads, 1);
  const int64_t most_pieces = concurrent + (std::ssize(runs) < concurrent ? 0 : std::ssize(runs));
  const int32_t units =
      LeastLength(runs.empty() ? 1 : pieces_of(runs.front(), 1), [&](int32_t tried) {
        int64_t pieces = 0;
        for (const TokenRun& run : runs) pieces += pieces_of(run, tried);
        return pieces <= most_pieces;
      });

  const int room = step.may_be_replayed() ? step.tokens() : static_cast<int>(runs.size());
  const int width = room + concurrent;
  std::vector<int32_t> tokens(room);
  std::vector<int32_t> first_pieces(room);
  std::vector<int32_t> first_blocks(room + 1, static_cast<int32_t>(step.seats.block_tables.size()));
  std::vector<int32_t> keys(room);
  std::vector<int32_t> rows(width);
  std::vector<int32_t> pieces(width);
  std::vector<uint8_t> used(width);
  std::vector<PieceRange> merges;
  for (int32_t row = 0, next = 0; row < std::ssize(runs); ++row) {
    const TokenRun& run = runs[row];
    tokens[row] = run.first_token;
    first_pieces[row] = next;
    first_blocks[row] = FirstBlockOf(run, step.seats);
    keys[row] = run.keys;
    merges.push_back({run.first_token, next, pieces_of(run, units)});
    for (int32_t piece = 0; piece < merges.back().count; ++piece, ++next) {
      rows[next] = row;
      pieces[next] = piece;
      used[next] = 1;
    }
  }
  return {.lists = {.room = room,
                    .width = width,
                    .tokens = packer.Put(tokens).data(),
                    .first_pieces = packer.Put(first_pieces).data(),
                    .first_blocks = packer.Put(first_blocks).data(),
                    .keys = packer.Put(keys).data(),
                    .rows = packer.Put(rows).data(),
                    .pieces = packer.Put(pieces).data(),
                    .zeros = packer.Put(std::vector<int32_t>(width)).data(),
                    .used = reinterpret_cast<bool*>(packer.Put(used).data()),
                    .piece_keys = packer.Put(std::array{units * kPieceUnit}).data()},
          .merges = PutMerges(merges, room, packer)};
}

SplitPlan<LatentLists> PlanLatentDecode(const AttentionStep& step, const AttentionShape& shape,
                                        int multiprocessors, Packer& packer) {
  struct Piece {
    int32_t token;
    int32_t first_head;
    int32_t first_block;
    int32_t keys;
    int32_t begin;
    int32_t end;
    int32_t partial;
  };
  const int cluster_blocks = shape.heads > kLatentTileHeads && multiprocessors > 1 ? 2 : 1;
  const int clusters = multiprocessors / cluster_blocks;
  const int cluster_heads = cluster_blocks * kLatentTileHeads;

  // A context is split if it is longer than a cluster's fair share. So fewer than `clusters` are,
  // into fewer than twice as many pieces.
  int64_t all_keys = 0;
  for (const TokenRun& run : step.runs) all_keys += int64_t{run.tokens} * run.keys;
  const int64_t longest = RoundUp(CeilDiv(all_keys, clusters), kPieceUnit);

  std::vector<Piece> pieces;
  std::vector<PieceRange> merges;
  int32_t partials = 0;
  for (const TokenRun& run : step.runs) {
    for (int32_t token = run.first_token; token < run.end_token(); ++token) {
      const int32_t keys = run.keys - (run.end_token() - 1 - token);
      const auto count = static_cast<int32_t>(CeilDiv(keys, longest));
      for (int32_t piece = 0; piece < count; ++piece) {
        const auto begin = static_cast<int32_t>(piece * longest);
        const auto end = static_cast<int32_t>(std::min<int64_t>(begin + longest, keys));
        for (int32_t head = 0; head < shape.heads; head += cluster_heads) {
          pieces.push_back({token, head, FirstBlockOf(run, step.seats), keys, begin, end,
                            count > 1 ? (partials + piece) * shape.heads + head : -1});
        }
      }
      if (count == 1) continue;
      merges.push_back({token, partials, count});
      partials += count;
    }
  }
  const auto length_of = [](const Piece& piece) { return piece.end - piece.begin; };
  std::ranges::stable_sort(pieces, std::greater(), length_of);
  Workers<Piece> workers(clusters);
  for (const Piece& piece : pieces) workers.Give(piece, length_of(piece) + 2 * cluster_heads);

  const size_t room = (step.tokens() + clusters) * CeilDiv(shape.heads, cluster_heads);
  const auto column = [&](auto value_of) { return workers.PutColumn(packer, value_of, room); };
  return {.lists = {.cluster_blocks = cluster_blocks,
                    .clusters = clusters,
                    .cluster_starts = workers.PutStarts(packer),
                    .no_merges = packer.Put(std::vector<int32_t>(multiprocessors)).data(),
                    .tokens = column(&Piece::token),
                    .ones = column([](const Piece&) { return 1; }),
                    .first_heads = column(&Piece::first_head),
                    .first_blocks = column(&Piece::first_block),
                    .keys = column(&Piece::keys),
                    .begins = column(&Piece::begin),
                    .ends = column(&Piece::end),
                    .partials = column(&Piece::partial)},
          .merges = PutMerges(merges, std::min(step.tokens(), clusters), packer)};
}

int64_t MostVendorPlanBytes(int64_t tokens, int64_t heads, int64_t multiprocessors) {
  // Each run has at most one tile that it doesn't fill, and a group of runs has fewer than they do.
  const int64_t tiles = 2 * heads * (tokens / kLongRun + tokens / PrefillTileTokens(128));
  const int64_t pieces = (tokens + 2 * multiprocessors + 1) * CeilDiv(heads, kLatentTileHeads);
  constexpr int64_t kValuesOfTile = 6;
  constexpr int64_t kValuesOfPiece = 16;  // with the merges
  constexpr int64_t kSections = 32;
  return (tiles * kValuesOfTile + pieces * kValuesOfPiece) * int64_t{sizeof(int32_t)} +
         2 * (tokens / kLongRun) * int64_t{sizeof(GatheredContext)} + kSections * kSectionAlignment;
}

}  // namespace chorus::cuda
