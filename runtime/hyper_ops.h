// Hyper-connections: a token has several residual streams, which each block reads and writes
// through gates that depend on the token.
#pragma once

#include "runtime/tensor.h"

namespace chorus {

inline constexpr int kMostStreams = 4;

// How many gates `streams` streams have: one each for reading, and then those for writing.
constexpr int WriteGates(int streams) { return streams + streams * streams; }
constexpr int AllGates(int streams) { return streams + WriteGates(streams); }

// output = the sum of the streams, each times its gate for reading, sigmoid(x) + epsilon. For each
// gate, x = logit / rms(all streams) * scale + bias.
//
// It may also make the gates of the WriteStreamsOp that follows the block. Those for the block's
// output are 2 * sigmoid(x). The matrix starts as a softmax of each row, plus epsilon. Its columns
// and rows are then divided in turn by their sums plus epsilon, first and last the columns.
struct ReadStreamsOp {
  Tensor streams;  // [tokens, count * output.columns]
  int count = 1;
  Tensor logits;  // fp32: [tokens, AllGates], or [tokens, count] if there are no `write_gates`
  Tensor scales;  // fp32: one for the gates for reading, one for the output's, one for the matrix
  Tensor bias;    // fp32: one for each logit
  float norm_epsilon = 0;
  float epsilon = 0;
  int column_rounds = 1;
  Tensor write_gates;  // [tokens, WriteGates], fp32, optional
  Tensor output;
};

// Stream j becomes gates[j] * delta + the sum over i of matrix[i, j] * stream i.
struct WriteStreamsOp {
  Tensor streams;
  int count = 1;
  Tensor gates;  // ReadStreamsOp::write_gates
  Tensor delta;
};

}  // namespace chorus
