// Random cases of the operations that treat each token's row by itself.
#pragma once

#include <vector>

#include "runtime/check/problem.h"

namespace chorus::check {

struct EmbedShape {
  int tokens;
  int rows;  // of the table
  int columns;
  int first_row = 0;
  bool by_position = false;
  bool accumulate = false;
  float scale = 1;
};

class EmbedProblem final : public Problem {
 public:
  EmbedProblem(const EmbedShape& sizes, Formats formats);

  std::string Describe() const override;

  // Token i is at position i, and the ids count down to zero.
  TokenId IdOf(int token) const { return shape.tokens - 1 - token; }

  EmbedShape shape;
  DType table_dtype;
  WeightFormat format;  // see Workbench::PutMatrix
  Values table;
  Values before;  // the output's values, if the operation adds to them

 private:
  WorkLimits Limits() const override { return {.tokens = shape.tokens}; }
  absl::StatusOr<Values> Run(Workbench& bench) const override;
};

struct AddNormShape {
  int tokens;
  int columns;
  bool centered = false;  // and with a bias
  bool has_delta = true;
  float weight_shift = 0;
  bool weightless = false;
};

// The result is the output, then the new residual.
class AddNormProblem final : public Problem {
 public:
  static constexpr float kDeltaScale = 0.25F;
  static constexpr float kEpsilon = 1e-3F;

  AddNormProblem(const AddNormShape& sizes, Formats formats);

  std::string Describe() const override;

  AddNormShape shape;
  Values residual;
  Values delta;
  Values weight;
  Values bias;

 private:
  WorkLimits Limits() const override { return {.tokens = shape.tokens}; }
  absl::StatusOr<Values> Run(Workbench& bench) const override;
};

class RopeTableProblem final : public Problem {
 public:
  static constexpr float kScale = 1.25F;

  RopeTableProblem(int head_dim, std::vector<int> token_positions);

  std::string Describe() const override;

  std::vector<int> positions;
  Values frequencies;

 private:
  WorkLimits Limits() const override { return {.tokens = std::ssize(positions)}; }
  absl::StatusOr<Values> Run(Workbench& bench) const override;
};

struct JoinSharesShape {
  int rows;
  SplitAxis axis;
  int ranks;
  bool fp32 = false;  // whatever the activations are
};

// Cuts `whole` into shares, so the result should be `whole` again.
class JoinSharesProblem final : public Problem {
 public:
  JoinSharesProblem(const JoinSharesShape& sizes, Formats formats);

  std::string Describe() const override;

  JoinSharesShape shape;
  Values whole;

 private:
  WorkLimits Limits() const override { return {.tokens = shape.rows}; }
  absl::StatusOr<Values> Run(Workbench& bench) const override;
};

class GatherRowsProblem final : public Problem {
 public:
  // The last of the ascending `wanted_rows` is the last row that there is.
  GatherRowsProblem(std::vector<int> wanted_rows, int row_size, Formats formats);

  std::string Describe() const override;

  std::vector<int> wanted;
  int columns;
  Values from;

 private:
  WorkLimits Limits() const override { return {.tokens = wanted.back() + 1}; }
  absl::StatusOr<Values> Run(Workbench& bench) const override;
};

}  // namespace chorus::check
