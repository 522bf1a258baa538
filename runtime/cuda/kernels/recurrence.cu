// Mamba-2 and Gated DeltaNet. The first kernel does all that tokens can do apart, and the second
// takes each sequence's tokens in turn, with the state in registers.
#include "runtime/cuda/kernels/recurrence.cuh"

namespace chorus::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpLanes;
constexpr int kValuesPerWarp = 128;  // to convolve
constexpr int kColumnLanes = 8;      // share a column of a state; changing it changes the bytes
constexpr int kColumnsPerBlock = kThreads / kColumnLanes;

// Far more runs may be allowed for than there are, and even a block with no work takes time to
// start. So a grid has only enough blocks to keep the GPU busy, and each takes several runs.
Grid GridForRuns(Queue queue, RunList runs, int64_t tokens, int64_t height) {
  if (runs.starts == nullptr) return {tokens, kThreads, 0, height};
  constexpr int64_t kBlocksPerMultiprocessor = 64;
  const int64_t enough = CeilDiv(kBlocksPerMultiprocessor * queue.multiprocessors, height);
  return {std::min<int64_t>(runs.most, enough), kThreads, 0, height};
}

// Calls visit(begin, end) with the tokens of each of this block's runs.
template <typename Visit>
__device__ __forceinline__ void ForEachRun(RunList runs, Visit visit) {
  const bool listed = runs.starts != nullptr;
  const int count = listed ? *runs.count : gridDim.x;
  for (int run = blockIdx.x; run < count; run += gridDim.x) {
    visit(listed ? runs.starts[run] : run, listed ? runs.starts[run + 1] : run + 1);
  }
}

using Channels = Chunk<float>;  // that a lane takes at a time

// A warp convolves some of a token's channels. Returns this lane's part of their sum of squares.
template <typename T>
__device__ __forceinline__ float Convolve(const Recurrence<T>& op, int index, Range channels) {
  const PlannedToken token = op.tokens[index];
  const int taps = min(op.layout.conv_width, token.position + 1);
  int taps_in_step = 1;
  while (taps_in_step < taps && HasNeighbour(op.tokens, index, -taps_in_step)) ++taps_in_step;

  float squares = 0;
  for (int64_t at = channels.begin + Lane() * Channels::kSize; at < channels.end;
       at += kWarpLanes * Channels::kSize) {
    const int64_t left = channels.end - at;
    Channels sums = op.conv_bias != nullptr ? Channels::Load(op.conv_bias + at, left) : Channels{};
    for (int back = 0; back < taps; ++back) {
      const auto weights =
          Channels::Load(op.conv_weight[op.layout.conv_width - 1 - back] + at, left);
      const Channels inputs =
          back < taps_in_step
              ? Widen(Chunk<T, Channels::kSize>::Load(op.input[index - back] + at, left))
              : Channels::Load(
                    op.states[token.seat] + op.layout.History(token.position - back) + at, left);
#pragma unroll
      for (int i = 0; i < Channels::kSize; ++i) sums.Set(i, fmaf(inputs[i], weights[i], sums[i]));
    }
#pragma unroll
    for (float& value : sums.values) {
      value *= Sigmoid(value);
      squares = fmaf(value, value, squares);
    }
    sums.Store(op.scratch[index] + at, left);
  }
  return squares;
}

template <typename T>
__device__ __forceinline__ void FindDecaysAndGains(const Recurrence<T>& op, int index) {
  for (int head = Lane(); head < op.layout.heads; head += kWarpLanes) {
    const float step = op.Step(index, head);
    op.scratch[index][op.layout.Decay(head)] = expf(op.LogDecay(head, step));
    op.scratch[index][op.layout.Gain(head)] = op.Gain(index, head, step);
  }
}

constexpr int64_t PreparingWarps(const RecurrentShape& shape) {
  return 2 * shape.key_heads + CeilDiv(shape.value_size(), kValuesPerWarp) + 1;
}

