// What one step of the model computes, and what comes back, as plain data.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/sampling.h"
#include "text/token.h"

namespace chorus {

// As an input: the token that was last sampled for this seat, which the host may not know yet.
inline constexpr TokenId kLastSampled = -1;
// As a target: choose a token.
inline constexpr TokenId kSample = -1;
// As a result: the logits were not all finite. As an alternative: there are no more.
inline constexpr TokenId kNoToken = -2;

inline constexpr int32_t kNoMask = -1;

// Attention takes keys in spans of this many positions. Changing it changes the bytes.
inline constexpr int kAttentionSpan = 256;

// A running sequence has a seat: its row in the block table and in the list of last samples.
struct PlannedToken {
  TokenId id;
  int32_t position;
  int32_t seat;
  int32_t cache_slot;  // block * block size + offset
  // For a sequence's first token in the plan: how many of its first spans have the same keys and
  // values as the sequence before it. A back end may read them once for both.
  int32_t shared_spans = 0;
  int32_t prompt_length = 0;  // of its sequence; see RopeTableOp
};

// Whether `next` goes on with the sequence of `token`.
constexpr bool Continues(const PlannedToken& token, const PlannedToken& next) {
  return next.seat == token.seat && next.position == token.position + 1;
}

// Whether tokens[index] is the last that its sequence has among them.
constexpr bool EndsRun(std::span<const PlannedToken> tokens, size_t index) {
  return index + 1 == tokens.size() || !Continues(tokens[index], tokens[index + 1]);
}

// A plan changes each entry of the block tables at most once.
struct BlockUpdate {
  int32_t seat;
  int32_t index;
  int32_t block;
};

// Between a seat's recurrent state and a snapshot.
struct StateCopy {
  int32_t seat;
  int32_t snapshot;
};

// Asks for the token after one of the step's tokens.
struct LogitsRequest {
  uint64_t random_stream = 0;
  int32_t token_index = 0;    // in the plan
  TokenId target = kSample;   // else the token to score
  int32_t prompt_length = 0;  // where the output starts, for penalties
  int32_t alternatives = -1;  // how many likeliest tokens to list; -1 for no log-probability at all
  LogprobsMode logprobs_mode = LogprobsMode::kRaw;
  SamplingParams sampling;
  // How many of the biases and the bans in its seat's row of the rule table apply.
  int32_t biases = 0;
  int32_t bans = 0;
  int32_t mask = kNoMask;   // else its number among the plan's requests that wait for a token mask
  bool is_padding = false;  // nobody reads its result

  constexpr bool changes_logits() const {
    return biases > 0 || bans > 0 || sampling.reads_history();
  }
};

// From this many adjacent tokens of one sequence on, a kernel that is made for prompts pays off.
inline constexpr int kLongRun = 16;
inline constexpr int kMostLightTokens = 512;
inline constexpr int kMostLightRuns = 64;  // of several tokens

// What a back end may replay a step as.
enum class StepKind : int32_t {
  kDecode,  // see StepPlan::IsDecode
  kLight,   // it has drafts or a few short prompts, so launches take much of its time
  kHeavy,   // never replayed
};

// Replicas that share experts form a cohort, and agree on this for each step. Any other replica is
// a cohort by itself.
struct CohortStep {
  int32_t tokens = 0;                // of the largest plan
  int32_t requests = 0;              // likewise
  StepKind kind = StepKind::kHeavy;  // of the heaviest plan that has tokens
  bool shares_spans = false;         // some plan SharesSpans
  bool has_masks = false;            // some plan HasMasks, so sampling is no part of a graph
};

// One flat batch, prefill and decode mixed. A sequence's tokens are adjacent and in order.
struct StepPlan {
  std::vector<PlannedToken> tokens;
  std::vector<BlockUpdate> block_updates;
  std::vector<BlockUpdate> rule_updates;  // of the rule table, with the new entry as the block
  std::vector<LogitsRequest> logits;
  // Copies of recurrent states, in the order in which they are made.
  std::vector<StateCopy> restores;        // from a snapshot to a seat, before the step
  std::vector<StateCopy> rollback_saves;  // before the step, in case its draft is wrong
  std::vector<StateCopy> saves;           // after the step, for rows that share the prefix
  CohortStep cohort;                      // set by the executor

  void Clear();
  // Whether it has tokens, each of a sequence of its own, and as many requests.
  bool IsDecode() const;
  StepKind Kind() const;
  bool SharesSpans() const;
  bool HasMasks() const;
  // Writes a seat's row of the rule table.
  void SetRules(int32_t seat, std::span<const LogitBias> biases, std::span<const TokenId> bans);
  // For ranks that run the same binary; not a stored format.
  void Serialize(std::string& bytes) const;
  void Deserialize(std::string_view bytes);
};

struct ScoredToken {
  TokenId id;
  float logprob;
};

// For each LogitsRequest a row: the chosen or scored token, then the alternatives, best first.
struct StepResults {
  std::span<ScoredToken> values;
  size_t row_size = 1;

  constexpr std::span<ScoredToken> row(size_t index) const {
    return values.subspan(index * row_size, row_size);
  }
  StepResults Rows(size_t first, size_t count) const {
    return {values.subspan(first * row_size, count * row_size), row_size};
  }
};

}  // namespace chorus
