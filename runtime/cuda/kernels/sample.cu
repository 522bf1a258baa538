// Reduces a row of logits to a token and its log-probabilities. A block takes a row.
#include <cfloat>
#include <numbers>

#include "runtime/cuda/kernels/elements.cuh"
#include "runtime/cuda/kernels/ptx.cuh"
#include "runtime/cuda/kernels/select.cuh"

namespace chorus::cuda {
namespace {

constexpr float kMassUnit = 0x1p38F;  // the likeliest token's weight in fixed point
constexpr int kLeastThreads = 4 * kWarpLanes;

struct Shared {
  SelectorMemory selector;
  Wide listed[kMaxAlternatives];
  int listed_count;
};

__device__ Wide MassOf(float weight) { return __float2ull_rn(weight * kMassUnit); }

// A softmax, less the tokens that filters have dropped.
struct Distribution {
  __device__ bool is_filtered() const { return least_rank > 0 || least_weight > 0; }
  __device__ float UnfilteredWeight(float logit) const {
    return Exp2((logit - maximum) * scale * std::numbers::log2e_v<float>);
  }
  __device__ float Weight(float logit, TokenId id) const {
    const float weight = UnfilteredWeight(logit);
    return Rank::Of(logit, id) < least_rank || weight < least_weight ? 0 : weight;
  }
  __device__ Wide Mass(float logit, TokenId id) const { return MassOf(Weight(logit, id)); }

  const float* logits;
  float maximum;
  float scale = 1;
  Wide least_rank = 0;
  float least_weight = 0;
  Wide total = 0;  // of the masses, once a draw has summed them
};

// Every thread of the block makes the same calls, and gets the same results.
class RowSampler {
 public:
  __device__ RowSampler(int vocab_size, float* penalized, int32_t* integers)
      : vocab_size_(vocab_size),
        penalized_(penalized),
        integers_(integers),
        shared_(SharedMemory<Shared>()) {}

  // kNoToken if a logit isn't finite.
  __device__ TokenId Likeliest(const float* logits) {
    float best = -INFINITY;
    TokenId best_id = 0;
    bool finite = true;
    ForEachLogit(logits, vocab_size_, [&](float logit, TokenId id) {
      finite &= isfinite(logit);
      best_id = logit > best ? id : best_id;
      best = fmaxf(best, logit);
    });
    const Wide rank = Reduce(finite ? Rank::Of(best, best_id) : ~Wide{0}, Maximum());
    return rank == ~Wide{0} ? kNoToken : Rank::IdOf(rank);
  }

  // A copy of the logits, with the request's biases, penalties and bans.
  __device__ const float* Adjust(const float* logits, const SeatState& seats, PlannedToken last,
                                 const LogitsRequest& request) {
    for (TokenId id = threadIdx.x; id < vocab_size_; id += blockDim.x) penalized_[id] = logits[id];
    __syncthreads();
    for (int i = threadIdx.x; i < request.biases; i += blockDim.x) {
      const LogitBias entry = seats.Bias(last.seat, i);
      penalized_[entry.token] += entry.bias;
    }
    if (request.sampling.penalized()) Penalize(seats, last, request);
    __syncthreads();
    for (int i = threadIdx.x; i < request.bans; i += blockDim.x)
      penalized_[seats.Ban(last.seat, request, i)] = kBannedLogit;
    if (request.sampling.no_repeat_ngram_size > 0)
      BanRepeats(seats, last, request.sampling.no_repeat_ngram_size - 1);
    __syncthreads();
    return penalized_;
  }

  // A copy of the logits, which may be Adjust's, with only the tokens that `mask` allows.
  __device__ const float* ApplyMask(const float* logits, const MaskWord* mask) {
#pragma unroll 4
    for (TokenId id = threadIdx.x; id < vocab_size_; id += blockDim.x)
      penalized_[id] = MaskAllows(mask, id) ? fmaxf(logits[id], kLeastAllowedLogit) : kBannedLogit;
    __syncthreads();
    return penalized_;
  }

  // Bans each token that has followed the last `lead` tokens before.
  __device__ void BanRepeats(const SeatState& seats, PlannedToken last, int lead) {
    const auto token_at = [&](int at) { return seats.cached_ids[seats.CacheSlot(last.seat, at)]; };
    for (int at = lead + threadIdx.x; at <= last.position; at += blockDim.x) {
      int same = 0;
      while (same < lead && token_at(at - 1 - same) == token_at(last.position - same)) ++same;
      if (same == lead) penalized_[token_at(at)] = kBannedLogit;
    }
  }

