// The kernels that send tokens to their experts, and add up what comes back.
#include <cfloat>

#include "runtime/cuda/kernels/chunk_grid.cuh"
#include "runtime/cuda/kernels/ptx.cuh"
#include "runtime/cuda/kernels/reduce.cuh"

namespace chorus::cuda {
namespace {

// A lane looks after every 32nd expert.
struct Candidates {
  float scores[kMaxExperts];
  float keys[kMaxExperts];  // -infinity in a dropped group, and NaN once chosen
  float group_keys[kMaxExperts / 2];
  int chosen[kMaxExpertsPerToken];
};

// The optional tensors of a RouteOp, each null if it is absent.
struct RouterTables {
  const float* bias;
  const float* logit_bias;
  const float* expert_scales;
  Rows<const float> experts_by_token;
};

__device__ __forceinline__ float SqrtSoftplus(float x) {
  return sqrtf(fmaxf(x, 0) + log1pf(expf(-fabsf(x))));
}

__device__ __forceinline__ void Score(const float* logits, const float* bias, int experts,
                                      Scoring scoring, float* scores) {
#pragma unroll 8
  for (int e = Lane(); e < experts; e += kWarpLanes) scores[e] = logits[e];
  for (int e = Lane(); bias != nullptr && e < experts; e += kWarpLanes) scores[e] += bias[e];
  if (scoring != Scoring::kSoftmax) {
    for (int e = Lane(); e < experts; e += kWarpLanes)
      scores[e] = scoring == Scoring::kSigmoid ? Sigmoid(scores[e]) : SqrtSoftplus(scores[e]);
    return;
  }
  float maximum = -INFINITY;
  for (int e = Lane(); e < experts; e += kWarpLanes) maximum = fmaxf(maximum, scores[e]);
  maximum = ReduceLanes(maximum, Maximum());
  float total = 0;
  for (int e = Lane(); e < experts; e += kWarpLanes) {
    scores[e] = expf(scores[e] - maximum);
    total += scores[e];
  }
  total = ReduceLanes(total, Sum());
  for (int e = Lane(); e < experts; e += kWarpLanes) scores[e] /= total;
}

// Here a lane looks after every 32nd group.
__device__ __forceinline__ void KeepBestGroups(const RoutingRule& rule, int experts,
                                               Candidates& shared) {
  const int size = experts / rule.groups;
  for (int group = Lane(); group < rule.groups; group += kWarpLanes) {
    float best = -INFINITY;
    float second = -INFINITY;
    for (int e = group * size; e < (group + 1) * size; ++e) {
      second = fmaxf(second, fminf(best, shared.keys[e]));
      best = fmaxf(best, shared.keys[e]);
    }
    shared.group_keys[group] = best + second;
  }
  __syncwarp();
  for (int group = Lane(); group < rule.groups; group += kWarpLanes) {
    const float key = shared.group_keys[group];
    int better = 0;
    for (int other = 0; other < rule.groups; ++other) {
      better += other < group ? shared.group_keys[other] >= key : shared.group_keys[other] > key;
    }
    if (better < rule.top_groups) continue;
    for (int e = group * size; e < (group + 1) * size; ++e) shared.keys[e] = -INFINITY;
  }
  __syncwarp();
}

// An integer that is ordered as the keys are, and above 0.
__device__ __forceinline__ uint32_t RankOf(float key) {
  const uint32_t bits = __float_as_uint(key + 0.0F);  // -0 becomes 0
  return bits >> 31 != 0 ? ~bits : bits | 1U << 31;
}

__device__ __forceinline__ int TakeBest(float* keys, int experts) {
  uint32_t rank = 0;
  int best = kMaxExperts;
#pragma unroll 4
  for (int e = Lane(); e < experts; e += kWarpLanes) {
    const uint32_t other = isnan(keys[e]) ? 0 : RankOf(keys[e]);
    best = other > rank ? e : best;
    rank = max(rank, other);
  }
  const bool greatest = __reduce_max_sync(kAllLanes, rank) == rank;
  best = __reduce_min_sync(kAllLanes, greatest ? best : kMaxExperts);
  if (best % kWarpLanes == Lane()) keys[best] = NAN;
  return best;
}

// A block is one warp, and takes a token. Those past the last token mark the spare routes.
__global__ void __launch_bounds__(kWarpLanes)
    ChooseRoutesKernel(RouteOp op, Rows<const float> logits, RouterTables tables) {
  AwaitEarlierKernels();
  const RoutingRule& rule = op.rule;
  const auto tokens = static_cast<int>(op.logits.rows);
  const auto experts = static_cast<int>(op.logits.columns);
  const int token = blockIdx.x;
  if (token >= tokens) {
    const int spare = tokens * rule.top_k + (token - tokens) * kWarpLanes + Lane();
    if (spare < std::ssize(op.routes)) op.routes[spare] = {kNoExpert, 0};
    return;
  }
  Route* chosen = &op.routes[int64_t{token} * rule.top_k];
  if (op.IsPadding(token)) {
    for (int i = Lane(); i < rule.top_k; i += kWarpLanes) chosen[i] = {kNoExpert, 0};
    return;
  }
  auto& shared = SharedMemory<Candidates>();
  Score(logits[token], tables.logit_bias, experts, rule.scoring, shared.scores);
  for (int e = Lane(); e < experts; e += kWarpLanes) {
    // A NaN becomes the greatest key, so that it shows in the weights.
    const float key = shared.scores[e] + (tables.bias != nullptr ? tables.bias[e] : 0);
    shared.keys[e] = isnan(key) ? FLT_MAX : fmaxf(fminf(key, FLT_MAX), -FLT_MAX);
  }
  __syncwarp();
  if (rule.top_groups < rule.groups) KeepBestGroups(rule, experts, shared);

  float total = 0;
  for (int i = 0; i < rule.top_k; ++i) {
    const int expert = tables.experts_by_token.data != nullptr
                           ? NearestExpert(tables.experts_by_token[i][op.tokens[token].id], experts)
                           : TakeBest(shared.keys, experts);
    total += shared.scores[expert];
    if (i % kWarpLanes == Lane()) shared.chosen[i] = expert;
  }
  const float divisor = rule.normalize ? total + 1e-20F : 1;
  for (int i = Lane(); i < rule.top_k; i += kWarpLanes) {
    const int expert = shared.chosen[i];
    float weight = shared.scores[expert] / divisor * rule.scale;
    if (tables.expert_scales != nullptr) weight *= tables.expert_scales[expert];
    chosen[i] = {expert, weight};
  }
}

constexpr int kSortedByBlock = 4096;

struct Tallies {
  int earlier[kMaxExperts];  // routes before this block's; then where its next one goes
  int later[kMaxExperts];
  int warp_sums[kMaxBlockWarps];
};

// A counting sort with a thread for each expert. Every block counts all the routes, so that it can
// place its own without waiting for another.
__global__ void __launch_bounds__(kMaxBlockThreads)
    SortRoutesKernel(const Route* routes, int count, int first_expert, int experts,
                     int32_t* offsets, int32_t* order) {
  AwaitEarlierKernels();
  auto& shared = SharedMemory<Tallies>();
  const int thread = threadIdx.x;
  const int begin = blockIdx.x * kSortedByBlock;
  shared.earlier[thread] = 0;
  shared.later[thread] = 0;
  __syncthreads();
  // Left to itself, the compiler would start each load only after the last one's tally.
  constexpr int kTogether = 16;
  for (int first = thread; first < count; first += kTogether * blockDim.x) {
    int chosen[kTogether];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const int route = first + i * blockDim.x;
      chosen[i] = route < count ? routes[route].expert : kNoExpert;
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const int route = first + i * blockDim.x;
      const int expert = chosen[i] - first_expert;
      int* tallies = route < begin ? shared.earlier : shared.later;
      if (expert >= 0 && expert < experts) atomicAdd(&tallies[expert], 1);
    }
  }
  __syncthreads();

