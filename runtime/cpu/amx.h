// Products of bf16 and of integers on the matrix unit of Intel's Xeons.
#pragma once

#include "runtime/cpu/tile_work.h"

namespace chorus::cpu {

inline constexpr int kAmxRows = 16;
inline constexpr int kAmxTokens = 2 * kAmxRows;

// Whether the processor has the unit, and Linux lets this process use it.
bool EnableAmx();

// For any number of tokens, after EnableAmx has agreed.
void MultiplyOnAmx(const TileWork<AmxPair>& work, int tokens, int panels);

// The exact sums of some runs of inputs, for up to kAmxRows tokens by a panel's rows.
struct AmxRuns {
  int tokens;
  int runs;
  int run_inputs;        // a multiple of 4, up to 64
  const int8_t* inputs;  // [runs, tokens, input_stride]
  int64_t input_stride;
  const uint8_t* weights;  // [runs * run_inputs / 4, kPanelRows, 4]
  int32_t* sums;           // [runs, kAmxRows, kPanelRows]
};

// Also enables the unit. False unless it multiplies integers, and is right in a short trial.
bool HasAmxIntegers();
void SumRunsOnAmx(const AmxRuns& work);

}  // namespace chorus::cpu
