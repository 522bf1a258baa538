#include "session/cache_size.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr double kGiB = 0x1p30;
// The most that recurrent states may take of the memory that is free after loading the weights.
constexpr double kLargestStateShare = 0.5;
// On the CPU, the KV cache's share of the memory that is left after the states.
constexpr double kDefaultCacheShare = 0.5;
constexpr double kLargestCacheShare = 0.9;

absl::StatusOr<int64_t> LeastOf(Communicator& ranks, int64_t mine) {
  ASSIGN_OR_RETURN(const std::vector<int64_t> all, AllGatherValue(ranks, mine));
  return std::ranges::min(all);
}

// Lowers the seats and snapshots to fit, keeping at least one seat, whose allocation may yet fail.
absl::Status FitStates(const CacheSizing& sizing, double free, ExecutorOptions& options) {
  const int64_t wanted = int64_t{options.seats} + options.snapshots;
  const double state_bytes = 1.0 * sizing.model.StateFloats() * sizeof(float);
  // One state is set aside for the seat of padding tokens.
  const double room = state_bytes > 0 ? kLargestStateShare * free / state_bytes - 1 : wanted;
  ASSIGN_OR_RETURN(
      const int64_t states,
      LeastOf(sizing.ranks, static_cast<int64_t>(std::clamp<double>(room, 1, wanted))));
  if (states == wanted) return absl::OkStatus();
  options.seats = static_cast<int>(CeilDiv(options.seats * states, wanted));
  options.snapshots = static_cast<int>(states - options.seats);
  sizing.console.Notice(absl::StrCat("--max-batch-size is lowered to ", options.seats,
                                     ", so that the rows' recurrent states fit the free memory"));
  return absl::OkStatus();
}

absl::StatusOr<int64_t> CountBlocks(const CacheSizing& sizing, double free,
                                    const ExecutorOptions& options) {
  const int block_size = options.block_size;
  const int tables = options.tables.count;
  // Each slot also stores its token id, which is all that a stage without attention layers stores.
  const double id_bytes = 1.0 * block_size * sizeof(TokenId);
  const double block_bytes =
      std::max(id_bytes, 1.0 * Executor::BlockBytes(sizing.backend, sizing.model, options));
  double most = free * kLargestCacheShare;
  double bytes = free * kDefaultCacheShare;
  if (sizing.dedicated_memory) bytes = most = free * (block_bytes / (block_bytes + id_bytes));
  if (sizing.asked_gb) bytes = *sizing.asked_gb * kGiB;
  if (bytes > most) {
    bytes = most;
    sizing.console.Notice(absl::StrFormat(
        "--kv-cache-buffer-size-gb is lowered to %.2f, to fit the free memory", bytes / kGiB));
  }
  // Slots are numbered in 32 bits.
  const int64_t numbered = INT32_MAX / block_size - tables - (options.id_blocks() - options.blocks);
  auto mine = static_cast<int64_t>(std::min(bytes / block_bytes, 1.0 * numbered));
  if (mine < tables) mine = 0;  // a token needs a block in each
  ASSIGN_OR_RETURN(const int64_t blocks, LeastOf(sizing.ranks, mine));
  if (mine > 0) return blocks;
  if (!sizing.asked_gb || bytes == most) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the weights and buffers leave %.3g GiB for the cache, and one block of %d tokens takes "
        "%.3g GiB; raise --tp or --pp, or lower --max-batch-tokens or --block-size-tokens",
        bytes / kGiB, block_size, tables * block_bytes / kGiB));
  }
  return Invalid(
      absl::StrFormat("a cache of %.3g GiB holds no block of %d tokens, which takes %.3g GiB; "
                      "raise --kv-cache-buffer-size-gb or lower --block-size-tokens",
                      bytes / kGiB, block_size, tables * block_bytes / kGiB));
}

}  // namespace

absl::StatusOr<CacheTables> AgreeOnTables(const std::vector<CacheNeed>& mine, Communicator& ranks,
                                          const ExecutorOptions& options) {
  ASSIGN_OR_RETURN(const std::vector<size_t> counts, AllGatherValue(ranks, mine.size()));
  std::vector<std::vector<CacheNeed>> all;
  for (int rank = 0; rank < ranks.size(); ++rank) {
    std::vector<CacheNeed>& theirs = all.emplace_back(mine);
    theirs.resize(counts[rank]);
    if (theirs.empty()) continue;
    RETURN_IF_ERROR(ranks.Broadcast(std::as_writable_bytes(std::span(theirs)), rank));
  }
  return ChooseTables(std::move(all),
                      {options.block_size, options.max_sequence_length, options.seats});
}

absl::Status SizeCache(const CacheSizing& sizing, ExecutorOptions& options) {
  auto free = static_cast<double>(sizing.backend.FreeBytes());
  RETURN_IF_ERROR(FitStates(sizing, free, options));
  free -= Executor::StateBytes(sizing.model, options);
  // On the CPU, block tables take memory only where they are touched.
  if (sizing.dedicated_memory) free -= Executor::TableBytes(options);
  ASSIGN_OR_RETURN(options.blocks, CountBlocks(sizing, std::max(free, 0.0), options));
  return absl::OkStatus();
}

}  // namespace chorus
