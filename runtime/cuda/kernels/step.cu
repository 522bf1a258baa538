// The kernels that turn a plan into a step's first tensors.
#include "runtime/cuda/kernels/elements.cuh"
#include "runtime/cuda/kernels/launch.cuh"

namespace chorus::cuda {
namespace {

constexpr int kThreads = 128;

__global__ void ApplyPlanKernel(SeatState seats, std::span<PlannedToken> tokens,
                                std::span<const BlockUpdate> updates) {
  AwaitEarlierKernels();
  const size_t index = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < updates.size()) {
    const BlockUpdate update = updates[index];
    seats.block_tables[int64_t{update.seat} * seats.blocks_per_seat + update.index] = update.block;
  }
  if (index < tokens.size()) {
    PlannedToken& token = tokens[index];
    if (token.id == kLastSampled) token.id = seats.last_sampled[token.seat];
    seats.cached_ids[token.cache_slot] = token.id;
  }
}

// The table is `codes`, unless that is empty.
template <typename T>
__global__ void __launch_bounds__(kMaxBlockThreads)
    EmbedKernel(const PlannedToken* tokens, bool by_position, Rows<const T> table,
                QuantizedRows codes, Range rows, int columns, float scale, bool accumulate,
                Rows<T> output) {
  AwaitEarlierKernels();
  const PlannedToken token = tokens[blockIdx.x];
  const int row = by_position ? token.position : token.id;
  const bool present = rows.contains(row);
  if (present && codes.format.is_quantized()) {
    for (int at = threadIdx.x; at < columns; at += blockDim.x) {
      T& sum = output[blockIdx.x][at];
      const float value = Widen(Narrow<T>(codes.Value(row - rows.begin, at)));
      sum = Narrow<T>(fmaf(scale, value, accumulate ? Widen(sum) : 0.0F));
    }
    return;
  }
  for (int at = threadIdx.x * Chunk<T>::kSize; at < columns; at += blockDim.x * Chunk<T>::kSize) {
    const int left = columns - at;
    const auto values = present ? Chunk<T>::Load(table[row - rows.begin] + at, left) : Chunk<T>{};
    auto sums = accumulate ? Chunk<T>::Load(output[blockIdx.x] + at, left) : Chunk<T>{};
#pragma unroll
    for (int i = 0; i < Chunk<T>::kSize; ++i) sums.Set(i, fmaf(scale, values[i], sums[i]));
    sums.Store(output[blockIdx.x] + at, left);
  }
}

__global__ void __launch_bounds__(kMaxBlockThreads)
    RopeTableKernel(const PlannedToken* tokens, Rows<const float> table, int usual_length,
                    int table_rows, int half, float scale, Rows<float> output) {
  AwaitEarlierKernels();
  const float* frequencies = table[FrequencyRow(tokens[blockIdx.x], usual_length, table_rows)];
  for (int i = threadIdx.x; i < half; i += blockDim.x) {
    // The angle is rounded to fp32, as in transformers.
    const float angle = static_cast<float>(tokens[blockIdx.x].position) * frequencies[i];
    output[blockIdx.x][i] = cosf(angle) * scale;
    output[blockIdx.x][half + i] = sinf(angle) * scale;
  }
}

}  // namespace

bool CanLaunchEarly() {
  if constexpr (CUDART_VERSION < 12030) return false;  // its graphs cannot hold early launches
  cudaFuncAttributes loaded{};
  return cudaFuncGetAttributes(&loaded, ApplyPlanKernel) == cudaSuccess && loaded.ptxVersion >= 90;
}

cudaError_t ApplyPlan(Queue queue, const SeatState& seats, std::span<PlannedToken> tokens,
                      std::span<const BlockUpdate> updates) {
  const int64_t items = std::max(std::ssize(tokens), std::ssize(updates));
  return Launch(queue, {CeilDiv(items, kThreads), kThreads}, ApplyPlanKernel, seats, tokens,
                updates);
}

cudaError_t Embed(Queue queue, const Batch& batch, const EmbedOp& op) {
  return WithType(op.table->dtype, [&]<typename T>(T) {
    return Launch(queue, {op.output.rows, ThreadsFor(CeilDiv(op.output.columns, Chunk<T>::kSize))},
                  EmbedKernel<T>, batch.tokens.data(), op.by_position,
                  Rows<const T>(ViewOf(*op.table)), CodesOf(*op.table),
                  Range{0, op.table->rows} + op.first_row, static_cast<int>(op.output.columns),
                  op.scale, op.accumulate, Rows<T>(op.output));
  });
}

cudaError_t RopeTable(Queue queue, const Batch& batch, const RopeTableOp& op) {
  const auto half = static_cast<int>(op.frequencies.columns);
  return Launch(queue, {op.output.rows, ThreadsFor(half)}, RopeTableKernel, batch.tokens.data(),
                Rows<const float>(op.frequencies), op.usual_length,
                static_cast<int>(op.frequencies.rows), half, op.scale, Rows<float>(op.output));
}

}  // namespace chorus::cuda