  const int total = shared.earlier[thread] + shared.later[thread];
  int end = SumUpToLane(total);
  if (Lane() == kWarpLanes - 1) shared.warp_sums[Warp()] = end;
  __syncthreads();
  for (int warp = 0; warp < Warp(); ++warp) end += shared.warp_sums[warp];
  shared.earlier[thread] += end - total;
  if (blockIdx.x == 0 && thread == 0) offsets[0] = 0;
  if (blockIdx.x == 0 && thread < experts) offsets[thread + 1] = end;
  __syncthreads();

  for (int route = begin + thread; route < min(begin + kSortedByBlock, count);
       route += blockDim.x) {
    const int expert = routes[route].expert - first_expert;
    if (expert >= 0 && expert < experts) order[atomicAdd(&shared.earlier[expert], 1)] = route;
  }
}

template <typename T>
__global__ void CombineExpertsKernel(Rows<const T> results, const Route* routes, int top_k,
                                     Range experts, Rows<const T> shared,
                                     Rows<const float> shared_gate, int columns, Rows<T> output) {
  AwaitEarlierKernels();
  constexpr int kSize = Chunk<T>::kSize;
  const int token = blockIdx.x;
  const int at = FirstColumn<T>();
  if (at >= columns) return;
  float sums[kSize] = {};
  const auto add_chunk = [&](const Chunk<T>& values, float weight) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) sums[i] = fmaf(weight, values[i], sums[i]);
  };
  const auto add = [&](const T* row, float weight) {
    add_chunk(Chunk<T>::Load(row + at, columns - at), weight);
  };
  if (top_k == 0) add(results[token], 1);
  int route = token * top_k;
  const int end = route + top_k;
  // A few tokens only wait for memory, so several routes' loads start together.
  constexpr int kTogether = 4;
  if (Chunk<T>::IsWhole(results[0] + at, columns - at) && results.stride % kSize == 0) {
    for (; route + kTogether <= end; route += kTogether) {
      Route some[kTogether];
      Chunk<T> values[kTogether] = {};
#pragma unroll
      for (int i = 0; i < kTogether; ++i) some[i] = routes[route + i];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        if (experts.contains(some[i].expert)) values[i] = Chunk<T>::At(results[route + i] + at);
      }
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        if (experts.contains(some[i].expert)) add_chunk(values[i], some[i].weight);
      }
    }
  }
  for (; route < end; ++route) {
    if (experts.contains(routes[route].expert)) add(results[route], routes[route].weight);
  }
  if (shared.data != nullptr) {
    add(shared[token], shared_gate.data != nullptr ? Sigmoid(*shared_gate[token]) : 1);
  }
  Chunk<T> values;