// A token's warps take a query or a key each, then the values, and the last the decays and gains.
template <typename T>
__device__ __forceinline__ void PrepareToken(const Recurrence<T>& op, int index) {
  const RecurrenceLayout& layout = op.layout;
  const int warp = blockIdx.y * kWarps + Warp();
  const int64_t last_warp = PreparingWarps(layout) - 1;
  if (warp < 2 * layout.key_heads) {
    const Range channels = Range{warp, warp + 1} * layout.key_dim;
    const float squares = Convolve(op, index, channels);
    if (!op.IsDelta()) return;
    const float length = warp < layout.key_heads ? 1 / sqrtf(layout.key_dim) : 1;
    const float scale = length / sqrtf(ReduceLanes(squares, Sum()) + kDeltaNormEpsilon);
    for (int64_t at = channels.begin + Lane() * Channels::kSize; at < channels.end;
         at += kWarpLanes * Channels::kSize) {
      auto values = Channels::Load(op.scratch[index] + at, channels.end - at);
#pragma unroll
      for (float& value : values.values) value *= scale;
      values.Store(op.scratch[index] + at, channels.end - at);
    }
  } else if (warp < last_warp) {
    const int64_t first = layout.Value(0) + int64_t{warp - 2 * layout.key_heads} * kValuesPerWarp;
    Convolve(op, index, {first, std::min(first + kValuesPerWarp, layout.channels())});
  } else if (warp == last_warp) {
    FindDecaysAndGains(op, index);
  }
}

// Left to itself, the compiler spills registers to fit ten blocks on a multiprocessor.
template <typename T>
__global__ void __launch_bounds__(kThreads, 9)
    PrepareRecurrenceKernel(Recurrence<T> op, RunList runs, int longest) {
  AwaitEarlierKernels();
  ForEachRun(runs, [&](int begin, int end) {
    if (end - begin > longest) return;
    for (int index = begin; index < end; ++index) PrepareToken(op, index);
  });
}

// A lane's part of a vector of key_dim floats, with zeros past its end.
template <int kChunks>
struct KeyPart {
  using Floats = Chunk<float>;
  static constexpr int kMaxKeyDim = kChunks * kColumnLanes * Floats::kSize;

  __device__ __forceinline__ static int Start(int chunk) {
    return (chunk * kColumnLanes + Lane() % kColumnLanes) * Floats::kSize;
  }

  __device__ __forceinline__ void Load(const float* from, int size) {
#pragma unroll
    for (int c = 0; c < kChunks; ++c) chunks[c] = Floats::Load(from + Start(c), size - Start(c));
  }

  __device__ __forceinline__ void Store(float* to, int size) const {
#pragma unroll
    for (int c = 0; c < kChunks; ++c) chunks[c].Store(to + Start(c), size - Start(c));
  }

  // Of the whole vectors.
  __device__ __forceinline__ float Dot(const KeyPart& other) const {
    float sums[Floats::kSize] = {};
#pragma unroll
    for (int c = 0; c < kChunks; ++c) {
#pragma unroll
      for (int i = 0; i < Floats::kSize; ++i) {
        sums[i] = fmaf(chunks[c][i], other.chunks[c][i], sums[i]);
      }
    }
    return ReduceLanes<kColumnLanes>((sums[0] + sums[1]) + (sums[2] + sums[3]), Sum());
  }

  __device__ __forceinline__ void Update(float decay, const KeyPart& key, float change) {
#pragma unroll
    for (int c = 0; c < kChunks; ++c) {
#pragma unroll
      for (int i = 0; i < Floats::kSize; ++i) {
        chunks[c].Set(i, fmaf(key.chunks[c][i], change, chunks[c][i] * decay));
      }
    }
  }

  Floats chunks[kChunks] = {};
};

// What a column of a state needs of one token.
template <int kChunks>
struct ColumnInput {
  __device__ __forceinline__ void Load(const RecurrenceLayout& layout, const float* prepared,
                                       int column, int head, int key_head) {
    query.Load(prepared + layout.Query(key_head), layout.key_dim);
    key.Load(prepared + layout.Key(key_head), layout.key_dim);
    value = prepared[layout.Value(0) + column];
    decay = prepared[layout.Decay(head)];
    gain = prepared[layout.Gain(head)];
  }

  KeyPart<kChunks> query;
  KeyPart<kChunks> key;
  float value = 0;
  float decay = 0;
  float gain = 0;
};