  __device__ void Penalize(const SeatState& seats, PlannedToken last,
                           const LogitsRequest& request) {
    const auto token_at = [&](int at) { return seats.cached_ids[seats.CacheSlot(last.seat, at)]; };
    int32_t* uses = integers_;  // in the output; only the history's entries are touched
    for (int at = threadIdx.x; at <= last.position; at += blockDim.x) uses[token_at(at)] = 0;
    __syncthreads();
    for (int at = request.prompt_length + threadIdx.x; at <= last.position; at += blockDim.x) {
      atomicAdd(&uses[token_at(at)], 1);
    }
    __syncthreads();
    const SamplingParams& sampling = request.sampling;
    for (int at = threadIdx.x; at <= last.position; at += blockDim.x) {
      const TokenId id = token_at(at);
      // Of the threads that meet a token, only the first gets its count and penalizes it.
      const int32_t count = atomicExch(&uses[id], -1);
      if (count < 0) continue;
      float logit = penalized_[id];
      logit = logit < 0 ? logit * sampling.repetition_penalty : logit / sampling.repetition_penalty;
      if (count > 0) logit -= sampling.presence_penalty + count * sampling.frequency_penalty;
      penalized_[id] = fminf(fmaxf(logit, -FLT_MAX), FLT_MAX);
    }
  }

  __device__ void Filter(Distribution& distribution, const SamplingParams& filters) {
    Selector selector(distribution.logits, vocab_size_, integers_, shared_.selector);
    if (filters.top_k > 0 && filters.top_k < vocab_size_) {
      selector.CollectAtLeast(filters.top_k);
      distribution.least_rank = selector.Cut(filters.top_k, /*ties=*/true, Count);
    }
    if (filters.top_p < 1) {
      // Tokens lighter than `light` are all in the dropped share, however many they are.
      const auto total = static_cast<double>(TotalMass(distribution));
      const auto light =
          static_cast<float>((1 - double{filters.top_p}) * total / kMassUnit / vocab_size_ / 2);
      selector.Collect(
          [&](float logit, TokenId id) { return distribution.Weight(logit, id) >= light; });
      const Wide cut =
          selector.Cut(Maximum()(static_cast<Wide>(filters.top_p * total), Wide{1}), /*ties=*/false,
                       [&](float logit, TokenId id) { return distribution.Mass(logit, id); });
      distribution.least_rank = Maximum()(distribution.least_rank, cut);
    }
    distribution.least_weight = filters.min_p;
  }

  // The token at `fraction` when the weights are laid end to end in order of id. Each round, the
  // warps sum equal parts of a range, and the part with the point becomes the range.
  __device__ TokenId Draw(Distribution& distribution, double fraction) {
    Wide(&part_sums)[kMaxBlockWarps] = shared_.selector.warp_values;
    Wide point = 0;
    int begin = 0;
    for (int size = vocab_size_; size > 1;) {
      const int part_size = CeilDiv(size, Warps());
      const int first = begin + Warp() * part_size;
      const Wide sum = ReduceLanes(
          SumMass(distribution, first, min(first + part_size, begin + size), Lane(), kWarpLanes),
          Sum());
      if (Lane() == 0) part_sums[Warp()] = sum;
      __syncthreads();
      if (size == vocab_size_) {
        Wide total = 0;
        for (int warp = 0; warp < Warps(); ++warp) total += part_sums[warp];
        point = static_cast<Wide>(fraction * static_cast<double>(total));
        if (point >= total) point = total - 1;
        distribution.total = total;
      }
      int part = 0;
      for (; part + 1 < Warps() && point >= part_sums[part]; ++part) point -= part_sums[part];
      __syncthreads();
      begin += part * part_size;
      size = min(part_size, size - part * part_size);
    }
    return begin;
  }

  // Writes the log-probability of `chosen`, and the likeliest `alternatives`.
  __device__ void Report(const Distribution& distribution, bool only_kept, TokenId chosen,
                         int alternatives, ScoredToken* result) {
    const double log_total = log(static_cast<double>(TotalMass(distribution)) / kMassUnit);
    const auto score = [&](TokenId id) {
      const double shifted = double{distribution.logits[id]} - distribution.maximum;
      const double logprob = fmax(shifted * distribution.scale - log_total, double{-FLT_MAX});
      return ScoredToken{id, static_cast<float>(logprob)};
    };
    if (threadIdx.x == 0) {
      // A target may be one of the tokens that a filter has dropped.
      const bool dropped = distribution.is_filtered() &&
                           distribution.Weight(distribution.logits[chosen], chosen) == 0;
      result[0] = dropped ? ScoredToken{chosen, -FLT_MAX} : score(chosen);
    }
    const int count = min(alternatives, vocab_size_);
    if (count == 0) return;

    Selector selector(distribution.logits, vocab_size_, integers_, shared_.selector);
    if (threadIdx.x == 0) shared_.listed_count = 0;
    selector.CollectAtLeast(count);
    const Wide cut = selector.Cut(count, /*ties=*/false, Count);
    selector.ForEach([&](float logit, TokenId id) {
      const Wide rank = Rank::Of(logit, id);
      if (rank >= cut) shared_.listed[atomicAdd(&shared_.listed_count, 1)] = rank;
    });
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      int place = 1;
      for (int other = 0; other < count; ++other) {
        place += shared_.listed[other] > shared_.listed[i] ? 1 : 0;
      }
      const TokenId id = Rank::IdOf(shared_.listed[i]);
      if (!only_kept || distribution.Weight(distribution.logits[id], id) > 0) {
        result[place] = score(id);
      }
    }
  }

