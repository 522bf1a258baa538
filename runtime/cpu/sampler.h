// Reduces one row of logits to a token and its log-probabilities, without sorting the vocabulary.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/cpu/history.h"
#include "runtime/ops.h"

namespace chorus::cpu {

// Holds one thread's working memory.
class Sampler {
 public:
  explicit Sampler(size_t vocab_size);

  // `history` is that of the request's seat, and has caught up.
  void Run(const Batch& batch, const LogitsRequest& request, const History& history,
           std::span<const float> logits, std::span<ScoredToken> result);

 private:
  // Token i has the probability exp((logits[i] - maximum) * scale) / total, if it is kept.
  struct Distribution {
    std::span<const float> logits;
    float maximum;
    float scale;
    double total = 0;
  };

  struct Candidate {
    float logit;
    TokenId id;

    // Likelier first; ties go to the lowest id.
    bool operator<(const Candidate& other) const {
      return logit != other.logit ? logit > other.logit : id < other.id;
    }
  };

  // Leaves a copy of the logits in `adjusted_`, with the request's biases, penalties and bans.
  void Adjust(const Batch& batch, const LogitsRequest& request, const History& history,
              std::span<const float> logits);
  void Penalize(const Batch& batch, const LogitsRequest& request, const History& history);
  // Leaves the weights of the kept tokens in `weights_`, and zero for the others.
  void Weigh(Distribution& distribution, const SamplingParams& filters);
  void KeepNucleus(std::span<const float> logits, float top_p);
  TokenId Draw(double point) const;
  // Leaves the `count` likeliest tokens in `candidates_`, the least likely of them last.
  void SelectTop(std::span<const float> logits, size_t count);
  void Report(const Distribution& distribution, bool only_kept, int alternatives,
              std::span<ScoredToken> result);

  std::vector<float> weights_;
  std::vector<float> adjusted_;
  std::vector<int32_t> uses_;  // zero between calls
  std::vector<Candidate> candidates_;
};

}  // namespace chorus::cpu
