// The executor's memory: the caches, the recurrent states and the seats' tables.
#include <algorithm>

#include "runtime/engine/cache_layout.h"
#include "runtime/engine/executor.h"
#include "util/status.h"

namespace chorus {
namespace {

int RulesPerSeat(const ExecutorOptions& options) {
  return 2 * options.max_biases + options.max_bans;
}

int64_t MaskTableWords(const ExecutorOptions& options) {
  return int64_t{options.max_masks} * (1 + options.mask_words);
}

// Kernels from libraries may read past what a sequence has written. Memory that is shared with
// other programs is left untouched, so that it costs nothing until it is used.
bool ClearsMemory(const Backend& backend) { return backend.defaults().dedicated_memory; }

}  // namespace

int64_t Executor::BlockBytes(const Backend& backend, const Model& model,
                             const ExecutorOptions& options) {
  const std::vector<CacheNeed> needs = NeedsOf(model.CacheSpecs(), backend, options.block_size);
  return LayOutCaches(needs, options.tables, options.max_sequence_length).slot_bytes() *
         options.block_size;
}

int64_t Executor::StateBytes(const Model& model, const ExecutorOptions& options) {
  return (options.seats + 1 + options.snapshots) * model.StateFloats() * sizeof(float);
}

int64_t Executor::TableBytes(const ExecutorOptions& options) {
  const int64_t blocks_per_seat = CeilDiv(options.max_sequence_length, options.block_size);
  const int64_t entries = options.tables.device_tables() * blocks_per_seat;
  const int64_t ids = (options.id_blocks() - options.blocks) * options.block_size;
  return (options.seats + 1) * (entries + 1 + RulesPerSeat(options)) * sizeof(int32_t) +
         ids * sizeof(TokenId) + MaskTableWords(options) * sizeof(MaskWord) +
         int64_t{options.max_batch_tokens} * (1 + options.max_alternatives) * sizeof(ScoredToken);
}

template <typename T>
absl::Status Executor::AllocateArray(int64_t count, std::span<T>& array) {
  ASSIGN_OR_RETURN(Buffer buffer, backend_.Allocate(count * sizeof(T)));
  array = buffer.as<T>();
  memory_.push_back(std::move(buffer));
  return absl::OkStatus();
}

void Executor::FreeMemory() {
  routes_.reset();
  caches_.clear();
  seats_ = {};
  results_ = {};
  memory_.clear();
  states_ = {};
}

absl::Status Executor::AllocateCaches() {
  const CacheTables& tables = options_.tables;
  caches_ = model_.CacheSpecs();
  const std::vector<CacheNeed> needs = NeedsOf(caches_, backend_, options_.block_size);
  const CacheLayout layout = LayOutCaches(needs, tables, options_.max_sequence_length);
  // Each table's padding has a further block, of which it uses the first slot.
  const int64_t slots = (options_.blocks + tables.count - 1) * options_.block_size + 1;
  std::vector<std::span<std::byte>> lanes(layout.lane_bytes.size());
  for (size_t i = 0; i < caches_.size(); ++i) {
    const auto [table, lane, offset] = layout.places[i];
    const int64_t adjacent = needs[i].adjacent_slots;
    const int width = layout.lane_bytes[lane];
    if (lanes[lane].empty()) {
      RETURN_IF_ERROR(AllocateArray(RoundUp(slots, adjacent) * width, lanes[lane]));
      if (ClearsMemory(backend_)) backend_.Zero(lanes[lane]);
    }
    caches_[i].data = lanes[lane].data() + offset * adjacent;
    caches_[i].table = tables.DeviceTable(table);
    caches_[i].slot_stride = width == needs[i].slot_bytes ? 0 : width;
  }
  return absl::OkStatus();
}

absl::Status Executor::AllocateMemory() {
  const ExecutorOptions& options = options_;
  const int64_t slots = options.id_blocks() * options.block_size + 1;
  const int64_t seats = options.seats + 1;
  padding_ = {
      .id = 0, .position = 0, .seat = options.seats, .cache_slot = static_cast<int32_t>(slots - 1)};
  RETURN_IF_ERROR(AllocateCaches());
  if (const int64_t floats = model_.StateFloats(); floats > 0) {
    ASSIGN_OR_RETURN(states_,
                     backend_.AllocateTensor(seats + options.snapshots, floats, DType::kF32));
  }

  seats_.block_size = options.block_size;
  seats_.padding_seat = padding_.seat;
  const int64_t longest =
      std::min<int64_t>(options.tables.LongestSequence(options.blocks, options.block_size),
                        options.max_sequence_length);
  seats_.blocks_per_seat = static_cast<int32_t>(CeilDiv(longest, options.block_size));
  seats_.tables = options.tables.device_tables();
  RETURN_IF_ERROR(
      AllocateArray(seats_.tables * seats * seats_.blocks_per_seat, seats_.block_tables));
  if (ClearsMemory(backend_)) backend_.Zero(std::as_writable_bytes(seats_.block_tables));
  seats_.rules_per_seat = RulesPerSeat(options);
  if (seats_.rules_per_seat > 0)
    RETURN_IF_ERROR(AllocateArray(seats * seats_.rules_per_seat, seats_.rule_table));
  if (options.max_masks > 0) RETURN_IF_ERROR(AllocateArray(MaskTableWords(options), seats_.masks));
  RETURN_IF_ERROR(AllocateArray(seats, seats_.last_sampled));
  RETURN_IF_ERROR(AllocateArray(slots, seats_.cached_ids));

  results_.row_size = 1 + options.max_alternatives;
  RETURN_IF_ERROR(AllocateArray(options.max_batch_tokens * results_.row_size, results_.values));
  for (Step& step : steps_) {
    ASSIGN_OR_RETURN(step.results, backend_.AllocateOnHost(results_.values.size_bytes()));
  }
  ASSIGN_OR_RETURN(
      routes_,
      RouteLog::Create({options.max_batch_tokens, options.plans_in_flight, options.block_size},
                       backend_, model_, groups_.tensor_hosts, groups_.pipeline_hosts));
  return absl::OkStatus();
}

}  // namespace chorus