 private:
  __device__ static Wide Count(float, TokenId) { return 1; }

  template <typename Combine>
  __device__ Wide Reduce(Wide value, Combine combine) {
    return ReduceBlock(value, combine, shared_.selector.warp_values);
  }

  __device__ static Wide SumMass(const Distribution& distribution, int begin, int end, int thread,
                                 int threads) {
    Wide sum = 0;
    if (distribution.is_filtered()) {
      ForEachLogit(distribution.logits, begin, end, thread, threads,
                   [&](float logit, TokenId id) { sum += distribution.Mass(logit, id); });
    } else {
      ForEachLogit(distribution.logits, begin, end, thread, threads, [&](float logit, TokenId) {
        sum += MassOf(distribution.UnfilteredWeight(logit));
      });
    }
    return sum;
  }

  __device__ Wide TotalMass(const Distribution& distribution) {
    if (distribution.total > 0) return distribution.total;
    return Reduce(SumMass(distribution, 0, vocab_size_, threadIdx.x, blockDim.x), Sum());
  }

  int vocab_size_;
  float* penalized_;
  int32_t* integers_;
  Shared& shared_;
};

__global__ void __launch_bounds__(kMaxBlockThreads)
    SampleKernel(Batch batch, Rows<const float> rows, int vocab_size, const LogitsRequest* requests,
                 StepResults results, SamplerScratch scratch) {
  AwaitEarlierKernels();
  const LogitsRequest& request = requests[blockIdx.x];
  const PlannedToken token = batch.tokens[request.token_index];
  const float* logits = rows[blockIdx.x];
  ScoredToken* result = results.row(blockIdx.x).data();
  for (size_t i = threadIdx.x; i < results.row_size; i += blockDim.x) result[i] = {kNoToken, 0};

  const int64_t offset = int64_t{blockIdx.x} * vocab_size;
  RowSampler sampler(vocab_size, scratch.penalized + offset, scratch.integers + offset);
  const auto record = [&](TokenId sample) {
    if (threadIdx.x == 0 && EndsRun(batch.tokens, request.token_index))
      batch.last_sampled[token.seat] = sample;
  };
  TokenId chosen = sampler.Likeliest(logits);
  if (chosen == kNoToken) {
    // A plan that is already in flight still needs a valid id.
    if (request.target == kSample) record(0);
    return;
  }

  Distribution reported{logits, logits[chosen]};
  const bool samples = request.target == kSample;
  const bool processed = request.logprobs_mode == LogprobsMode::kProcessed;
  const SamplingParams& sampling = request.sampling;
  if (request.logprobs_mode == LogprobsMode::kTemperature)
    reported.scale = sampling.inverse_temperature();
  if (samples || processed) {
    Distribution sampled{logits, reported.maximum, sampling.inverse_temperature()};
    if (request.changes_logits()) sampled.logits = sampler.Adjust(logits, batch, token, request);
    if (const MaskWord* mask = batch.Mask(request))
      sampled.logits = sampler.ApplyMask(sampled.logits, mask);
    if (sampled.logits != logits) {
      chosen = sampler.Likeliest(sampled.logits);
      sampled.maximum = sampled.logits[chosen];
    }
    if (!sampling.greedy()) {
      sampler.Filter(sampled, sampling);
      if (samples)
        chosen = sampler.Draw(sampled, RandomUniform(request.random_stream, token.position));
    }
    if (samples) record(chosen);
    const bool is_same =
        sampled.logits == logits && sampled.scale == reported.scale && !sampled.is_filtered();
    if (processed || is_same) reported = sampled;
  }

  const TokenId scored = samples ? chosen : request.target;
  if (request.alternatives < 0) {
    if (threadIdx.x == 0) result[0] = {scored, 0};
  } else if (!processed || !sampling.greedy()) {
    sampler.Report(reported, processed, scored, request.alternatives, result);
  } else if (threadIdx.x == 0) {
    // All the probability is on the one token.
    result[0] = {scored, scored == chosen ? 0 : -FLT_MAX};
    if (request.alternatives > 0) result[1] = {chosen, 0};
  }
}

}  // namespace

cudaError_t Sample(Queue queue, const Batch& batch, const SampleOp& op, SamplerScratch scratch) {
  constexpr int kLogitsPerThread = 16;
  const int threads = std::max(ThreadsFor(op.logits.columns / kLogitsPerThread), kLeastThreads);
  return Launch(queue, {op.logits.rows, threads, sizeof(Shared)}, SampleKernel, batch,
                Rows<const float>(op.logits), static_cast<int>(op.logits.columns),
                op.requests.data(), op.results, scratch);
}

}  // namespace chorus::cuda
