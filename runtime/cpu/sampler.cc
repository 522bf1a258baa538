#include "runtime/cpu/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "runtime/cpu/logit_math.h"

namespace chorus::cpu {
namespace {

constexpr float kLowest = std::numeric_limits<float>::lowest();

}  // namespace

Sampler::Sampler(size_t vocab_size) : weights_(vocab_size) {
  // Only reserved: most jobs never touch these pages.
  adjusted_.reserve(vocab_size);
  uses_.reserve(vocab_size);
  candidates_.reserve(vocab_size);
}

void Sampler::Run(const Batch& batch, const LogitsRequest& request, const History& history,
                  std::span<const float> logits, std::span<ScoredToken> result) {
  std::ranges::fill(result, ScoredToken{kNoToken, 0});
  const std::optional<float> maximum = FiniteMaximum(logits);
  if (!maximum) return;
  Distribution reported{logits, *maximum, 1};
  result[0].id = request.target;

  const SamplingParams& sampling = request.sampling;
  const bool samples = request.target == kSample;
  const bool processed =
      request.alternatives >= 0 && request.logprobs_mode == LogprobsMode::kProcessed;
  if (samples || processed) {
    Distribution sampled{logits, *maximum, sampling.inverse_temperature()};
    if (request.changes_logits()) {
      Adjust(batch, request, history, logits);
      sampled.logits = adjusted_;
    }
    if (const MaskWord* mask = batch.Mask(request)) {
      adjusted_.resize(logits.size());
      sampled.maximum = ApplyMask(sampled.logits, mask, adjusted_);
      sampled.logits = adjusted_;
    } else if (request.changes_logits()) {
      sampled.maximum = *FiniteMaximum(adjusted_);
    }
    if (sampling.greedy()) {
      const auto best = static_cast<TokenId>(FindAtLeast(sampled.logits, 0, sampled.maximum));
      if (samples) result[0].id = best;
      if (processed) {
        // All the probability is on the one token.
        result[0].logprob = result[0].id == best ? 0 : kLowest;
        if (request.alternatives > 0) result[1] = {best, 0};
        return;
      }
    } else {
      Weigh(sampled, sampling);
      const int32_t position = batch.tokens[request.token_index].position;
      if (samples)
        result[0].id = Draw(RandomUniform(request.random_stream, position) * sampled.total);
      if (processed) {
        Report(sampled, true, request.alternatives, result);
        // A target may be one of the tokens that a filter has dropped.
        const bool filters = sampling.top_k > 0 || sampling.top_p < 1 || sampling.min_p > 0;
        if (filters && weights_[result[0].id] == 0) result[0].logprob = kLowest;
        return;
      }
    }
  }

  if (request.alternatives < 0) return;
  if (request.logprobs_mode == LogprobsMode::kTemperature)
    reported.scale = sampling.inverse_temperature();
  Weigh(reported, SamplingParams());
  Report(reported, false, request.alternatives, result);
}

void Sampler::Adjust(const Batch& batch, const LogitsRequest& request, const History& history,
                     std::span<const float> logits) {
  adjusted_.assign(logits.begin(), logits.end());
  const PlannedToken& last = batch.tokens[request.token_index];
  for (int32_t i = 0; i < request.biases; ++i) {
    const auto [token, bias] = batch.Bias(last.seat, i);
    adjusted_[token] += bias;
  }
  if (request.sampling.penalized()) Penalize(batch, request, history);
  for (int32_t i = 0; i < request.bans; ++i)
    adjusted_[batch.Ban(last.seat, request, i)] = kBannedLogit;
  if (const int32_t size = request.sampling.no_repeat_ngram_size; size > 0)
    history.BanRepeats(batch, last, size, adjusted_);
}

void Sampler::Penalize(const Batch& batch, const LogitsRequest& request, const History& history) {
  const PlannedToken& last = batch.tokens[request.token_index];
  uses_.resize(adjusted_.size());
  // One for being there at all, and one more for each use in the output.
  history.VisitUses(batch, last, request.prompt_length,
                    [&](TokenId id, int32_t times) { uses_[id] = std::max(uses_[id], 1) + times; });
  const SamplingParams& sampling = request.sampling;
  history.VisitUses(batch, last, request.prompt_length, [&](TokenId id, int32_t) {
    const int32_t generated = std::exchange(uses_[id], 0) - 1;
    if (generated < 0) return;
    float& logit = adjusted_[id];
    logit = logit < 0 ? logit * sampling.repetition_penalty : logit / sampling.repetition_penalty;
    if (generated > 0) logit -= sampling.presence_penalty + generated * sampling.frequency_penalty;
    logit = std::clamp(logit, kLowest, -kLowest);
  });
}

void Sampler::Weigh(Distribution& distribution, const SamplingParams& filters) {
  const std::span<const float> logits = distribution.logits;
  SoftmaxWeights(logits, distribution.maximum, distribution.scale, weights_);
  if (filters.top_k > 0 && filters.top_k < std::ssize(logits)) {
    SelectTop(logits, filters.top_k);
    DropBelow(logits, candidates_.back().logit, weights_);
  }
  if (filters.top_p < 1) KeepNucleus(logits, filters.top_p);
  // The likeliest token weighs 1.
  if (filters.min_p > 0) DropBelow(weights_, filters.min_p, weights_);
  distribution.total = SumWeights(weights_);
}

// Keeps the likeliest tokens, up to and including the one that brings their share to `top_p`.
void Sampler::KeepNucleus(std::span<const float> logits, float top_p) {
  // Tokens lighter than `light` are all in the dropped share, however many they are.
  const double total = SumWeights(weights_);
  const auto light = static_cast<float>((1 - double{top_p}) * total / weights_.size() / 2);
  candidates_.clear();
  for (size_t id = 0; (id = FindAtLeast(weights_, id, light)) < weights_.size(); ++id) {
    candidates_.push_back({logits[id], static_cast<TokenId>(id)});
  }

  // Bisects for the last kept token. Fixed-point sums don't depend on the order of a partition.
  constexpr double kUnit = 0x1p38;
  auto missing = static_cast<int64_t>(top_p * total * kUnit);
  auto low = candidates_.begin();
  for (auto high = candidates_.end(); high - low > 1;) {
    const auto middle = low + (high - low) / 2;
    std::nth_element(low, middle, high);
    int64_t mass = 0;
    for (auto it = low; it != middle; ++it) mass += static_cast<int64_t>(weights_[it->id] * kUnit);
    if (mass >= missing) {
      high = middle;
    } else {
      missing -= mass;
      low = middle;
    }
  }
  DropBelow(weights_, light, weights_);
  for (auto dropped = low + 1; dropped != candidates_.end(); ++dropped) weights_[dropped->id] = 0;
}

// The token at `point` when the weights are laid end to end in order of id.
TokenId Sampler::Draw(double point) const {
  std::span<const float> block;
  double before = 0;
  for (size_t first = 0; first < weights_.size(); first += kSumBlock) {
    const auto next =
        std::span(weights_).subspan(first, std::min(kSumBlock, weights_.size() - first));
    const double sum = SumWeights(next);
    if (sum == 0) continue;
    block = next;
    if (point < before + sum) break;
    before += sum;
  }
  // Rounding may leave the point just past the block's last token, which then takes it.
  const float* chosen = block.data();
  for (const float& weight : block) {
    if (weight == 0) continue;
    chosen = &weight;
    before += weight;
    if (point < before) break;
  }
  return static_cast<TokenId>(chosen - weights_.data());
}

void Sampler::SelectTop(std::span<const float> logits, size_t count) {
  const auto keep_best = [&] {
    std::nth_element(candidates_.begin(), candidates_.begin() + (count - 1), candidates_.end());
    candidates_.resize(count);
  };
  candidates_.clear();
  float bound = kLowest;
  for (size_t id = 0; (id = FindAtLeast(logits, id, bound)) < logits.size(); ++id) {
    candidates_.push_back({logits[id], static_cast<TokenId>(id)});
    if (candidates_.size() == 2 * count + 64) {
      keep_best();
      bound = candidates_.back().logit;
    }
  }
  keep_best();
}

void Sampler::Report(const Distribution& distribution, bool only_kept, int alternatives,
                     std::span<ScoredToken> result) {
  const double log_total = std::log(distribution.total);
  const auto score = [&](TokenId id) {
    const double shifted = double{distribution.logits[id]} - distribution.maximum;
    const double logprob = shifted * distribution.scale - log_total;
    return ScoredToken{id, static_cast<float>(std::max<double>(logprob, kLowest))};
  };
  result[0] = score(result[0].id);
  if (alternatives == 0) return;
  SelectTop(distribution.logits, std::min<size_t>(alternatives, distribution.logits.size()));
  std::sort(candidates_.begin(), candidates_.end());
  for (size_t i = 0; i < candidates_.size(); ++i) {
    if (only_kept && weights_[candidates_[i].id] == 0) break;
    result[i + 1] = score(candidates_[i].id);
  }
}

}  // namespace chorus::cpu
