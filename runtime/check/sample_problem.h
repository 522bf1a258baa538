// Rows of logits to sample from, each for a sequence of its own.
#pragma once

#include <vector>

#include "runtime/check/problem.h"

namespace chorus::check {

struct SampleRow {
  Values logits;
  LogitsRequest request;
  std::vector<TokenId> history = {0};  // up to the token that the logits follow
  std::vector<TokenId> bans;           // the request says how many of them count
  std::vector<LogitBias> biases;
  std::vector<MaskWord> mask;  // empty for none
};

struct SampleOutcome {
  ScoredToken token;  // its log-probability is zero if none was asked for
  std::vector<ScoredToken> alternatives;
  TokenId last_sampled;  // -1 if nothing was written
};

class SampleProblem final : public Problem {
 public:
  explicit SampleProblem(std::vector<SampleRow> sample_rows) : rows(std::move(sample_rows)) {}

  std::string Describe() const override;

  // Makes sense of a result, in which ids and log-probabilities are all just numbers.
  std::vector<SampleOutcome> Outcomes(const Values& result) const;

  std::vector<SampleRow> rows;

 private:
  WorkLimits Limits() const override;
  absl::StatusOr<Values> Run(Workbench& bench) const override;
};

}  // namespace chorus::check
