// How a token is chosen from a row of logits. Plain data, which travels in plans to the device.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

namespace chorus {

// Which distribution the log-probabilities of generated tokens describe.
enum class LogprobsMode : int32_t { kRaw, kTemperature, kProcessed };

inline constexpr std::array<std::string_view, 3> kLogprobsModeNames = {"raw", "temperature",
                                                                       "processed"};

// The most tokens that one position may list.
inline constexpr int kMaxAlternatives = 1024;

// The logit of a token that must not be chosen. It is finite, so that sums with it stay numbers.
inline constexpr float kBannedLogit = std::numeric_limits<float>::lowest();
// The least logit of a token that a mask allows. So where bans rule out all that the mask allows,
// the mask wins.
inline constexpr float kLeastAllowedLogit = kBannedLogit / 2;

// A token mask has one bit for each token, which is set if the token may be chosen.
using MaskWord = uint32_t;
inline constexpr int kMaskWordBits = 32;

constexpr int64_t MaskWordsFor(int64_t vocab_size) {
  return (vocab_size + kMaskWordBits - 1) / kMaskWordBits;
}
constexpr bool MaskAllows(const MaskWord* mask, int32_t token) {
  return (mask[token / kMaskWordBits] >> (token % kMaskWordBits) & 1) != 0;
}

// Added to a token's logit, before any penalty.
struct LogitBias {
  int32_t token;
  float bias;
};

// Applied in the order of the fields. The defaults are greedy.
struct SamplingParams {
  float repetition_penalty = 1;  // on tokens of the prompt and the output
  float presence_penalty = 0;    // on tokens of the output
  float frequency_penalty = 0;   // per use in the output
  float temperature = 0;
  int32_t top_k = 0;  // 0 is off; ties with the k-th logit stay
  float top_p = 1;
  float min_p = 0;
  // No run of this many tokens occurs twice in the prompt and the output; 0 is off. Unlike the
  // fields above, it applies with the penalties.
  int32_t no_repeat_ngram_size = 0;

  constexpr bool greedy() const { return temperature == 0 || top_k == 1; }
  constexpr float inverse_temperature() const {
    constexpr float kColdest = 1e-30F;  // keeps the inverse finite
    return temperature == 0 ? 1 : 1 / (temperature < kColdest ? kColdest : temperature);
  }
  constexpr bool reads_history() const { return penalized() || no_repeat_ngram_size > 0; }
  constexpr bool penalized() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0;
  }
};

// SplitMix64's step: folds `value` into `key`, so that every bit affects every other.
constexpr uint64_t MixKey(uint64_t key, uint64_t value) {
  uint64_t bits = key + (value + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// Names the random numbers of one sample. `row` is absent for a row that has its own seed.
constexpr uint64_t RandomStream(uint64_t seed, std::optional<uint64_t> row, uint64_t sample) {
  return MixKey(MixKey(MixKey(0, seed), row ? *row + 1 : 0), sample);
}

// The number in [0, 1) that picks the token after `position`. There is no state, so it doesn't
// matter when, where or how often a position is computed.
constexpr double RandomUniform(uint64_t stream, int32_t position) {
  return static_cast<double>(MixKey(stream, position) >> 11) * 0x1p-53;
}

}  // namespace chorus