// The run's blocks share the channels. No token still needs the old history.
template <typename T>
__device__ __forceinline__ void SaveHistory(const Recurrence<T>& op, int begin, int end) {
  for (int index = max(begin, end - (op.layout.conv_width - 1)); index < end; ++index) {
    const PlannedToken token = op.tokens[index];
    float* history = op.states[token.seat] + op.layout.History(token.position);
    for (int i = blockIdx.y * kThreads + threadIdx.x; i < op.layout.channels();
         i += gridDim.y * kThreads) {
      history[i] = Widen(op.input[index][i]);
    }
  }
}

// A state's columns never meet. They are stored one after another, through all the heads.
template <typename T, int kChunks>
__device__ __forceinline__ void ScanRun(const Recurrence<T>& op, int begin, int end) {
  const RecurrenceLayout& layout = op.layout;
  // Spare lanes repeat the last column, as the whole warp must take part in each sum.
  const int wanted = blockIdx.y * kColumnsPerBlock + threadIdx.x / kColumnLanes;
  const int column = min(wanted, static_cast<int>(layout.value_size()) - 1);
  const int head = column / layout.value_dim;
  const int key_head = (head + op.head_offset) / op.heads_per_key;
  const float skip = op.IsDelta() ? 0 : op.skip[head];
  float* stored = op.states[op.tokens[begin].seat] + int64_t{column} * layout.key_dim;

  KeyPart<kChunks> state;
  if (op.tokens[begin].position > 0) state.Load(stored, layout.key_dim);
  ColumnInput<kChunks> next;
  next.Load(layout, op.scratch[begin], column, head, key_head);
  for (int index = begin; index < end; ++index) {
    const ColumnInput<kChunks> token = next;
    // Loaded a token ahead, to hide the wait.
    if (index + 1 < end) next.Load(layout, op.scratch[index + 1], column, head, key_head);
    const float recalled = op.IsDelta() ? token.decay * state.Dot(token.key) : 0;
    state.Update(token.decay, token.key, token.gain * (token.value - recalled));
    const float output = fmaf(skip, token.value, state.Dot(token.query));
    if (wanted == column && Lane() % kColumnLanes == 0) {
      op.output[index][column] = Narrow<T>(output);
    }
  }
  __syncwarp();  // spare lanes have read the last column
  if (wanted == column) state.Store(stored, layout.key_dim);
}

template <typename T, int kChunks>
__global__ void __launch_bounds__(kThreads)
    ScanRecurrenceKernel(Recurrence<T> op, RunList runs, int longest) {
  AwaitEarlierKernels();
  ForEachRun(runs, [&](int begin, int end) {
    SaveHistory(op, begin, end);
    if (end - begin <= longest) ScanRun<T, kChunks>(op, begin, end);
  });
}

template <typename T>
auto ScanKernelFor(int key_dim) {
  static_assert(KeyPart<8>::kMaxKeyDim == kMaxStateKeyDim);
  if (key_dim <= KeyPart<1>::kMaxKeyDim) return ScanRecurrenceKernel<T, 1>;
  if (key_dim <= KeyPart<4>::kMaxKeyDim) return ScanRecurrenceKernel<T, 4>;
  return ScanRecurrenceKernel<T, 8>;
}

}  // namespace

cudaError_t RecurShortRuns(Queue queue, const Batch& batch, const RecurrenceOp& op, RunList runs,
                           int longest) {
  const int64_t tokens = op.input.rows;
  // If no run is left out, each token can be prepared by blocks of its own.
  const RunList to_prepare = longest < tokens ? runs : RunList{};
  return WithType(op.input.dtype, [&]<typename T>(T) {
    const Recurrence<T> typed(batch, op);
    const cudaError_t error = Launch(
        queue, GridForRuns(queue, to_prepare, tokens, CeilDiv(PreparingWarps(op.shape), kWarps)),
        PrepareRecurrenceKernel<T>, typed, to_prepare, longest);
    if (error != cudaSuccess) return error;
    return Launch(
        queue, GridForRuns(queue, runs, tokens, CeilDiv(op.shape.value_size(), kColumnsPerBlock)),
        ScanKernelFor<T>(op.shape.key_dim), typed, runs, longest);
  });
}

cudaError_t Recur(Queue queue, const Batch& batch, const RecurrenceOp& op, RunList runs) {
  return RecurShortRuns(queue, batch, op, runs, INT32_MAX);
}

}  // namespace chorus::cuda