#pragma unroll
  for (int i = 0; i < kSize; ++i) values.Set(i, sums[i]);
  values.Store(output[token] + at, columns - at);
}

}  // namespace

cudaError_t ChooseRoutes(Queue queue, const RouteOp& op) {
  const int64_t spare = std::ssize(op.routes) - op.logits.rows * op.rule.top_k;
  const Grid grid{op.logits.rows + CeilDiv(spare, kWarpLanes), kWarpLanes, sizeof(Candidates)};
  const RouterTables tables{op.bias.row(0), op.logit_bias.row(0), op.expert_scales.row(0),
                            Rows<const float>(op.experts_by_token)};
  return Launch(queue, grid, ChooseRoutesKernel, op, Rows<const float>(op.logits), tables);
}

cudaError_t SortRoutes(Queue queue, const SortRoutesOp& op) {
  static_assert(kMaxExperts <= kMaxBlockThreads);
  const int64_t count = std::ssize(op.routes);
  const Grid grid{std::max<int64_t>(CeilDiv(count, kSortedByBlock), 1),
                  ThreadsFor(std::max(op.experts.size(), count / 4)), sizeof(Tallies)};
  return Launch(queue, grid, SortRoutesKernel, op.routes.data(), static_cast<int>(count),
                static_cast<int>(op.experts.begin), static_cast<int>(op.experts.size()),
                op.sorted.offsets.data(), op.sorted.order.data());
}

cudaError_t CombineExperts(Queue queue, const CombineExpertsOp& op) {
  if (op.output.rows == 0) return cudaSuccess;
  return WithType(op.output.dtype, [&]<typename T>(T) {
    return Launch(queue, ChunkGrid<T>(op.output.rows, op.output.columns), CombineExpertsKernel<T>,
                  Rows<const T>(op.results), op.routes.data(),
                  static_cast<int>(std::ssize(op.routes) / op.output.rows), op.experts,
                  Rows<const T>(op.shared), Rows<const float>(op.shared_gate),
                  static_cast<int>(op.output.columns), Rows<T>(op.output));
  });
}

}  // namespace chorus::cuda
